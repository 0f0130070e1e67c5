//go:build unix

package chaos

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/awstest"
	"github.com/evtoutbox/outbox/transports/sns"
	"github.com/evtoutbox/outbox/transports/sqs"
)

// An awsQueue is a FIFO queue on the emulator, which relays send to directly or by way of a topic.
type awsQueue struct {
	queue    *awstest.Queue
	endpoint string
	// address is the queue's URL, or the topic's ARN.
	address string
}

func newAWSQueue(t *testing.T) *awsQueue {
	testkit.SkipIfSet(t, awstest.RegionVariable) // The proxies cannot stand in for AWS's hosts.
	account := awstest.Shared(t)
	queue := account.NewQueue(t, true)
	return &awsQueue{queue: queue, endpoint: *account.Config.BaseEndpoint, address: strings.Replace(queue.URL, "http:", "sqs:", 1)}
}

func sqsQueue(t *testing.T) destination { return newAWSQueue(t) }

func snsTopic(t *testing.T) destination {
	q := newAWSQueue(t)
	q.address = q.queue.NewTopic(t, true)
	return q
}

func awsTransport(address, endpoint string) (evtoutbox.Transport, error) {
	if rest, ok := strings.CutPrefix(address, "sqs:"); ok {
		return sqs.New(awstest.Config(endpoint), sqs.Config{QueueURL: "https:" + rest})
	}
	return sns.New(awstest.Config(endpoint), sns.Config{TopicARN: address})
}

func (q *awsQueue) link(t *testing.T, _ int) (*link, string) {
	direct, err := url.Parse(q.endpoint)
	require.NoError(t, err)
	l, proxied := newLink(t, q.endpoint, []string{direct.Host})
	l.awsEndpoint = proxied
	return l, q.address
}

func (*awsQueue) dropsRepeatsFor() time.Duration { return 5 * time.Minute }

// faults has none of the server's own, since the emulator keeps its queues only in memory.
func (*awsQueue) faults() []fault { return nil }

// readAll relies on the queue to hand out each key's messages in order.
func (q *awsQueue) readAll(_ []posting, visit func(arrival)) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	msgs, err := q.queue.Drain(ctx)
	for _, msg := range msgs {
		sent, _ := strconv.ParseInt(msg.Attributes["SentTimestamp"], 10, 64) // The server wrote it.
		visit(arrival{aws.ToString(msg.MessageAttributes[evtoutbox.HeaderID].StringValue), []byte(aws.ToString(msg.Body)), time.UnixMilli(sent)})
	}
	return err
}
