package natsjs_test

import (
	"context"
	"flag"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

var outage = flag.Duration("outage", 0, "how long each outage of a plain connection lasts")

// A pipeline is a relay and a receiver, which share a connection through a proxy.
type pipeline struct {
	t      *testing.T
	broker *natstest.Server
	proxy  *testkit.Proxy
	conn   *nats.Conn
	outbox *transporttest.Outbox
	inbox  *transporttest.Inbox
	sent   int
	stop   func()
}

func startPipeline(t *testing.T, options ...nats.Option) *pipeline {
	p := &pipeline{t: t, broker: natstest.NewServer(t), outbox: transporttest.NewOutbox(t), inbox: transporttest.NewInbox(t)}
	p.proxy = testkit.NewProxy(t, strings.TrimPrefix(p.broker.URL(), "nats://"))
	var err error
	p.conn, err = nats.Connect(p.proxy.Addr(), options...)
	require.NoError(t, err)
	t.Cleanup(p.conn.Close)
	consumer, err := createStream(t, p.conn, jetstream.StreamConfig{}).
		CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "billing", AckWait: time.Second})
	require.NoError(t, err)
	receiver, err := natsjs.NewReceiver(consumer, p.inbox, natsjs.ReceiverConfig{Logger: transporttest.Quiet})
	require.NoError(t, err)
	stopReceiver, stopRelay := transporttest.Start(t, receiver), p.outbox.Relay(newTransport(t, p.conn), evtoutbox.Config{})
	p.stop = func() { stopReceiver(); stopRelay() }
	p.sendAcross(func() {})
	return p
}

// sendAcross enqueues a message, ends the outage, and waits for the message.
func (p *pipeline) sendAcross(heal func()) {
	p.sent++
	p.outbox.Enqueue(evtoutbox.Message{Topic: topic})
	if p.sent > 1 {
		time.Sleep(*outage)
	}
	heal()
	healed := time.Now()
	p.inbox.Await(p.t, p.sent)
	p.t.Logf("message %d arrived after %s", p.sent, time.Since(healed))
}

// By itself, a plain connection would outlast the tests' patience in each case.
func TestResilientOnAPlainConnection(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup
	defer running.Wait()
	for name, test := range map[string]func(*testing.T){
		"silence, and then another": func(t *testing.T) {
			p := startPipeline(t)
			for range 2 {
				p.proxy.Swallow()
				p.sendAcross(p.proxy.Restore)
			}
		},
		"a stopped server": func(t *testing.T) {
			var options []nats.Option
			if *outage == 0 {
				options = append(options, nats.ReconnectWait(time.Millisecond), nats.ReconnectJitter(0, 0))
			}
			p := startPipeline(t, options...)
			p.broker.Stop()
			p.sendAcross(func() {
				transporttest.Eventually(t, p.conn.IsClosed) // It has used up its sixty tries.
				p.broker.Start()
			})
		},
		"a full socket": func(t *testing.T) {
			dialer := &stallingDialer{release: make(chan struct{})}
			p := startPipeline(t, nats.SetCustomDialer(dialer))
			defer close(dialer.release)
			dialer.stallOpenConnections()
			p.sendAcross(func() {})
		},
	} {
		running.Go(func() { t.Run(name, test) })
	}
}

func TestResilientSpareConnectionsEndWithTheirUse(t *testing.T) {
	t.Parallel()
	dialer := new(stallingDialer)
	p := startPipeline(t, nats.SetCustomDialer(dialer))
	p.proxy.Swallow()
	p.sendAcross(p.proxy.Restore)
	require.Greater(t, dialer.open.Load(), int64(1))
	p.stop()
	p.conn.Close()
	transporttest.Eventually(t, func() bool { return dialer.open.Load() == 0 })
}

// Closing a connection that has given up does nothing, so it cannot be noticed.
func TestResilientSpareConnectionEndsWithItsTransport(t *testing.T) {
	t.Parallel()
	broker, dialer := natstest.NewServer(t), new(stallingDialer)
	conn := connect(t, broker.URL(), nats.SetCustomDialer(dialer), nats.MaxReconnects(1))
	createStream(t, conn, jetstream.StreamConfig{})
	transport := newTransport(t, conn)
	broker.Stop()
	transporttest.Eventually(t, conn.IsClosed)
	broker.Start()
	transporttest.PublishEventually(t, transport, transporttest.Message(topic))
	transporttest.Eventually(t, func() bool { runtime.GC(); return dialer.open.Load() == 0 })
}

func TestResilientRunFailsOnceTheOwnerClosesTheConnection(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]func(*testing.T, *natstest.Server, *nats.Conn){
		"while connected": func(*testing.T, *natstest.Server, *nats.Conn) {},
		"while reconnecting": func(t *testing.T, broker *natstest.Server, conn *nats.Conn) {
			broker.Stop()
			transporttest.Eventually(t, conn.IsReconnecting)
		},
	} {
		t.Run(name, func(t *testing.T) {
			broker := natstest.NewServer(t)
			conn := connect(t, broker.URL())
			createStream(t, conn, jetstream.StreamConfig{})
			store, err := memory.New(memory.Config{})
			require.NoError(t, err)
			enqueue := func() {
				tx := store.Begin()
				_, err := store.Enqueue(t.Context(), tx, evtoutbox.Message{Topic: topic})
				require.NoError(t, err)
				require.NoError(t, tx.Commit())
			}
			published, result := make(chan struct{}, 1), make(chan error, 1)
			// The function hides Check, which could see the close first.
			relay, err := evtoutbox.NewRelay(store, evtoutbox.TransportFunc(newTransport(t, conn).Publish), evtoutbox.Config{
				Logger: transporttest.Quiet,
				Hooks:  evtoutbox.Hooks{OnPublished: func(context.Context, evtoutbox.ClaimedMessage) { published <- struct{}{} }},
			})
			require.NoError(t, err)
			go func() { result <- relay.Run(transporttest.Context(t)) }()
			enqueue()
			<-published

			before(t, broker, conn)
			conn.Close()
			enqueue()
			err = <-result
			transporttest.RequireSetup(t, err, "keep it open")
			assert.ErrorIs(t, err, nats.ErrConnectionClosed)
		})
	}
}

func TestReceiverNamesAMissingPermission(t *testing.T) {
	t.Parallel()
	admin, user, _ := restricted(t, "$JS.API.CONSUMER.MSG.NEXT.>")
	setConsumer(t, createStream(t, admin, jetstream.StreamConfig{}), "billing")
	js, err := jetstream.New(user)
	require.NoError(t, err)
	consumer, err := js.Consumer(t.Context(), "ORDERS", "billing")
	require.NoError(t, err)
	receiver, err := natsjs.NewReceiver(consumer, transporttest.NewInbox(t), natsjs.ReceiverConfig{})
	require.NoError(t, err)
	transporttest.RequireSetup(t, receiver.Run(transporttest.Context(t)), "CONSUMER.MSG.NEXT")
}
