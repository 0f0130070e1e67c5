package natsjs_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

var interest = jetstream.StreamConfig{Retention: jetstream.InterestPolicy}

func setConsumer(t *testing.T, stream jetstream.Stream, name string, filters ...string) {
	t.Helper()
	_, err := stream.CreateOrUpdateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: name, FilterSubjects: filters})
	require.NoError(t, err)
}

func TestInterestRetentionIsAnOutageUntilAConsumerTakesTheSubject(t *testing.T) {
	t.Parallel()
	conn := connect(t, natstest.NewServer(t).URL())
	stream, transport, msg := createStream(t, conn, interest), newTransport(t, conn), transporttest.Message(topic)
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, msg), "no consumer")

	setConsumer(t, stream, "billing", "orders.*.late", "orders.paid")
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, msg), "no consumer")
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message("orders.paid")))

	// The stream remembers the ID that it discarded, and another relay knows nothing of that.
	setConsumer(t, stream, "billing", "orders.*")
	require.NoError(t, transporttest.Publish(t, newTransport(t, conn), msg))
	assert.Equal(t, 2, stored(t, stream))

	transporttest.PublishEventually(t, transport, transporttest.Message(topic))
	require.NoError(t, stream.DeleteConsumer(t.Context(), "billing"))
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, transporttest.Message(topic)), "no consumer")
}

func TestInterestRetentionDropsARetryOfWhatItStillHolds(t *testing.T) {
	t.Parallel()
	conn := connect(t, natstest.NewServer(t).URL())
	stream, transport, msg := createStream(t, conn, interest), newTransport(t, conn), transporttest.Message(topic)
	setConsumer(t, stream, "billing")
	for range 2 {
		require.NoError(t, transporttest.Publish(t, transport, msg))
	}
	assert.Equal(t, 1, stored(t, stream))
}

func TestInterestRetentionRepeatsNothingThatIsConsumedAtOnce(t *testing.T) {
	t.Parallel()
	s, inbox := newSource(t, interest, jetstream.ConsumerConfig{}), transporttest.NewInbox(t)
	s.Send(t, 1)
	transporttest.Start(t, s.Connect(inbox, time.Second))
	s.Send(t, 20)
	s.RequireAllInOrder(t, inbox)
	info, err := s.stream.Info(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 21*8, info.State.LastSeq)
}

func TestInterestRetentionInADomain(t *testing.T) {
	t.Parallel()
	conn := connect(t, natstest.NewServer(t, func(o *server.Options) { o.JetStreamDomain = "hub" }).URL())
	createStream(t, conn, interest)
	transporttest.RequireUnavailable(t, transporttest.Publish(t, newTransport(t, conn), transporttest.Message(topic)), "no consumer")
}

func TestInterestRetentionWithAConsumerMadeDuringThePublish(t *testing.T) {
	t.Parallel()
	broker := natstest.NewServer(t)
	conn := connect(t, broker.URL())
	stream := createStream(t, conn, interest)
	dialer := &interceptingDialer{text: "$JS.API.STREAM.INFO", before: func() {
		_, err := stream.CreateConsumer(context.Background(), jetstream.ConsumerConfig{Durable: "billing"})
		assert.NoError(t, err)
	}}
	transport := newTransport(t, connect(t, broker.URL(), nats.SetCustomDialer(dialer)))
	transporttest.PublishEventually(t, transport, transporttest.Message(topic))
	assert.Equal(t, 1, stored(t, stream))
}

func TestInterestRetentionWithSubjectsThatTheStreamChanges(t *testing.T) {
	t.Parallel()
	conn, config := connect(t, natstest.NewServer(t).URL()), interest
	config.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "orders.>", Destination: "shop.>"}
	stream := createStream(t, conn, config)
	setConsumer(t, stream, "billing", "shop.placed")
	require.NoError(t, transporttest.Publish(t, newTransport(t, conn), transporttest.Message(topic)))
	assert.Equal(t, 1, stored(t, stream))
}

