package awssuite

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssns "github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sns/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/awstest"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/sqs"
)

func newReceiver(t *testing.T, config aws.Config, inbox evtoutbox.Inbox, cfg sqs.ReceiverConfig) *sqs.Receiver {
	cfg.Logger, cfg.Concurrency, cfg.VisibilityTimeout = transporttest.Quiet, cmp.Or(cfg.Concurrency, 2), cmp.Or(cfg.VisibilityTimeout, 2*time.Second)
	receiver, err := sqs.NewReceiver(config, inbox, cfg)
	require.NoError(t, err)
	return receiver
}

// newSource sends to a FIFO queue directly, or by way of SNS if the delivery is "raw" or "wrapped".
func newSource(t *testing.T, delivery string) (*transporttest.Source, *destination) {
	account, d := awstest.Shared(t), newDestination(t, "sqs", true)
	if delivery != "direct" {
		d.address = d.NewTopic(t, delivery == "raw")
	}
	return &transporttest.Source{
		Transport: open(t, account.Config, d.address),
		Topic:     d.Name,
		Connect: func(inbox evtoutbox.Inbox, shutdownTimeout time.Duration) transporttest.Replica {
			config, proxy := account.Through(t, "sqs")
			receiver := newReceiver(t, config, inbox, sqs.ReceiverConfig{QueueURL: d.URL, IDHeader: "id", ShutdownTimeout: shutdownTimeout})
			return transporttest.Replica{Runner: receiver, Cut: proxy.Cut, Restore: proxy.Restore}
		},
		SendBare: func(body string) { sendBare(t, d.Queue, body, nil) },
		AllAcked: func() bool {
			counts := d.Attributes(t)
			if counts["ApproximateNumberOfMessages"] == "0" && counts["ApproximateNumberOfMessagesNotVisible"] == "0" {
				return true
			}
			time.Sleep(100 * time.Millisecond) // The emulator has better things to do.
			return false
		},
	}, d
}

func TestReceiver(t *testing.T) {
	for _, delivery := range []string{"direct", "wrapped"} {
		t.Run(delivery, func(t *testing.T) {
			skipIfShort(t)
			transporttest.TestReceiver(t, func(t *testing.T) *transporttest.Source { s, _ := newSource(t, delivery); return s })
		})
	}
}

func TestReceivesWhatWasEncoded(t *testing.T) {
	for _, delivery := range []string{"direct", "raw", "wrapped"} {
		t.Run(delivery, func(t *testing.T) {
			s, _ := newSource(t, delivery)
			events, err := cloudevents.New(s.Transport, cloudevents.Config{Binding: cloudevents.AWS, Source: "/shop"})
			require.NoError(t, err)
			odd, empty, lookalike := transporttest.Message(topic), transporttest.Message(topic), transporttest.Message(topic)
			odd.Payload, odd.Key, odd.Headers = []byte{0, 0xFF}, "\uFFFF", map[string]string{"Empty": "", "AWS.trace": "é"}
			empty.Payload, empty.Key = []byte{}, ""
			lookalike.Payload = []byte(`{"Type":"Notification","MessageId":"1","TopicArn":"arn:aws:sns:eu-west-1:1:t","Message":"inner"}`)
			for _, msg := range []evtoutbox.ClaimedMessage{odd, empty, lookalike} {
				require.NoError(t, transporttest.Publish(t, s.Transport, msg))
			}
			inbox := transporttest.NewInbox(t)
			s.Start(t, inbox, time.Second)
			inbox.Await(t, 3)
			for _, msg := range []evtoutbox.ClaimedMessage{odd, empty, lookalike} {
				assert.Equal(t, msg.Message, inbox.Show(t, msg.ID))
			}

			event := transporttest.Message(topic)
			require.NoError(t, transporttest.Publish(t, events, event))
			inbox.Await(t, 4)
			assert.Len(t, inbox.Show(t, event.ID).Headers, 7)
			assert.Equal(t, "/shop", inbox.Show(t, event.ID).Headers["ce_source"])
			transporttest.Eventually(t, s.AllAcked)
		})
	}
}

func TestOtherProducers(t *testing.T) {
	config, inbox := awstest.Shared(t).Config, transporttest.NewInbox(t)
	_, d := newSource(t, "wrapped")
	direct := sendBare(t, d.Queue, `{"Type":"Notification"}`, map[string]string{"tag": "a"})
	published, err := awssns.NewFromConfig(config).Publish(t.Context(), &awssns.PublishInput{
		TopicArn: &d.address, Message: new("inner"), MessageGroupId: new("group"), MessageDeduplicationId: new("1"),
		MessageAttributes: map[string]types.MessageAttributeValue{"tag": {DataType: new("String"), StringValue: new("b")}},
	})
	require.NoError(t, err)
	sendBare(t, d.Queue, "not base64", map[string]string{"Outbox-Id": "broken", "Outbox-Key": "k", "Outbox-Encoding": "base64"})
	transporttest.Start(t, newReceiver(t, config, inbox, sqs.ReceiverConfig{QueueURL: d.URL}))

	var setAside []evtoutbox.Message
	for _, record := range inbox.Await(t, 3) {
		if record.Reason == evtoutbox.ReasonInvalid {
			setAside = append(setAside, inbox.Show(t, record.ID))
		}
	}
	require.Len(t, setAside, 1)
	assert.Equal(t, []string{"not base64", "k", "broken"}, []string{string(setAside[0].Payload), setAside[0].Key, setAside[0].Headers["Undecoded-Outbox-Id"]})
	assert.Equal(t, d.Name, inbox.Show(t, direct).Topic)
	assert.JSONEq(t, `{"Type":"Notification"}`, string(inbox.Show(t, direct).Payload))
	assert.Equal(t, evtoutbox.Message{
		ID: *published.MessageId, Topic: d.address[strings.LastIndex(d.address, ":")+1:], Key: "group", Payload: []byte("inner"), Headers: map[string]string{"tag": "b"},
	}, inbox.Show(t, *published.MessageId))
}

