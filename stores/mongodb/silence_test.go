package mongodb_test

import (
	"context"
	"log/slog"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// soonerThanTheDriver is half of the time for which a plain client waits on a dial.
const soonerThanTheDriver = 15 * time.Second

// plainClient has the driver's own settings, and reaches its server through a proxy.
type plainClient struct {
	t          *testing.T
	db, direct *mongo.Database
	proxy      *testkit.Proxy

	dials, checks, clears atomic.Int64
}

func newPlainClient(t *testing.T, extra ...*options.ClientOptions) *plainClient {
	address, err := url.Parse(mongotest.Database(t))
	require.NoError(t, err)
	c := &plainClient{t: t, direct: connect(t, address.String()), proxy: testkit.NewProxy(t, address.Host)}
	address.Host = c.proxy.Addr()
	c.db = connect(t, address.String(), append(extra, options.Client().
		SetServerMonitor(&event.ServerMonitor{ServerHeartbeatStarted: func(*event.ServerHeartbeatStartedEvent) { c.checks.Add(1) }}).
		SetPoolMonitor(&event.PoolMonitor{Event: func(e *event.PoolEvent) {
			switch e.Type {
			case event.ConnectionCreated:
				c.dials.Add(1)
			case event.ConnectionPoolCleared:
				c.clears.Add(1)
			}
		}}))...)
	return c
}

// occupy keeps that many connections busy at once, with hellos that wait for news.
func (c *plainClient) occupy(connections int, duration time.Duration) {
	hello, err := c.direct.RunCommand(c.t.Context(), bson.M{"hello": 1}).Raw()
	assert.NoError(c.t, err)
	var calls sync.WaitGroup
	for range connections {
		calls.Go(func() {
			assert.NoError(c.t, c.db.RunCommand(c.t.Context(), bson.D{
				{Key: "hello", Value: 1}, {Key: "topologyVersion", Value: hello.Lookup("topologyVersion")}, {Key: "maxAwaitTimeMS", Value: duration.Milliseconds()},
			}).Err())
		})
	}
	calls.Wait()
}

// runRelay returns what Run will.
func runRelay(t *testing.T, store evtoutbox.Store, transport evtoutbox.Transport) <-chan error {
	relay, err := evtoutbox.NewRelay(store, transport, evtoutbox.Config{Logger: slog.New(slog.DiscardHandler), PublishTimeout: patience})
	require.NoError(t, err)
	ended := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() { ended <- relay.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return ended
}

var acceptAll = evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return nil })

func (o *outbox) awaitDelivery(id string, within time.Duration) {
	o.tb.Helper()
	o.insert(plain(id, nil))
	require.Eventually(o.tb, func() bool { return o.number(o.messages, bson.M{"_id": id}) == 0 }, within, 5*tick, "%s was not delivered", id)
}

func TestResilientWithAPlainClient(t *testing.T) {
	t.Parallel()
	for name, silence := range map[string]func(*plainClient){
		"a pool full of dead connections": func(c *plainClient) {
			c.occupy(60, time.Second)
			c.proxy.Swallow()
		},
		"the pool's dials unanswered": func(c *plainClient) {
			c.proxy.Swallow()
			before := c.dials.Load()
			require.Eventually(c.t, func() bool {
				ctx, cancel := context.WithTimeout(c.t.Context(), 5*tick)
				defer cancel()
				return c.db.Client().Ping(ctx, nil) != nil && c.dials.Load() >= before+2
			}, patience, tick)
		},
		"the monitor's dial unanswered": func(c *plainClient) {
			c.proxy.Cut()
			require.Eventually(c.t, func() bool { return c.clears.Load() > 0 }, patience, tick)
			c.proxy.Swallow()
			// A monitor that is refused tries twice a second, and one that hangs does not.
			last := int64(-1)
			require.Eventually(c.t, func() bool {
				before := last
				last = c.checks.Load()
				return last == before
			}, patience, 2*time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newPlainClient(t)
			o := migrated(t, c.direct, mongodb.Config{})
			runRelay(t, unmigrated(t, c.db, mongodb.Config{}).Store, acceptAll)
			o.awaitDelivery("before", patience)
			silence(c)
			c.proxy.Restore()
			o.awaitDelivery("after", soonerThanTheDriver)
		})
	}
}

func TestResilientWhenAHandlersConnectionDies(t *testing.T) {
	t.Parallel()
	c := newPlainClient(t)
	direct := newInbox(t, c.direct, mongodb.InboxConfig{})
	in, err := mongodb.NewInbox(c.db, mongodb.InboxConfig{})
	require.NoError(t, err)
	c.occupy(20, time.Second)
	var once sync.Once
	runRelay(t, in, in.Handler(func(ctx context.Context, _ *mongo.Session, msg evtoutbox.ClaimedMessage) error {
		once.Do(func() {
			c.proxy.Swallow()
			c.proxy.Restore()
		})
		_, err := c.db.Collection("effects").InsertOne(ctx, bson.M{"of": msg.ID})
		return err
	}))
	_, err = direct.Receive(t.Context(), evtoutbox.Message{ID: "a", Topic: "orders"})
	require.NoError(t, err)
	require.Eventually(t, func() bool { return direct.effectsOf("a") == 1 }, 2*soonerThanTheDriver, 5*tick)
	records, err := direct.Lookup(t.Context(), "a")
	require.NoError(t, err)
	assert.Zero(t, records[0].Attempts.Failed)
}

func TestABusyClientIsLeftAlone(t *testing.T) {
	t.Parallel()
	c := newPlainClient(t, options.Client().SetMaxPoolSize(2))
	migrated(t, c.direct, mongodb.Config{})
	var calls sync.WaitGroup
	calls.Go(func() { c.occupy(2, 4*time.Second) })
	require.Eventually(t, func() bool { return c.dials.Load() == 2 }, patience, tick)
	assert.Empty(t, unmigrated(t, c.db, mongodb.Config{}).claim(evtoutbox.ClaimRequest{}).Messages())
	calls.Wait()
	assert.Zero(t, c.clears.Load())
}

func TestResilientRunEndsWithItsClient(t *testing.T) {
	t.Parallel()
	url := mongotest.Database(t)
	o, doomed := migrated(t, connect(t, url), mongodb.Config{}), unmigrated(t, connect(t, url), mongodb.Config{})
	wantEnded := func(ended <-chan error) {
		select {
		case err := <-ended:
			require.ErrorIs(t, err, evtoutbox.ErrClientUnusable)
			require.ErrorContains(t, err, "new client")
		case <-time.After(2 * soonerThanTheDriver):
			require.Fail(t, "Run goes on with a client that is disconnected")
		}
	}
	ended := runRelay(t, doomed.Store, acceptAll)
	o.awaitDelivery("a", patience)
	require.NoError(t, doomed.db.Client().Disconnect(t.Context()))
	wantEnded(ended)
	wantEnded(runRelay(t, doomed.Store, acceptAll))
}
