package sqs

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
	"github.com/evtoutbox/outbox/transports/awskit"
)

// contents is a message as its producer gave it to SQS or SNS.
type contents struct {
	id, topic, body string
	attributes      map[string]string
}

// unwrap removes the envelope that SNS adds without raw message delivery. A message that has
// our attributes has no envelope, whatever its payload looks like.
func (c *contents) unwrap() {
	if c.attributes[evtoutbox.HeaderID] != "" || c.attributes[awskit.AttributeHeaders] != "" {
		return
	}
	var envelope struct {
		Type, MessageID, TopicARN string
		Message                   *string
		MessageAttributes         map[string]struct{ Value string }
	}
	if json.Unmarshal([]byte(c.body), &envelope) != nil || envelope.Type != "Notification" || envelope.MessageID == "" || envelope.Message == nil {
		return
	}
	if topic, err := arn.Parse(envelope.TopicARN); err == nil && topic.Service == "sns" {
		c.id, c.topic, c.body = envelope.MessageID, topic.Resource, *envelope.Message
		for name, attribute := range envelope.MessageAttributes {
			c.attributes[name] = attribute.Value
		}
	}
}

func (s session) message(ctx context.Context, received types.Message) evtoutbox.Message {
	c := contents{id: aws.ToString(received.MessageId), topic: s.queue.name, body: aws.ToString(received.Body), attributes: map[string]string{}}
	for name, attribute := range received.MessageAttributes {
		// A value is either a string or binary. Binary becomes base64, as in SNS's envelope.
		c.attributes[name] = aws.ToString(attribute.StringValue) + base64.StdEncoding.EncodeToString(attribute.BinaryValue)
	}
	c.unwrap()

	d := receiverkit.Delivery{
		Topic: c.topic, Key: received.Attributes[string(types.MessageSystemAttributeNameMessageGroupId)],
		Position: func() string {
			return fmt.Sprintf("queue %s, message %s", s.queue.name, aws.ToString(received.MessageId))
		},
	}
	headers, payload, err := awskit.Decode(c.body, c.attributes)
	if err != nil {
		s.kit.Logger().ErrorContext(ctx, "cannot decode a message", "position", d.Position(), "error", err)
		// It is kept as it came. With no ID, the inbox sets it aside.
		d.Body = []byte(c.body)
		for name, value := range c.attributes {
			if name != evtoutbox.HeaderTopic && name != evtoutbox.HeaderKey {
				name = "Undecoded-" + name
			}
			d.AddHeader(name, value)
		}
		return d.Message()
	}
	if d.Body = payload; s.cfg.IDHeader == "" {
		d.ID = c.id
	}
	for name, value := range headers {
		if strings.EqualFold(name, s.cfg.IDHeader) {
			d.ID = value
		}
		d.AddHeader(name, value)
	}
	return d.Message()
}