func TestInterestRetentionIsNoticedWhenAStreamChangesToIt(t *testing.T) {
	t.Parallel()
	conn := connect(t, natstest.NewServer(t).URL())
	createStream(t, conn, jetstream.StreamConfig{})
	transport := newTransport(t, conn)
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic)))
	createStream(t, conn, interest)
	transporttest.Eventually(t, func() bool { return transporttest.Publish(t, transport, transporttest.Message(topic)) != nil })
}

func TestInterestRetentionIsMendedByChangingToLimits(t *testing.T) {
	t.Parallel()
	conn := connect(t, natstest.NewServer(t).URL())
	createStream(t, conn, interest)
	msg := transporttest.Message(topic)
	transporttest.RequireUnavailable(t, transporttest.Publish(t, newTransport(t, conn), msg), "no consumer")

	stream, transport := createStream(t, conn, jetstream.StreamConfig{}), newTransport(t, conn)
	for range 2 {
		require.NoError(t, transporttest.Publish(t, transport, msg))
		assert.Equal(t, 1, stored(t, stream))
	}
}

// A server that is shutting down ends JetStream before its connections.
func TestInterestRetentionIsNotForgottenWhenTheAPIGoesAway(t *testing.T) {
	t.Parallel()
	conn := connect(t, natstest.NewServer(t, func(o *server.Options) { o.JetStream = false }).URL())
	answer := func(subject, reply string) *nats.Subscription {
		sub, err := conn.Subscribe(subject, func(m *nats.Msg) { assert.NoError(t, m.Respond([]byte(reply))) })
		require.NoError(t, err)
		return sub
	}
	answer(topic, `{"stream":"S","seq":1}`)
	api := answer("$JS.API.STREAM.INFO.S", `{"config":{"name":"S","retention":"interest"}}`)
	transport := newTransport(t, conn)
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, transporttest.Message(topic)), "no consumer")

	require.NoError(t, api.Unsubscribe())
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, transporttest.Message(topic)), "no responders")

	// A stream in another account never answers, which must not stop delivery.
	require.NoError(t, transporttest.Publish(t, newTransport(t, conn), transporttest.Message(topic)))
}

// restricted returns an administrator's connection, and one that may not publish to the subject.
func restricted(t *testing.T, denied string) (admin, user *nats.Conn, refusals *atomic.Int64) {
	broker := natstest.NewServer(t, func(o *server.Options) {
		o.Users = []*server.User{{Username: "admin", Password: "p"}, {Username: "user", Password: "p", Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Deny: []string{denied}},
		}}}
	})
	refusals = new(atomic.Int64)
	count := nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			refusals.Add(1)
		}
	})
	return connect(t, broker.URL(), nats.UserInfo("admin", "p")), connect(t, broker.URL(), nats.UserInfo("user", "p"), count), refusals
}

func TestDeliveryNeedsNoPermissionToAskAboutTheStream(t *testing.T) {
	t.Parallel()
	admin, user, refusals := restricted(t, "$JS.API.>")
	stream, transport := createStream(t, admin, jetstream.StreamConfig{Storage: jetstream.MemoryStorage}), newTransport(t, user)
	for range 50 {
		// That is too short to wait for an answer that never comes.
		require.NoError(t, transporttest.PublishWithin(t, 1500*time.Millisecond, transport, transporttest.Message(topic)))
	}
	assert.Equal(t, 50, stored(t, stream))
	assert.LessOrEqual(t, refusals.Load(), int64(1))
	assert.Empty(t, warnings(t, transport))
	require.NoError(t, transport.Check(t.Context()))
}

func TestInterestRetentionWithoutPermissionToListConsumers(t *testing.T) {
	t.Parallel()
	admin, user, _ := restricted(t, "$JS.API.CONSUMER.>")
	stream, transport, msg := createStream(t, admin, interest), newTransport(t, user), transporttest.Message(topic)
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, msg), "no consumer")
	setConsumer(t, stream, "billing")
	require.NoError(t, transporttest.Publish(t, transport, msg))
	assert.Equal(t, 1, stored(t, stream))
}

func warnings(t *testing.T, transport any) []string {
	warner, ok := transport.(interface {
		Warnings(ctx context.Context) []string
	})
	require.True(t, ok, "the transport has no warnings")
	return warner.Warnings(transporttest.Context(t))
}
