package sns

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssns "github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sns/types"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/awskit"
)

// batchBytes is a topic's default size limit. A larger message is sent alone, in case the topic
// allows more.
const batchBytes = 256 << 10

var topicARN = regexp.MustCompile(`^arn:[a-z-]+:sns:([a-z0-9-]+):\d+:([\w-]{1,256}|[\w-]{1,251}\.fifo)$`)

// Config holds the options of a [Transport].
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// TopicARN is required. The region in it replaces that of the AWS configuration.
	TopicARN string
}

// Transport publishes to one SNS topic, whatever a message's own topic. It is an
// [evtoutbox.Transport], an [evtoutbox.Checker] and an [evtoutbox.Warner].
type Transport struct {
	client    *awssns.Client
	sender    *awskit.Sender
	arn, name string
	fifo      bool
}

// New returns a transport with a client of its own, which makes no retries. It connects when
// it is first used. An error wraps [evtoutbox.ErrSetup].
func New(awsConfig aws.Config, cfg Config) (*Transport, error) {
	parts := topicARN.FindStringSubmatch(cfg.TopicARN)
	if parts == nil {
		return nil, fmt.Errorf("sns: %w", evtoutbox.BadSetting("TopicARN", "is not a topic's ARN, such as arn:aws:sns:REGION:ACCOUNT:TOPIC"))
	}
	awsConfig.Region = parts[1]
	link := awskit.NewLink(awsConfig)
	t := &Transport{arn: cfg.TopicARN, name: parts[2], fifo: strings.HasSuffix(cfg.TopicARN, ".fifo")}
	t.client = awssns.NewFromConfig(link.Config())
	t.sender = awskit.NewSender(link, awskit.Destination{
		Name: fmt.Sprintf("sns: topic %q", t.name), FIFO: t.fifo, BatchBytes: batchBytes, Send: t.send, Describe: t.describe,
	})
	return t, nil
}

// Publish waits until SNS has the message, or for the context to end. Concurrent calls share
// a request, and each has its own outcome.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	return t.sender.Publish(ctx, msg)
}

// Check asks for the topic's attributes. Rejected credentials and an untrusted certificate are
// an [evtoutbox.ErrSetup]. An outage or a missing topic is an ordinary error.
func (t *Transport) Check(ctx context.Context) error { return t.sender.Check(ctx) }

// Warnings reports a topic that keeps no order, or has no subscription.
func (t *Transport) Warnings(ctx context.Context) (warnings []string) {
	if !t.fifo {
		warnings = append(warnings, fmt.Sprintf("sns: %q is a standard topic, which keeps no order; if a key's order matters, use a FIFO topic", t.name))
	}
	// It leaves out what it cannot find out.
	if attributes, _ := t.sender.Describe(ctx); attributes["SubscriptionsConfirmed"] == "0" {
		warnings = append(warnings, fmt.Sprintf("sns: the topic %q counts no confirmed subscription, so what is published reaches nobody; subscribe a queue", t.name))
	}
	return warnings
}

// Close closes the idle connections.
func (t *Transport) Close() error { return t.sender.Close() }

func attribute(dataType, value *string) types.MessageAttributeValue {
	return types.MessageAttributeValue{DataType: dataType, StringValue: value}
}

func (t *Transport) send(ctx context.Context, entries []awskit.Entry) ([]awskit.Result, error) {
	input := &awssns.PublishBatchInput{TopicArn: &t.arn, PublishBatchRequestEntries: make([]types.PublishBatchRequestEntry, len(entries))}
	for i, e := range entries {
		input.PublishBatchRequestEntries[i] = types.PublishBatchRequestEntry{
			Id: &e.ID, Message: &e.Body, MessageAttributes: awskit.Attributes(e, attribute),
			MessageGroupId: e.GroupID, MessageDeduplicationId: e.DeduplicationID,
		}
	}
	reply, err := t.client.PublishBatch(ctx, input)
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

func (t *Transport) describe(ctx context.Context) (map[string]string, error) {
	reply, err := t.client.GetTopicAttributes(ctx, &awssns.GetTopicAttributesInput{TopicArn: &t.arn})
	if err != nil {
		return nil, err
	}
	return reply.Attributes, nil
}
