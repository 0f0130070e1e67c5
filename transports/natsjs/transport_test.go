package natsjs_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const topic = "orders.placed"

func connect(t testing.TB, url string, options ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(url, append([]nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(20 * time.Millisecond), nats.ReconnectJitter(0, 0),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}, options...)...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func newTransport(t testing.TB, conn *nats.Conn) *natsjs.Transport {
	t.Helper()
	transport, err := natsjs.New(conn, natsjs.Config{})
	require.NoError(t, err)
	return transport
}

// createStream makes a stream that takes "orders.>", unless told otherwise.
func createStream(t testing.TB, conn *nats.Conn, config jetstream.StreamConfig) jetstream.Stream {
	t.Helper()
	config.Name = "ORDERS"
	if config.Subjects == nil {
		config.Subjects = []string{"orders.>"}
	}
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	stream, err := js.CreateOrUpdateStream(transporttest.Context(t), config)
	require.NoError(t, err)
	return stream
}

func stored(t testing.TB, stream jetstream.Stream) int {
	t.Helper()
	info, err := stream.Info(transporttest.Context(t))
	require.NoError(t, err)
	return int(info.State.Msgs)
}

func TestSubjectIsThePrefixAndTopic(t *testing.T) {
	conn := connect(t, natstest.NewServer(t).URL())
	stream := createStream(t, conn, jetstream.StreamConfig{Subjects: []string{"shop.>"}})
	transport, err := natsjs.New(conn, natsjs.Config{SubjectPrefix: "shop."})
	require.NoError(t, err)

	msg := transporttest.Message(topic)
	require.NoError(t, transporttest.Publish(t, transport, msg))

	got, err := stream.GetMsg(t.Context(), 1)
	require.NoError(t, err)
	assert.Equal(t, "shop."+topic, got.Subject)
	assert.Equal(t, topic, got.Header.Get(evtoutbox.HeaderTopic))
	assert.Equal(t, msg.ID, got.Header.Get(nats.MsgIdHdr))
}

func TestStreamDropsARetryAndKeepsAReplay(t *testing.T) {
	conn := connect(t, natstest.NewServer(t).URL())
	stream := createStream(t, conn, jetstream.StreamConfig{})
	transport, msg := newTransport(t, conn), transporttest.Message(topic)

	require.NoError(t, transporttest.Publish(t, transport, msg))
	require.NoError(t, transporttest.Publish(t, transport, msg))
	assert.Equal(t, 1, stored(t, stream))

	msg.Replays++
	require.NoError(t, transporttest.Publish(t, transport, msg))
	assert.Equal(t, 2, stored(t, stream))
}

func TestOutageLeavesNothingInTheReconnectBuffer(t *testing.T) {
	broker := natstest.NewServer(t)
	conn := connect(t, broker.URL())
	stream := createStream(t, conn, jetstream.StreamConfig{})
	transport := newTransport(t, conn)

	broker.Stop()
	transporttest.Eventually(t, conn.IsReconnecting)
	err := transporttest.Publish(t, transport, transporttest.Message(topic))
	transporttest.RequireUnavailable(t, err, "not connected")
	buffered, err := conn.Buffered()
	require.NoError(t, err)
	assert.Zero(t, buffered)

	broker.Start()
	transporttest.PublishEventually(t, transport, transporttest.Message(topic))
	assert.Equal(t, 1, stored(t, stream))
}

func TestOutageEndsTheWaitForAnAck(t *testing.T) {
	for want, end := range map[error]func(*natstest.Server, *nats.Conn){
		nats.ErrDisconnected:     func(broker *natstest.Server, _ *nats.Conn) { broker.Stop() },
		nats.ErrConnectionClosed: func(_ *natstest.Server, conn *nats.Conn) { conn.Close() },
	} {
		t.Run(want.Error(), func(t *testing.T) {
			broker := natstest.NewServer(t)
			conn := connect(t, broker.URL())
			transport := newTransport(t, conn)
			silent, err := conn.SubscribeSync(topic)
			require.NoError(t, err)

			outcome := make(chan error)
			go func() { outcome <- transporttest.Publish(t, transport, transporttest.Message(topic)) }()
			_, err = silent.NextMsgWithContext(transporttest.Context(t))
			require.NoError(t, err)
			end(broker, conn)

			for _, err := range []error{<-outcome, transporttest.Publish(t, transport, transporttest.Message(topic))} {
				transporttest.RequireUnavailable(t, err, "")
				assert.ErrorIs(t, err, want)
			}
		})
	}
}

func TestOutageOfALeaderIsMetBySendingAgain(t *testing.T) {
	t.Parallel()
	conn := connect(t, natstest.NewServer(t).URL())
	transport, msg := newTransport(t, conn), transporttest.Message(topic)
	leader, err := conn.SubscribeSync(topic)
	require.NoError(t, err)
	outcome := make(chan error, 1)
	go func() { outcome <- transporttest.Publish(t, transport, msg) }()

	var copies [2]*nats.Msg
	for i := range copies {
		copies[i], err = leader.NextMsgWithContext(transporttest.Context(t))
		require.NoError(t, err)
		assert.Equal(t, msg.ID, copies[i].Header.Get(nats.MsgIdHdr))
	}
	require.NoError(t, copies[1].Respond([]byte(`{"error":{"code":409,"err_code":10158}}`)))
	require.NoError(t, copies[0].Respond([]byte(`{"stream":"ORDERS","seq":1}`)))
	assert.NoError(t, <-outcome, "the refusal of a copy is not the message's failure")
}

func TestOutageMeetsDeadlinesWhileTheSocketIsFull(t *testing.T) {
	dialer := &stallingDialer{release: make(chan struct{})}
	conn := connect(t, natstest.NewServer(t).URL(), nats.SetCustomDialer(dialer))
	transport := newTransport(t, conn)
	dialer.stallOpenConnections()
	defer close(dialer.release)

	msg := transporttest.Message(topic)
	msg.Payload = make([]byte, 100<<10) // More than the client buffers, so it writes at once.
	for range 2 {
		transporttest.RequireUnavailable(t, transporttest.PublishWithin(t, 50*time.Millisecond, transport, msg), "no ack")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, transport.Check(ctx), context.DeadlineExceeded)
}

func TestNewRefusesBadSetup(t *testing.T) {
	conn := connect(t, natstest.NewServer(t).URL())
	for _, prefix := range []string{".", "a..", "*.", "a b."} {
		_, err := natsjs.New(conn, natsjs.Config{SubjectPrefix: prefix})
		transporttest.RequireBadSetting(t, err, "SubjectPrefix", "")
	}
	_, err := natsjs.New(nil, natsjs.Config{})
	transporttest.RequireSetup(t, err, "nil")
	conn.Close()
	_, err = natsjs.New(conn, natsjs.Config{})
	transporttest.RequireSetup(t, err, "open connection")
}

func TestResilientCheckTellsSetupFromOutage(t *testing.T) {
	broker := natstest.NewServer(t, func(o *server.Options) {
		o.Users = []*server.User{
			{Username: "relay", Password: "right"},
			{Username: "deaf", Password: "right", Permissions: &server.Permissions{Subscribe: &server.SubjectPermission{Deny: []string{">"}}}},
		}
	})
	check := func(user, password string) error {
		conn := connect(t, broker.URL(), nats.UserInfo(user, password), nats.RetryOnFailedConnect(true), nats.ReconnectWait(time.Hour))
		return newTransport(t, conn).Check(t.Context())
	}

	require.NoError(t, check("relay", "right"))
	err := check("relay", "s3cret")
	transporttest.RequireSetup(t, err, "credentials")
	assert.NotContains(t, err.Error(), "s3cret")
	transporttest.RequireSetup(t, check("deaf", "right"), "_INBOX.>")

	broker.Stop()
	err = check("relay", "right")
	require.Error(t, err)
	assert.NotErrorIs(t, err, evtoutbox.ErrSetup)
}

func TestResilientCheckReportsAnUntrustedCertificate(t *testing.T) {
	conn := connect(t, "tls://"+transporttest.UntrustedTLS(t), nats.TLSHandshakeFirst(), nats.RetryOnFailedConnect(true), nats.ReconnectWait(time.Hour))
	transporttest.RequireSetup(t, newTransport(t, conn).Check(t.Context()), "supply its CA")
}
