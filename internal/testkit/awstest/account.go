package awstest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// An Account is shared by a package's tests, each of which makes its own queues and topics.
type Account struct {
	Config aws.Config
	addr   string // It is empty for a real account.
}

// Shared returns the account, and starts moto if need be.
func Shared(t testing.TB) *Account {
	t.Helper()
	account, err := shared()
	moto.Need(t, err)
	return account
}

// Python returns an interpreter that has boto3.
func Python(t testing.TB) string {
	t.Helper()
	return python(moto.BinDir(t))
}

// Through returns a configuration whose connections to "sqs" or "sns" go through a new proxy.
func (a *Account) Through(t testing.TB, service string) (aws.Config, *testkit.Proxy) {
	proxy, config := testkit.NewProxy(t, cmp.Or(a.addr, service+"."+a.Config.Region+".amazonaws.com:443")), a.Config.Copy()
	config.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(transport *http.Transport) {
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, proxy.Addr())
		}
	})
	return config, proxy
}

// A Queue is deleted when its test ends.
type Queue struct {
	*sqs.Client
	URL, Name string
	account   *Account
}

func newName(fifo bool, attribute string) (name string, attributes map[string]string) {
	if fifo {
		return testkit.UniqueName() + ".fifo", map[string]string{attribute: "true"}
	}
	return testkit.UniqueName(), nil
}

// NewQueue makes an empty queue.
func (a *Account) NewQueue(t testing.TB, fifo bool) *Queue {
	t.Helper()
	name, attributes := newName(fifo, "FifoQueue")
	q := &Queue{Client: sqs.NewFromConfig(a.Config), Name: name, account: a}
	made, err := q.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes})
	require.NoError(t, err)
	q.URL = *made.QueueUrl
	t.Cleanup(func() {
		_, err := q.DeleteQueue(context.Background(), &sqs.DeleteQueueInput{QueueUrl: &q.URL})
		assert.NoError(t, err)
	})
	return q
}

// Attributes returns all of the queue's own.
func (q *Queue) Attributes(t testing.TB) map[string]string {
	t.Helper()
	reply, err := q.GetQueueAttributes(t.Context(), &sqs.GetQueueAttributesInput{QueueUrl: &q.URL, AttributeNames: []types.QueueAttributeName{"All"}})
	require.NoError(t, err)
	return reply.Attributes
}

// Set changes an attribute of the queue.
func (q *Queue) Set(t testing.TB, name, value string) {
	t.Helper()
	_, err := q.SetQueueAttributes(t.Context(), &sqs.SetQueueAttributesInput{QueueUrl: &q.URL, Attributes: map[string]string{name: value}})
	require.NoError(t, err)
}

// NewTopic returns the ARN of a new topic to which the queue is subscribed.
func (q *Queue) NewTopic(t testing.TB, raw bool) string {
	t.Helper()
	client, queueARN := sns.NewFromConfig(q.account.Config), q.Attributes(t)["QueueArn"]
	name, attributes := newName(strings.HasSuffix(q.Name, ".fifo"), "FifoTopic")
	topic, err := client.CreateTopic(t.Context(), &sns.CreateTopicInput{Name: &name, Attributes: attributes})
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := client.DeleteTopic(context.Background(), &sns.DeleteTopicInput{TopicArn: topic.TopicArn})
		assert.NoError(t, err)
	})
	q.Set(t, "Policy", fmt.Sprintf(`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": {"Service": "sns.amazonaws.com"},
		"Action": "sqs:SendMessage", "Resource": %q, "Condition": {"ArnEquals": {"aws:SourceArn": %q}}}]}`, queueARN, *topic.TopicArn))
	subscription := &sns.SubscribeInput{TopicArn: topic.TopicArn, Protocol: new("sqs"), Endpoint: &queueARN}
	if raw {
		subscription.Attributes = map[string]string{"RawMessageDelivery": "true"}
	}
	_, err = client.Subscribe(t.Context(), subscription)
	require.NoError(t, err)
	return *topic.TopicArn
}

// Drain removes and returns all that the queue holds.
func (q *Queue) Drain(ctx context.Context) (all []types.Message, _ error) {
	input := &sqs.ReceiveMessageInput{
		QueueUrl: &q.URL, MaxNumberOfMessages: 10, MessageAttributeNames: []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"},
	}
	if q.account.addr == "" { // Only a long poll asks all of SQS's servers.
		input.WaitTimeSeconds = 3
	}
	for {
		reply, err := q.ReceiveMessage(ctx, input)
		if err != nil || len(reply.Messages) == 0 {
			return all, err
		}
		deletion := &sqs.DeleteMessageBatchInput{QueueUrl: &q.URL}
		for i, msg := range reply.Messages {
			deletion.Entries = append(deletion.Entries, types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: msg.ReceiptHandle})
		}
		all = append(all, reply.Messages...)
		if _, err := q.DeleteMessageBatch(ctx, deletion); err != nil {
			return all, err
		}
	}
}
