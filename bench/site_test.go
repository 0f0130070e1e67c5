package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/evtoutbox/outbox/bench/internal/delay"
	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	payloadBytes = 256
	manyKeys     = 10_000
)

// topic is new in each run, so that it meets no stream of the user's.
var topic = "bench." + randomWord()

// site is the servers that contenders share, and the way to them.
type site struct {
	db     database
	broker brokerServer

	// roundTrip is added to each exchange with the database or the broker.
	roundTrip time.Duration
	// connections is the size of each PostgreSQL or MySQL pool, if not the default.
	connections int
	// settings are for each PostgreSQL session.
	settings map[string]string
	// placesOrders adds two business statements to each producer's transaction.
	placesOrders bool
	// trips counts the exchanges with the database.
	trips *atomic.Int64
}

// database is one kind of store. What it makes has a scratch name, and lasts until
// t cleans up.
type database interface {
	version() string
	// cpu is the time that the server has used, if it can be read.
	cpu(t testing.TB) (time.Duration, bool)
	outbox(t testing.TB, s site, retention time.Duration) *outbox
}

// looper is a database that has a textbook loop.
type looper interface {
	textbook(t testing.TB, s site) *textbook
}

// server is PostgreSQL or MongoDB.
type server interface {
	database
	looper
	consumer(t testing.TB, s site) consumer
}

// queue is a way to get messages from a transaction to the broker.
type queue interface {
	// fill writes a backlog in bulk.
	fill(t testing.TB, size backlog)
	// produce writes one message in a transaction, and calls committing just before
	// it commits.
	produce(ctx context.Context, msg evtoutbox.Message, committing func()) error
	// deliver publishes until the context ends.
	deliver(ctx context.Context, to *stream, w watcher) error
}

// watcher follows a delivery. Either function may be nil.
type watcher struct {
	// acked is called as soon as the broker has acknowledged a message.
	acked func(payload []byte)
	// finished is called when the contender is done with so many more.
	finished func(messages int)
}

// entrant is a queue that has yet to be made.
type entrant struct {
	name string
	open func(t testing.TB, s site) queue
}

var (
	ourRelay     = entrant{"evtoutbox", func(t testing.TB, s site) queue { return s.db.outbox(t, s, 0) }}
	textbookLoop = entrant{"textbook loop", func(t testing.TB, s site) queue { return s.db.(looper).textbook(t, s) }}
)

func (e entrant) named(name string) entrant { return entrant{name, e.open} }

// backlog is written with its keys taking turns.
type backlog struct {
	messages, keys, payloadBytes int
	topic, keyPrefix             string
}

// backlogOf is the usual backlog, of so many messages at full scale.
func backlogOf(messages int) backlog {
	return backlog{messages: scaled(messages), keys: manyKeys, payloadBytes: payloadBytes, topic: topic, keyPrefix: "order-"}
}

func (b backlog) key(n int) string { return fmt.Sprint(b.keyPrefix, n%b.keys) }

// payload is random, so that no database can compress it within a row.
func payload(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func newSite(b *testing.B, db database) site {
	return site{db: db, broker: openBroker(b), trips: new(atomic.Int64)}
}

func onPostgres(b *testing.B, run func(b *testing.B, s site)) {
	b.Run("postgres", func(b *testing.B) { run(b, newSite(b, openPostgres(b))) })
}

func onMongoDB(b *testing.B, run func(b *testing.B, s site)) {
	b.Run("mongodb", func(b *testing.B) { run(b, newSite(b, openMongoDB(b))) })
}

func onBothServers(b *testing.B, run func(b *testing.B, s site)) {
	onPostgres(b, run)
	onMongoDB(b, run)
}

func onSQLServers(b *testing.B, run func(b *testing.B, s site)) {
	onPostgres(b, run)
	onMySQL(b, run)
}

// besidePostgres returns the site with PostgreSQL in place of its database, for a baseline.
func (s site) besidePostgres(b *testing.B) site {
	s.db = openPostgres(b)
	return s
}

func (s site) isPostgres() bool {
	_, is := s.db.(postgresServer)
	return is
}

// shortBacklog lasts a second or two on any server.
func (s site) shortBacklog() backlog {
	if s.isPostgres() {
		return backlogOf(50_000)
	}
	return backlogOf(15_000)
}

// dialer suits each driver and NATS. Delaying here, and not by a changed
// URL, also covers TLS and the members of a replica set.
type dialer struct {
	roundTrip time.Duration
	trips     *atomic.Int64

	mu      sync.Mutex
	proxies map[string]*delay.Proxy
}

func newDialer(t testing.TB, roundTrip time.Duration, trips *atomic.Int64) *dialer {
	d := &dialer{roundTrip: roundTrip, trips: trips, proxies: map[string]*delay.Proxy{}}
	t.Cleanup(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, proxy := range d.proxies {
			proxy.Close()
		}
	})
	return d
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

func (d *dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if d.roundTrip > 0 {
		proxy, err := d.proxy(network, address)
		if err != nil {
			return nil, err
		}
		network, address = "tcp", proxy.Addr()
	}
	conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, address)
	if err != nil || d.trips == nil {
		return conn, err
	}
	return &countingConn{Conn: conn, trips: d.trips}, nil
}

func (d *dialer) proxy(network, address string) (*delay.Proxy, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.proxies[address] == nil {
		proxy, err := delay.Start(network, address, d.roundTrip)
		if err != nil {
			return nil, err
		}
		d.proxies[address] = proxy
	}
	return d.proxies[address], nil
}

// countingConn counts a round trip each time that an answer follows a request.
type countingConn struct {
	net.Conn

	trips *atomic.Int64
	asked atomic.Bool
}

func (c *countingConn) Write(data []byte) (int, error) {
	c.asked.Store(true)
	return c.Conn.Write(data)
}

func (c *countingConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if n > 0 && c.asked.Swap(false) {
		c.trips.Add(1)
	}
	return n, err
}
