package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/bench/internal/figures"
	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	commitsPerSecond = 200
	steadyWriters    = 16
)

// BenchmarkLatency times each message from the start of its commit to the broker's ack.
func BenchmarkLatency(b *testing.B) {
	load := trickle(3 * time.Second)
	onPostgres(b, func(b *testing.B, s site) {
		compare(b, s, targetRounds, s.live(riverPeer, load), s.live(ourRelay, load))
	})
	onMongoDB(b, func(b *testing.B, s site) {
		compare(b, s, targetRounds, s.besidePostgres(b).live(riverPeer.named("River on PostgreSQL"), load), s.live(ourRelay, load))
	})
	onMySQL(b, func(b *testing.B, s site) {
		compare(b, s, targetRounds, s.besidePostgres(b).live(ourRelay.named("evtoutbox on PostgreSQL"), load), s.live(ourRelay, load))
	})
	onSQLite(b, func(b *testing.B, s site) { compare(b, s, otherRounds, s.live(ourRelay, load)) })
}

// BenchmarkDistantLatency is that with the database and the broker a network away.
func BenchmarkDistantLatency(b *testing.B) {
	onPostgres(b, func(b *testing.B, s site) {
		atEachDistance(b, s, func(b *testing.B, s site) {
			load := trickle(2 * time.Second)
			compare(b, s, otherRounds, s.live(riverPeer, load), s.live(ourRelay, load))
		})
	})
}

// BenchmarkSteady delivers while producers commit as fast as they can.
func BenchmarkSteady(b *testing.B) {
	onBothServers(b, func(b *testing.B, s site) {
		s.connections = steadyWriters + poolSize
		load := flatOut(steadyWriters, 1500*time.Millisecond)
		contenders := []contender{s.live(textbookLoop, load), s.live(ourRelay, load)}
		if s.isPostgres() {
			contenders = append(contenders, s.live(riverPeer, load), s.live(guePeer, load))
		}
		compare(b, s, targetRounds, contenders...)
	})
}

// BenchmarkStuck times other messages behind 100,000 that cannot go: on a key whose
// first message keeps failing, and on a topic that no stream takes.
func BenchmarkStuck(b *testing.B) {
	onBothServers(b, func(b *testing.B, s site) {
		blockedKey, deadTopic := backlogOf(100_000), backlogOf(100_000)
		blockedKey.keyPrefix, blockedKey.keys = "blocked-", 1
		deadTopic.keyPrefix, deadTopic.topic = "dead-", topic+".dead"

		// Each outbox lasts through all rounds, as a stuck one does. So only the first
		// round shows how long a relay takes to get past a backlog that it has not met.
		behind := func(name string, stuck backlog) contender {
			var o *outbox
			return contender{name, func(t testing.TB) figures.Sample {
				unmet := o == nil
				if unmet {
					o = s.db.outbox(b, s, 0)
					o.refusedKey = blockedKey.key(0)
					o.fill(t, stuck)
				}
				warmUpPart := warmUp
				if stuck == deadTopic {
					// Each turn's relay is new, so it fails a whole batch before it knows of the
					// outage, and meets that batch again a few seconds later.
					warmUpPart = 1
				}
				sample := s.underLoad(t, o, trickle(3*time.Second), warmUpPart)
				require.GreaterOrEqual(t, o.count(t), stuck.messages, "messages that are still stuck")
				if !unmet {
					delete(sample, figures.First)
				}
				return sample
			}}
		}
		compare(b, s, targetRounds, behind("clean outbox", backlog{keys: 1}), behind("blocked key", blockedKey), behind("dead topic", deadTopic))
	})
}

// load calls commit, concurrently, for some part of its time.
type load func(ctx context.Context, part float64, commit func() error) error

// trickle commits at random moments, the same in every turn, whether or not the last
// commit is done. An even beat could fall into step with a contender's polling.
func trickle(span time.Duration) load {
	return func(ctx context.Context, part float64, commit func() error) error {
		var commits errgroup.Group
		gaps, began := rand.New(rand.NewPCG(1, 2)), time.Now()
		for at := time.Duration(0); at.Seconds() < part*scaledTime(span).Seconds() && ctx.Err() == nil; {
			time.Sleep(time.Until(began.Add(at)))
			commits.Go(commit)
			at += time.Duration(gaps.ExpFloat64() * float64(time.Second) / commitsPerSecond)
		}
		return commits.Wait()
	}
}

