package awssuite

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awssns "github.com/aws/aws-sdk-go-v2/service/sns"
	snstypes "github.com/aws/aws-sdk-go-v2/service/sns/types"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

// BenchmarkPublish compares with the SDK sending the same messages in ready-made batches of
// ten, 8 to 200 at once, to a FIFO destination. The server is the mock, which stores nothing:
// the emulator is so slow that any client would reach its rate. It answers after 10 ms, as a
// service across a network might, or at once, which leaves only the clients' own work.
func BenchmarkPublish(b *testing.B) {
	for _, latency := range []time.Duration{10 * time.Millisecond, 0} {
		b.Run("sqs/"+latency.String(), func(b *testing.B) { compare(b, "sqs", sqsBatch, latency) })
		b.Run("sns/"+latency.String(), func(b *testing.B) { compare(b, "sns", snsBatch, latency) })
	}
}

func compare(b *testing.B, service string, client func(aws.Config, string) transporttest.Sender, latency time.Duration) {
	m := newMock(b, service)
	m.latency.Store(int64(latency))
	config := m.config.Copy()
	config.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(transport *http.Transport) {
		transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 200, 200
	})
	send := client(config, m.address)
	batched := func(requests int) transporttest.Sender {
		return func(ctx context.Context, msgs []evtoutbox.ClaimedMessage) error {
			var sending errgroup.Group
			sending.SetLimit(requests)
			for part := range slices.Chunk(msgs, 10) {
				sending.Go(func() error { return send(ctx, part) })
			}
			return sending.Wait()
		}
	}
	transporttest.Compare(b, topic, 20_000, func() {}, open(b, m.config, m.address), batched(8), batched(64), batched(200))
}

var errNotAcknowledged = errors.New("not all were acknowledged")

func sqsBatch(config aws.Config, queueURL string) transporttest.Sender {
	client, text := awssqs.NewFromConfig(config), new("String")
	return func(ctx context.Context, msgs []evtoutbox.ClaimedMessage) error {
		input := &awssqs.SendMessageBatchInput{QueueUrl: &queueURL}
		for i, msg := range msgs {
			attributes := map[string]sqstypes.MessageAttributeValue{"Outbox-Encoding": {DataType: text, StringValue: new("base64")}}
			for name, value := range msg.WireHeaders() {
				attributes[name] = sqstypes.MessageAttributeValue{DataType: text, StringValue: &value}
			}
			input.Entries = append(input.Entries, sqstypes.SendMessageBatchRequestEntry{
				Id: new(strconv.Itoa(i)), MessageBody: new(base64.StdEncoding.EncodeToString(msg.Payload)), MessageAttributes: attributes,
				MessageGroupId: &msgs[i].Key, MessageDeduplicationId: &msgs[i].ID,
			})
		}
		reply, err := client.SendMessageBatch(ctx, input)
		if err == nil && len(reply.Successful) != len(msgs) {
			return errNotAcknowledged
		}
		return err
	}
}

func snsBatch(config aws.Config, topicARN string) transporttest.Sender {
	client, text := awssns.NewFromConfig(config), new("String")
	return func(ctx context.Context, msgs []evtoutbox.ClaimedMessage) error {
		input := &awssns.PublishBatchInput{TopicArn: &topicARN}
		for i, msg := range msgs {
			attributes := map[string]snstypes.MessageAttributeValue{"Outbox-Encoding": {DataType: text, StringValue: new("base64")}}
			for name, value := range msg.WireHeaders() {
				attributes[name] = snstypes.MessageAttributeValue{DataType: text, StringValue: &value}
			}
			input.PublishBatchRequestEntries = append(input.PublishBatchRequestEntries, snstypes.PublishBatchRequestEntry{
				Id: new(strconv.Itoa(i)), Message: new(base64.StdEncoding.EncodeToString(msg.Payload)), MessageAttributes: attributes,
				MessageGroupId: &msgs[i].Key, MessageDeduplicationId: &msgs[i].ID,
			})
		}
		reply, err := client.PublishBatch(ctx, input)
		if err == nil && len(reply.Successful) != len(msgs) {
			return errNotAcknowledged
		}
		return err
	}
}
