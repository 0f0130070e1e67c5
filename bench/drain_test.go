package bench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/bench/internal/figures"
)

// BenchmarkDrain empties a backlog into JetStream. The slower contenders get a
// smaller one, which can only help them.
func BenchmarkDrain(b *testing.B) {
	onPostgres(b, func(b *testing.B, s site) {
		size := backlogOf(100_000)
		compare(b, s, targetRounds, s.drain(textbookLoop, size), s.drain(ourRelay, size),
			s.drain(riverPeer, backlogOf(50_000)), s.drain(guePeer, backlogOf(5000)), s.drain(brokerAlone, size))
	})
	onMongoDB(b, func(b *testing.B, s site) {
		size := backlogOf(40_000)
		compare(b, s, targetRounds, s.drain(textbookLoop, size), s.drain(ourRelay, size))
	})
	onMySQL(b, func(b *testing.B, s site) {
		size := backlogOf(100_000)
		compare(b, s, targetRounds, s.drain(textbookLoop, size), s.drain(ourRelay, size), s.drain(watermillPeer, backlogOf(20_000)))
	})
	onSQLite(b, func(b *testing.B, s site) {
		compare(b, s, otherRounds, s.drain(ourRelay, backlogOf(30_000)))
	})
}

// BenchmarkBacklog drains ten times the usual backlog, to its end.
func BenchmarkBacklog(b *testing.B) {
	run := func(b *testing.B, s site) {
		compare(b, s, targetRounds,
			s.drain(ourRelay.named("100,000"), backlogOf(100_000)), s.drain(ourRelay.named("a million"), backlogOf(1_000_000)))
	}
	onPostgres(b, run)
	onMySQL(b, run)
}

// BenchmarkHotKey drains one key, whose every message waits for the last one's ack.
func BenchmarkHotKey(b *testing.B) {
	onBothServers(b, func(b *testing.B, s site) {
		size := backlogOf(5000)
		size.keys = 1
		compare(b, s, otherRounds, s.drain(brokerInOrder, size), s.drain(ourRelay, size))
	})
}

// BenchmarkRelays drains one outbox with several relays, all in this process.
func BenchmarkRelays(b *testing.B) {
	onBothServers(b, func(b *testing.B, s site) {
		var contenders []contender
		for i, name := range []string{"one relay", "two relays", "four relays"} {
			contenders = append(contenders, s.drain(entrant{name, func(t testing.TB, s site) queue {
				o := s.db.outbox(t, s, 0)
				o.extraRelays = 1<<i - 1
				return o
			}}, s.shortBacklog()))
		}
		compare(b, s, targetRounds, contenders...)
	})
}

// BenchmarkRetention drains an outbox that keeps what it has published.
func BenchmarkRetention(b *testing.B) {
	onBothServers(b, func(b *testing.B, s site) {
		retaining := entrant{"retained", func(t testing.TB, s site) queue { return s.db.outbox(t, s, time.Hour) }}
		compare(b, s, otherRounds, s.drain(ourRelay.named("deleted"), s.shortBacklog()), s.drain(retaining, s.shortBacklog()))
	})
}

// BenchmarkLargePayload drains messages of 64 KiB.
func BenchmarkLargePayload(b *testing.B) {
	onBothServers(b, func(b *testing.B, s site) {
		size := backlogOf(2000)
		size.payloadBytes = 64 << 10
		compare(b, s, otherRounds, s.drain(textbookLoop, size), s.drain(ourRelay, size))
	})
}

// BenchmarkDistantDrain drains with the database and the broker a network away.
func BenchmarkDistantDrain(b *testing.B) {
	onBothServers(b, func(b *testing.B, s site) {
		atEachDistance(b, s, func(b *testing.B, s site) {
			contenders := []contender{s.drain(textbookLoop, s.shortBacklog()), s.drain(ourRelay, s.shortBacklog())}
			if s.isPostgres() {
				contenders = append(contenders, s.drain(riverPeer, backlogOf(20_000)))
			}
			compare(b, s, otherRounds, contenders...)
		})
	})
}

func atEachDistance(b *testing.B, s site, run func(b *testing.B, s site)) {
	for _, s.roundTrip = range []time.Duration{time.Millisecond, 5 * time.Millisecond} {
		b.Run(fmt.Sprint(s.roundTrip), func(b *testing.B) { run(b, s) })
	}
}

func (s site) drain(e entrant, size backlog) contender {
	return contender{e.name, func(t testing.TB) figures.Sample {
		q := e.open(t, s)
		q.fill(t, size)
		return s.empty(t, q, size.messages)
	}}
}

// empty times a queue from its start until it has finished all its messages.
func (s site) empty(t testing.TB, q queue, messages int) figures.Sample {
	t.Helper()
	to := s.newStream(t)
	sample := s.timeUntil(t, messages, func(ctx context.Context, w watcher) error { return q.deliver(ctx, to, w) })
	require.Equal(t, messages, to.stored(t), "messages in the stream")
	return sample
}

// timeUntil runs a delivery until it has finished so many messages.
func (s site) timeUntil(t testing.TB, messages int, deliver func(context.Context, watcher) error) figures.Sample {
	t.Helper()
	var (
		finished atomic.Int64
		done     = make(chan struct{})
		reached  = sync.OnceFunc(func() { close(done) })
		running  background
	)
	defer running.stop(t)
	return s.metered(t, func() int {
		running.start(t, func(ctx context.Context) error {
			return deliver(ctx, watcher{finished: func(n int) {
				if finished.Add(int64(n)) >= int64(messages) {
					reached()
				}
			}})
		})
		select {
		case <-done:
		case <-running.ctx.Done():
			require.FailNow(t, "delivery ended early", "after %d of %d messages: %v", finished.Load(), messages, context.Cause(running.ctx))
		}
		return messages
	})
}

// background is work that runs until it is stopped. Its context ends if it fails.
type background struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	err     error
}

func (bg *background) start(t testing.TB, work func(context.Context) error) {
	bg.ctx, bg.cancel = context.WithCancelCause(t.Context())
	bg.running.Go(func() {
		if err := work(bg.ctx); err != nil && bg.ctx.Err() == nil {
			bg.err = err
			bg.cancel(err)
		}
	})
}

func (bg *background) stop(t testing.TB) {
	if bg.cancel != nil {
		bg.cancel(errors.New("stopped"))
	}
	bg.running.Wait()
	assert.NoError(t, bg.err)
}