func flatOut(writers int, span time.Duration) load {
	return func(_ context.Context, part float64, commit func() error) error {
		var running errgroup.Group
		end := time.Now().Add(time.Duration(part * float64(scaledTime(span))))
		for range writers {
			running.Go(func() error {
				for {
					if err := commit(); err != nil || time.Now().After(end) {
						return err
					}
				}
			})
		}
		return running.Wait()
	}
}

// warmUp is the part of a load that runs first, unmeasured, to prepare statements.
const warmUp = 0.1

func (s site) live(e entrant, l load) contender {
	return contender{e.name, func(t testing.TB) figures.Sample {
		sample := s.underLoad(t, e.open(t, s), l, warmUp)
		delete(sample, figures.First)
		return sample
	}}
}

func (s site) underLoad(t testing.TB, q queue, l load, warmUpPart float64) figures.Sample {
	t.Helper()
	to, watch := s.newStream(t), &stopwatch{committed: map[uint64]time.Time{}}
	var relay background
	relay.start(t, func(ctx context.Context) error { return q.deliver(ctx, to, watcher{acked: watch.stop}) })
	defer relay.stop(t)
	var source messageSource
	commit := func() error {
		msg := source.next()
		return q.produce(relay.ctx, msg, func() { watch.start(msg.Payload) })
	}

	require.NoError(t, commit())
	first := watch.collect(relay.ctx, t)[0]
	require.NoError(t, l(relay.ctx, warmUpPart, commit))
	watch.collect(relay.ctx, t)
	var times []float64
	sample := s.metered(t, func() int {
		require.NoError(t, l(relay.ctx, 1, commit))
		times = watch.collect(relay.ctx, t)
		return len(times)
	})
	require.Equal(t, int(source.made.Load()), to.stored(t), "messages in the stream")
	sample[figures.First], sample[figures.P50], sample[figures.P99] = first, times[len(times)/2], times[len(times)*99/100]
	return sample
}

// messageSource numbers messages in the first bytes of their payloads.
type messageSource struct {
	made atomic.Uint64
	// keys is manyKeys if it is zero.
	keys uint64
}

var usualPayload = payload(payloadBytes)

func (m *messageSource) next() evtoutbox.Message {
	n, body := m.made.Add(1), slices.Clone(usualPayload)
	binary.BigEndian.PutUint64(body, n)
	return evtoutbox.Message{Topic: topic, Key: fmt.Sprint("order-", n%cmp.Or(m.keys, manyKeys)), Payload: body}
}

// stopwatch times messages by their numbers.
type stopwatch struct {
	mu           sync.Mutex
	committed    map[uint64]time.Time
	milliseconds []float64
}

func (w *stopwatch) start(payload []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.committed[binary.BigEndian.Uint64(payload)] = time.Now()
}

func (w *stopwatch) stop(payload []byte) {
	now, n := time.Now(), binary.BigEndian.Uint64(payload)
	w.mu.Lock()
	defer w.mu.Unlock()
	if began, running := w.committed[n]; running {
		delete(w.committed, n)
		w.milliseconds = append(w.milliseconds, now.Sub(began).Seconds()*1000)
	}
}

// waiting is the number of messages that are committed and have not reached the broker.
func (w *stopwatch) waiting() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.committed)
}

// take returns the times so far, sorted, and forgets them.
func (w *stopwatch) take() []float64 {
	w.mu.Lock()
	times := w.milliseconds
	w.milliseconds = nil
	w.mu.Unlock()
	slices.Sort(times)
	return times
}

// collect waits for all that was committed, and takes the times, sorted.
func (w *stopwatch) collect(ctx context.Context, t testing.TB) []float64 {
	t.Helper()
	w.awaitAtMost(ctx, t, 0)
	return w.take()
}

func (w *stopwatch) awaitAtMost(ctx context.Context, t testing.TB, waiting int) {
	t.Helper()
	for ; w.waiting() > waiting; time.Sleep(time.Millisecond) {
		require.NoError(t, context.Cause(ctx), "%d messages have not reached the broker", w.waiting())
	}
}
