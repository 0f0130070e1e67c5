package sns

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssns "github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sns/types"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/awskit"
)

// batchBytes is a topic's default limit. A larger message goes alone, for the topic to judge.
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
	link      *awskit.Link
	client    *awssns.Client
	sender    *awskit.Sender
	arn, name string
	fifo      bool
}

// New returns a transport with a client of its own, which makes no retries. It connects when
// it is first used. An error wraps [evtoutbox.ErrSetup].
func New(config aws.Config, cfg Config) (*Transport, error) {
	parts := topicARN.FindStringSubmatch(cfg.TopicARN)
	if parts == nil {
		return nil, fmt.Errorf("sns: %w", evtoutbox.BadSetting("TopicARN", "is not a topic's ARN, such as arn:aws:sns:REGION:ACCOUNT:TOPIC"))
	}
	config.Region = parts[1]
	t := &Transport{link: awskit.NewLink(config), arn: cfg.TopicARN, name: parts[2], fifo: strings.HasSuffix(cfg.TopicARN, ".fifo")}
	t.client = awssns.NewFromConfig(t.link.Config())
	t.sender = awskit.NewSender(t.link, awskit.Destination{
		Name: fmt.Sprintf("sns: topic %q", t.name), FIFO: t.fifo, BatchBytes: batchBytes, Send: t.send, Describe: t.describe,
	})
	return t, nil
}

// Publish waits until SNS has the message, or for the context to end. Concurrent calls share
// a request, and each has its own outcome.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	return t.sender.Publish(ctx, msg)
}

// Check asks for the topic's attributes. It reports rejected credentials and an untrusted
// certificate as [evtoutbox.ErrSetup]. An outage or a missing topic is a plain error.
func (t *Transport) Check(ctx context.Context) error { return t.sender.Check(ctx) }

// Warnings says so if the topic keeps no order, or has nobody to deliver to.
func (t *Transport) Warnings(ctx context.Context) (warnings []string) {
	if !t.fifo {
		warnings = append(warnings, fmt.Sprintf("sns: %q is a standard topic, which keeps no order; if a key's order matters, use a FIFO topic", t.name))
	}
	// It leaves out what it cannot find out.
	if attributes, _ := t.sender.Attributes(ctx); attributes["SubscriptionsConfirmed"] == "0" {
		warnings = append(warnings, fmt.Sprintf("sns: the topic %q counts no confirmed subscription, so what is published reaches nobody; subscribe a queue", t.name))
	}
	return warnings
}

// Close closes the idle connections.
func (t *Transport) Close() error {
	t.link.CloseIdleConnections()
	return nil
}

func (t *Transport) send(ctx context.Context, entries []awskit.Entry) ([]awskit.Result, error) {
	input := &awssns.PublishBatchInput{TopicArn: &t.arn, PublishBatchRequestEntries: make([]types.PublishBatchRequestEntry, len(entries))}
	text := new("String")
	for i, e := range entries {
		attributes := make(map[string]types.MessageAttributeValue, len(e.Attributes))
		for name, value := range e.Attributes {
			attributes[name] = types.MessageAttributeValue{DataType: text, StringValue: &value}
		}
		input.PublishBatchRequestEntries[i] = types.PublishBatchRequestEntry{
			Id: new(strconv.Itoa(i)), Message: &entries[i].Body, MessageAttributes: attributes,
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
