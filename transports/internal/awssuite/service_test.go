package awssuite

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/awstest"
	"github.com/evtoutbox/outbox/transports/awskit"
	"github.com/evtoutbox/outbox/transports/sns"
	"github.com/evtoutbox/outbox/transports/sqs"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const topic = "orders"

type transport interface {
	evtoutbox.Transport
	evtoutbox.Checker
	evtoutbox.Warner
	Close() error
}

// open takes a queue's URL or a topic's ARN.
func open(t testing.TB, config aws.Config, address string) (opened transport) {
	var err error
	if strings.HasPrefix(address, "arn:") {
		opened, err = sns.New(config, sns.Config{TopicARN: address})
	} else {
		opened, err = sqs.New(config, sqs.Config{QueueURL: address})
	}
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, opened.Close()) })
	return opened
}

func onBoth(t *testing.T, test func(t *testing.T, service string)) {
	for _, service := range []string{"sqs", "sns"} {
		t.Run(service, func(t *testing.T) { test(t, service) })
	}
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("the emulator is slow")
	}
}

// A destination is a queue, or a topic with raw delivery to one.
type destination struct {
	*awstest.Queue
	address string

	mu   sync.Mutex
	held []conformance.WireMessage
}

func newDestination(t testing.TB, service string, fifo bool) *destination {
	d := &destination{Queue: awstest.Shared(t).NewQueue(t, fifo)}
	if d.address = d.URL; service == "sns" {
		d.address = d.NewTopic(t, true)
	}
	return d
}

func (d *destination) received(ctx context.Context) ([]conformance.WireMessage, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	msgs, err := d.Drain(ctx)
	for _, msg := range msgs {
		attributes := map[string]string{}
		for name, attribute := range msg.MessageAttributes {
			attributes[name] = *attribute.StringValue
		}
		headers, payload, err := awskit.Decode(*msg.Body, attributes)
		if err != nil {
			return nil, err
		}
		d.held = append(d.held, conformance.WireMessage{Headers: headers, Body: payload})
	}
	return slices.Clone(d.held), err
}
