//go:build unix

package partial

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/e2e/internal/clients"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/ledger"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// An outbox is a migrated store, with a record of what went in and what came out.
type outbox struct {
	t      *trial
	url    string
	binary string
	store  *clients.Store
	ledger ledger.Ledger

	mu               sync.Mutex
	written, arrived map[string]time.Time
	made             int
}

// newOutbox is on a server that other trials share.
func (t *trial) newOutbox() *outbox { return t.outboxAt(t.sharedDatabase(), t.binary) }

func (t *trial) sharedDatabase() string {
	switch t.store {
	case postgres:
		return pgtest.Database(t)
	case mongodb:
		return mongotest.Database(t)
	case mysql:
		return mysqltest.MySQL.Database(t)
	}
	return "sqlite:" + filepath.Join(t.TempDir(), "outbox.db")
}

func (t *trial) ownDatabase() string {
	switch t.store {
	case postgres:
		return pgtest.Alone(t).URL()
	case mongodb:
		return mongotest.NewReplicaSet(t, 1).URL()
	case mysql:
		return mysqltest.Alone(t).URL()
	}
	return t.sharedDatabase()
}

// outboxAt has the binary make the outbox, so the release works on its own format.
func (t *trial) outboxAt(url, binary string) *outbox {
	o := &outbox{t: t, url: url, binary: binary, written: map[string]time.Time{}, arrived: map[string]time.Time{}}
	o.command("migrate")
	var err error
	o.store, err = clients.Open(url)
	require.NoError(t, err)
	t.Cleanup(o.store.Close)
	t.Cleanup(func() {
		if t.Failed() {
			left, _ := exec.Command(binary, "list", "--limit", "5", "--store", url).CombinedOutput() // It prints its own error.
			t.Logf("the oldest messages in the store:\n%s", left)
		}
	})
	return o
}

func (o *outbox) command(args ...string) {
	output, err := exec.Command(o.binary, append(args, "--store", o.url)...).CombinedOutput()
	require.NoError(o.t, err, "%s: %s", args[0], output)
}

// A backlog describes messages that are dealt out to keys in turn, and the keys to topics.
type backlog struct {
	// name begins their IDs, keys and topics.
	name           string
	messages, keys int
	// topics is how many there are. At zero, all are on the healthy traffic's topic.
	topics int
	bytes  int // The default is 256.
}

const healthyTopic = "healthy.orders"

func (o *outbox) compose(b backlog) []evtoutbox.Message {
	o.mu.Lock()
	first := o.made
	o.made += b.messages
	o.mu.Unlock()
	msgs := make([]evtoutbox.Message, b.messages)
	for i := range msgs {
		key := (first + i) % b.keys
		msgs[i] = evtoutbox.Message{ID: fmt.Sprint(b.name, "-", first+i), Key: fmt.Sprint(b.name, "-key-", key), Topic: healthyTopic, Payload: make([]byte, max(b.bytes, 256))}
		rand.Read(msgs[i].Payload)
		if b.topics > 0 {
			msgs[i].Topic = fmt.Sprint(b.name, ".", key%b.topics)
		}
	}
	return msgs
}

// write enqueues messages that must arrive, and returns their IDs.
func (o *outbox) write(b backlog) (ids []string) {
	msgs := o.compose(b)
	o.mu.Lock()
	for _, msg := range msgs {
		ids, o.written[msg.ID] = append(ids, msg.ID), time.Now()
		o.ledger.Committed(ledger.Entry{ID: msg.ID, Key: msg.Key})
	}
	o.mu.Unlock()
	o.enqueue(msgs)
	return ids
}

// writeHeld enqueues messages that must not arrive, and returns their IDs.
func (o *outbox) writeHeld(b backlog) (ids []string) {
	msgs := o.compose(b)
	for _, msg := range msgs {
		ids = append(ids, msg.ID)
	}
	o.enqueue(msgs)
	return ids
}

func (o *outbox) enqueue(msgs []evtoutbox.Message) {
	// A transaction must fit the small cache of a test's MongoDB.
	for chunk := range slices.Chunk(msgs, min(1000, 2<<20/(1+len(msgs[0].Payload)))) {
		_, err := o.store.Enqueue(context.Background(), chunk)
		require.NoError(o.t, err)
	}
}

// trickle commits healthy messages one at a time, at random moments, until the
// returned function is called. That gives their IDs.
func (o *outbox) trickle(perSecond int) (stop func() []string) {
	var (
		ids     []string
		writing sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(context.Background())
	writing.Go(func() {
		for len(ids) == 0 || ctx.Err() == nil {
			ids = append(ids, o.write(backlog{name: "healthy", messages: 1, keys: 100})...)
			time.Sleep(mathrand.N(2 * time.Second / time.Duration(perSecond)))
		}
	})
	stop = func() []string {
		cancel()
		writing.Wait()
		return ids
	}
	o.t.Cleanup(func() { stop() })
	return stop
}

func (o *outbox) trickleFor(d time.Duration, perSecond int) []string {
	stop := o.trickle(perSecond)
	time.Sleep(d)
	return stop()
}

func (o *outbox) noteArrival(id string, at time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ledger.Arrived(id)
	if _, again := o.arrived[id]; !again {
		o.arrived[id] = at
	}
}

func (o *outbox) undelivered() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.written) - len(o.arrived)
}

