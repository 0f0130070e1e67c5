package awssuite

import (
	"context"
	"strings"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/awstest"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

// routed sends one topic to a queue that does not exist, as a relay's routes could.
type routed struct {
	transport
	nowhere transport
}

func (r routed) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	if msg.Topic == "nowhere" {
		return r.nowhere.Publish(ctx, msg)
	}
	return r.transport.Publish(ctx, msg)
}

func TestConformance(t *testing.T) {
	onBoth(t, func(t *testing.T, service string) {
		for kind, fifo := range map[string]bool{"fifo": true, "standard": false} {
			t.Run(kind, func(t *testing.T) {
				if !fifo {
					testkit.SkipIfSet(t, awstest.RegionVariable) // The kit checks order, which only the emulator keeps here.
				}
				if !fifo || service == "sns" {
					skipIfShort(t)
				}
				d := newDestination(t, service, fifo)
				config, proxy := awstest.Shared(t).Through(t, service)
				transporttest.Conform(t, cloudevents.AWS, conformance.TransportHarness{
					Transport:     routed{open(t, config, d.address), open(t, config, strings.Replace(d.address, "test_", "none_", 1))},
					Topic:         topic,
					UnroutedTopic: "nowhere",
					Received:      d.received,
					Stop:          func() func() { proxy.Cut(); return proxy.Restore },
					Hang:          transporttest.Hang(proxy),
					Spoil:         func(msg *evtoutbox.Message) { msg.Payload = make([]byte, 800<<10) }, // It fits only without base64.
				})
			})
		}
	})
}

func TestWithARelay(t *testing.T) {
	skipIfShort(t)
	onBoth(t, func(t *testing.T, service string) {
		connect := func(t *testing.T, fifo bool) (transporttest.Destination, *destination, *testkit.Proxy) {
			d := newDestination(t, service, fifo)
			config, proxy := awstest.Shared(t).Through(t, service)
			return transporttest.Destination{Transport: open(t, config, d.address), Topic: topic, IDs: transporttest.IDs(t, d.received)}, d, proxy
		}
		transporttest.AtOnce(t, map[string]func(*testing.T){
			"oversize": func(t *testing.T) {
				relayed, d, _ := connect(t, true)
				limit := 256 << 10
				if service == "sqs" {
					d.Set(t, "MaximumMessageSize", "262144")
				}
				transporttest.TestOversize(t, relayed, limit, "too large")
			},
			"replay on FIFO":     func(t *testing.T) { relayed, _, _ := connect(t, true); transporttest.TestReplay(t, relayed, 1) },
			"replay on standard": func(t *testing.T) { relayed, _, _ := connect(t, false); transporttest.TestReplay(t, relayed, 2) },
			"no acks": func(t *testing.T) {
				relayed, _, proxy := connect(t, true)
				transporttest.TestNoAcks(t, relayed, transporttest.Hang(proxy))
			},
		})
	})
}

func TestOnlyARetryIsDropped(t *testing.T) {
	onBoth(t, func(t *testing.T, service string) {
		d, first := newDestination(t, service, true), transporttest.Message(topic)
		retry, replay, reused, copied, keyless, odd := first, first, first, first, first, first
		retry.Attempts.Started, retry.Headers = 2, map[string]string{"traceparent": "of this attempt"}
		replay.Replays, reused.CreatedAt, copied.Subscription = 1, first.CreatedAt.Add(time.Second), "audit"
		keyless.Key, odd.Key, odd.ID = "", "клиент 7", "заказ 1"
		transport := open(t, awstest.Shared(t).Config, d.address)
		for _, msg := range []evtoutbox.ClaimedMessage{first, retry, replay, reused, copied, keyless, odd} {
			require.NoError(t, transporttest.Publish(t, transport, msg))
		}
		held, err := d.Drain(t.Context())
		require.NoError(t, err)
		groups := map[string]int{}
		for _, msg := range held {
			assert.NotContains(t, msg.MessageAttributes, "traceparent")
			groups[msg.Attributes["MessageGroupId"]]++
		}
		assert.Len(t, held, 6)
		assert.Len(t, groups, 3)
		assert.Equal(t, 4, groups[first.Key])
	})
}

func TestLargeMessagesDoNotOverfillABatch(t *testing.T) {
	onBoth(t, func(t *testing.T, service string) {
		d, msgs := newDestination(t, service, false), make([]evtoutbox.ClaimedMessage, 8)
		for i := range msgs {
			msgs[i] = transporttest.Message(topic)
			msgs[i].Payload = []byte(strings.Repeat("a", 200<<10))
		}
		require.NoError(t, transporttest.Concurrently(len(msgs), open(t, awstest.Shared(t).Config, d.address).Publish)(t.Context(), msgs))
		assert.Len(t, transporttest.IDs(t, d.received)(), len(msgs))
	})
}

func TestCheckAndWarnings(t *testing.T) {
	onBoth(t, func(t *testing.T, service string) {
		config, d := awstest.Shared(t).Config, newDestination(t, service, false)
		transport := open(t, config, d.address)
		require.NoError(t, transport.Check(t.Context()))
		assert.Contains(t, transport.Warnings(t.Context())[0], "keeps no order")
		assert.NotContains(t, strings.Join(open(t, config, newDestination(t, service, true).address).Warnings(t.Context()), ""), "order")

		missing := open(t, config, strings.Replace(d.address, "test_", "none_", 1))
		require.ErrorContains(t, missing.Check(t.Context()), "create it")
		require.NotErrorIs(t, missing.Check(t.Context()), evtoutbox.ErrSetup)
		transporttest.RequireUnavailable(t, transporttest.Publish(t, missing, transporttest.Message(topic)), "create it")
	})
}

// sendBare sends as another producer would.
func sendBare(t *testing.T, q *awstest.Queue, body string, attributes map[string]string) string {
	input := &awssqs.SendMessageInput{
		QueueUrl: &q.URL, MessageBody: &body, MessageGroupId: new(testkit.UniqueName()), MessageDeduplicationId: new(testkit.UniqueName()),
		MessageAttributes: map[string]types.MessageAttributeValue{},
	}
	for name, value := range attributes {
		input.MessageAttributes[name] = types.MessageAttributeValue{DataType: new("String"), StringValue: &value}
	}
	reply, err := q.SendMessage(t.Context(), input)
	require.NoError(t, err)
	return *reply.MessageId
}