func TestVisibility(t *testing.T) {
	skipIfShort(t)
	transporttest.AtOnce(t, map[string]func(*testing.T){
		"is extended while the inbox is slow": func(t *testing.T) {
			const visibility = 3 * time.Second
			s, d := newSource(t, "direct")
			require.NoError(t, transporttest.Publish(t, s.Transport, transporttest.Message(topic)))
			inbox, rival := transporttest.NewInbox(t), transporttest.NewInbox(t)
			frozen, thaw := transporttest.Frozen(inbox)
			cfg := sqs.ReceiverConfig{QueueURL: d.URL, Concurrency: 1, VisibilityTimeout: visibility}
			transporttest.Start(t, newReceiver(t, awstest.Shared(t).Config, frozen, cfg))
			frozen.AwaitCalls(t, 1)
			transporttest.Start(t, newReceiver(t, awstest.Shared(t).Config, rival, cfg))
			frozen.AwaitCalls(t, 4) // The kit repeats its call every two seconds.
			require.False(t, s.AllAcked())
			thaw()
			inbox.Await(t, 1)
			transporttest.Eventually(t, s.AllAcked)
			taken, _, _ := rival.Stats()
			assert.Zero(t, taken)
		},
		"runs out on a batch that is partly stored": func(t *testing.T) {
			s, _ := newSource(t, "direct")
			s.Send(t, 5)
			inbox := transporttest.NewInbox(t)
			frozen, thaw := transporttest.Frozen(inbox)
			stalled, _ := s.Start(t, &transporttest.Faulty{Inbox: frozen, Before: func(ctx context.Context, _ int, msgs []evtoutbox.Message) error {
				_, err := inbox.Receive(ctx, msgs[:len(msgs)/2]...)
				return err
			}}, time.Second)
			frozen.AwaitCalls(t, 1)
			stalled.Cut()
			s.Start(t, inbox, time.Second)
			s.Send(t, 5)
			s.RequireAllInOrder(t, inbox)
			stalled.Restore()
			thaw()
			s.Send(t, 5)
			s.RequireAllInOrder(t, inbox)
		},
	})
}

type unreachableInbox struct {
	evtoutbox.Inbox
	checks chan struct{}
}

func (in unreachableInbox) Check(ctx context.Context) error {
	select {
	case in.checks <- struct{}{}:
	case <-ctx.Done():
	}
	return errors.New("the database is down")
}

func TestNoReceiptIsSpentWhileTheInboxIsDown(t *testing.T) {
	m, inbox := newMock(t, "sqs"), unreachableInbox{checks: make(chan struct{})}
	transporttest.Start(t, newReceiver(t, m.config, inbox, sqs.ReceiverConfig{QueueURL: m.address, Concurrency: 1}))
	for range 4 {
		<-inbox.checks
	}
	assert.Zero(t, m.requests.Load())
}

func TestReceiverRefusesBadSetup(t *testing.T) {
	m, inbox := newMock(t, "sqs"), transporttest.NewInbox(t)
	for code, remedy := range map[string]string{"QueueDoesNotExist": "create it", "AccessDenied": "grant", "InvalidClientTokenId": "credentials"} {
		m.refuse(400, code, "no")
		transporttest.RequireSetup(t, newReceiver(t, m.config, inbox, sqs.ReceiverConfig{QueueURL: m.address}).Run(transporttest.Context(t)), remedy)
	}
	for field, cfg := range map[string]sqs.ReceiverConfig{
		"QueueURL":          {QueueURL: "orders"},
		"Concurrency":       {QueueURL: m.address, Concurrency: -1},
		"BatchSize":         {QueueURL: m.address, BatchSize: -1},
		"VisibilityTimeout": {QueueURL: m.address, VisibilityTimeout: 30},
	} {
		_, err := sqs.NewReceiver(m.config, inbox, cfg)
		transporttest.RequireBadSetting(t, err, field, "sqs: ")
	}
}

// failsFirstDelete is an HTTP client that loses one request.
type failsFirstDelete struct{ failed atomic.Bool }

func (f *failsFirstDelete) Do(req *http.Request) (*http.Response, error) {
	if strings.HasSuffix(req.Header.Get("X-Amz-Target"), "DeleteMessageBatch") && !f.failed.Swap(true) {
		return nil, errors.New("the connection was reset")
	}
	return http.DefaultClient.Do(req)
}

func TestAFailedDeleteHoldsUpNoGroupOfEvents(t *testing.T) {
	s, d := newSource(t, "raw")
	var err error
	s.Transport, err = cloudevents.New(s.Transport, cloudevents.Config{Binding: cloudevents.AWS, Source: "/shop"})
	require.NoError(t, err)
	s.Send(t, 5)
	config, client, inbox := awstest.Shared(t).Config, new(failsFirstDelete), transporttest.NewInbox(t)
	config.HTTPClient = client
	transporttest.Start(t, newReceiver(t, config, inbox, sqs.ReceiverConfig{QueueURL: d.URL, VisibilityTimeout: time.Hour}))
	s.RequireAllInOrder(t, inbox)
	assert.True(t, client.failed.Load())
}