// arrivals waits for the messages, and returns when each first came, in the IDs' order.
func (o *outbox) arrivals(ids []string) (times []time.Time) {
	defer func() {
		if len(times) < len(ids) {
			o.t.Logf("%s has not arrived, nor have %d others", ids[len(times)], o.undelivered()-1)
		}
	}()
	o.t.await("the messages arrive", func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		for len(times) < len(ids) && !o.arrived[ids[len(times)]].IsZero() {
			times = append(times, o.arrived[ids[len(times)]])
		}
		return len(times) == len(ids)
	})
	return times
}

// span waits for the messages, and returns when the first and the last came.
func (o *outbox) span(ids []string) (first, last time.Time) {
	times := o.arrivals(ids)
	return slices.MinFunc(times, time.Time.Compare), slices.MaxFunc(times, time.Time.Compare)
}

// drainSeconds runs from the first arrival to the last.
func (o *outbox) drainSeconds(ids []string) float64 {
	first, last := o.span(ids)
	return last.Sub(first).Seconds()
}

// waits gives, in seconds, the median and the longest time from the start of a
// message's transaction to its arrival.
func (o *outbox) waits(ids []string) (middle, worst float64) {
	times := o.arrivals(ids)
	o.mu.Lock()
	defer o.mu.Unlock()
	seconds := make([]float64, len(ids))
	for i, id := range ids {
		seconds[i] = times[i].Sub(o.written[id]).Seconds()
	}
	return median(seconds), slices.Max(seconds)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// stored counts the messages in the store that have one of the statuses, or with none all.
func (o *outbox) stored(statuses ...evtoutbox.Status) (count int) {
	counts, err := o.store.Outbox.Count(context.Background())
	require.NoError(o.t, err)
	require.False(o.t, counts.Estimated)
	for status, n := range counts.ByStatus {
		if len(statuses) == 0 || slices.Contains(statuses, status) {
			count += n
		}
	}
	return count
}

// checkDelivery fails if anything was lost, invented or out of order. It first waits
// until the store holds just the messages that must not arrive.
func (o *outbox) checkDelivery(held int) {
	defer func() { assert.NoError(o.t, o.ledger.Report().Err()) }()
	o.t.await("every message arrives", func() bool { return o.undelivered() <= 0 })
	o.t.await("the acks are stored", func() bool { return o.stored() <= held })
	assert.Equal(o.t, held, o.stored(), "messages that are still stored")
}

// logBytesDuring returns how much the database adds to its write-ahead log, which
// MongoDB calls its journal. MySQL has two, which are added up. No other outbox may share the server.
func (o *outbox) logBytesDuring(d time.Duration) float64 {
	ctx := context.Background()
	var position func() float64
	switch {
	case o.store.Postgres != nil:
		position = func() (bytes float64) {
			require.NoError(o.t, o.store.Postgres.QueryRow(ctx, "SELECT (pg_current_wal_insert_lsn() - '0/0')::float8").Scan(&bytes))
			return bytes
		}
	case o.store.MongoDB != nil:
		position = func() float64 {
			status, err := o.store.MongoDB.RunCommand(ctx, bson.M{"serverStatus": 1}).Raw()
			require.NoError(o.t, err)
			return float64(status.Lookup("wiredTiger", "log", "log bytes written").AsInt64())
		}
	case o.store.MySQL != nil:
		position = func() float64 {
			var redo, binary float64
			require.NoError(o.t, o.store.MySQL.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Innodb_redo_log_current_lsn'").Scan(new(any), &redo))
			require.NoError(o.t, o.store.MySQL.QueryRowContext(ctx, "SHOW BINARY LOGS").Scan(new(any), &binary, new(any))) // It has one so far.
			return redo + binary
		}
	default:
		// An open reader keeps SQLite from starting its log again, so the file only grows.
		o.t.await("the log is emptied", func() bool {
			var busy, pages, moved int
			return o.store.SQLite.QueryRowContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)").Scan(&busy, &pages, &moved) == nil && busy == 0
		})
		reader, err := o.store.SQLite.QueryContext(ctx, "SELECT id FROM outbox")
		require.NoError(o.t, err)
		defer reader.Close()
		require.True(o.t, reader.Next(), reader.Err())
		position = func() float64 {
			file, err := os.Stat(strings.TrimPrefix(o.url, "sqlite:") + "-wal")
			require.NoError(o.t, err)
			return float64(file.Size())
		}
	}
	before := position()
	time.Sleep(d)
	return position() - before
}
