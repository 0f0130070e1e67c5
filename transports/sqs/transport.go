package sqs

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/awskit"
)

// Config holds the options of a [Transport].
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// QueueURL is required. The region in it replaces that of the AWS configuration.
	QueueURL string
}

// Transport publishes to one queue, whatever a message's topic. It is an
// [evtoutbox.Transport], an [evtoutbox.Checker] and an [evtoutbox.Warner].
type Transport struct {
	queue  *queue
	sender *awskit.Sender
	fifo   bool
}

// New returns a transport with a client of its own, which makes no retries. It connects when
// it is first used. An error wraps [evtoutbox.ErrSetup].
func New(awsConfig aws.Config, cfg Config) (*Transport, error) {
	q, err := newQueue(awsConfig, cfg.QueueURL)
	if err != nil {
		return nil, err
	}
	t := &Transport{queue: q, fifo: strings.HasSuffix(q.name, ".fifo")}
	t.sender = awskit.NewSender(q.link, awskit.Destination{
		Name: fmt.Sprintf("sqs: queue %q", q.name), FIFO: t.fifo, BatchBytes: 1 << 20, Send: q.send, Describe: q.describe,
	})
	return t, nil
}

// Publish waits until SQS has the message, or for the context to end. Concurrent calls share
// a request, and each has its own outcome.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	return t.sender.Publish(ctx, msg)
}

// Check asks for the queue's attributes. Rejected credentials and an untrusted certificate are
// an [evtoutbox.ErrSetup]. An outage or a missing queue is an ordinary error.
func (t *Transport) Check(ctx context.Context) error { return t.sender.Check(ctx) }

// Warnings reports a queue that keeps no order.
func (t *Transport) Warnings(context.Context) []string {
	if t.fifo {
		return nil
	}
	return []string{fmt.Sprintf("sqs: %q is a standard queue, which keeps no order; if a key's order matters, use a FIFO queue", t.queue.name)}
}

// Close closes the idle connections.
func (t *Transport) Close() error { return t.sender.Close() }

func attribute(dataType, value *string) types.MessageAttributeValue {
	return types.MessageAttributeValue{DataType: dataType, StringValue: value}
}

func (q *queue) send(ctx context.Context, entries []awskit.Entry) ([]awskit.Result, error) {
	input := &awssqs.SendMessageBatchInput{QueueUrl: &q.url, Entries: make([]types.SendMessageBatchRequestEntry, len(entries))}
	for i, e := range entries {
		input.Entries[i] = types.SendMessageBatchRequestEntry{
			Id: &e.ID, MessageBody: &e.Body, MessageAttributes: awskit.Attributes(e, attribute),
			MessageGroupId: e.GroupID, MessageDeduplicationId: e.DeduplicationID,
		}
	}
	reply, err := q.client.SendMessageBatch(ctx, input)
	if err != nil {
		return nil, err
	}
	results := make([]awskit.Result, 0, len(entries))
	for _, e := range reply.Failed {
		results = append(results, awskit.Result{ID: e.Id, Failed: true, Code: e.Code, Message: e.Message, SenderFault: e.SenderFault})
	}
	for _, e := range reply.Successful {
		results = append(results, awskit.Result{ID: e.Id})
	}
	return results, nil
}

func (q *queue) describe(ctx context.Context) (map[string]string, error) {
	reply, err := q.client.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{
		QueueUrl: &q.url, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameQueueArn},
	})
	if err != nil {
		return nil, err
	}
	return reply.Attributes, nil
}
