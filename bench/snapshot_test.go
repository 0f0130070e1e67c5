package bench

import (
	"context"
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/bench/internal/figures"
	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// messagesPerCommit makes 800 messages a second of a trickle.
	messagesPerCommit = 4
	fewKeys           = 4
)

// BenchmarkEndurance delivers 800 messages a second for 30 minutes, while another session's
// snapshot keeps the server from removing dead rows. Its four cases take two hours, so it runs
// only if it is named. A run at a smaller scale that does not name it gets two short periods.
func BenchmarkEndurance(b *testing.B) {
	minutes := 30
	if !strings.Contains(flag.Lookup("test.bench").Value.String(), "Endurance") {
		if minutes = 2; scale >= 1 {
			b.Skip("it takes two hours; run it with BENCH=Endurance")
		}
	}
	underSnapshot(b, time.Duration(minutes)*time.Minute, func(t testing.TB, r *snapshotRun) {
		var load background
		load.start(t, func(ctx context.Context) error {
			return trickle(time.Duration(minutes)*time.Minute)(ctx, 1, r.commitSome)
		})
		defer load.stop(t)
		for minute := 1; minute <= minutes; minute++ {
			sample := r.period(t, func() {
				select {
				case <-time.After(scaledTime(time.Minute)):
				case <-r.relay.ctx.Done():
					require.NoError(t, context.Cause(r.relay.ctx))
				}
			})
			progress("%s, minute %d of %d: %s, %d waiting", t.Name(), minute, minutes, sample, r.watch.waiting())
			switch minute {
			case 1:
				r.note("first minute", sample)
			case minutes:
				r.note("last minute", sample)
			}
		}
		load.running.Wait()
	})
}

// BenchmarkSnapshot is a quick way to the state in which BenchmarkEndurance ends. It passes 150,000
// messages flat out under the snapshot, and times 800 a second before and after. A scale of 10 passes
// as many as 30 minutes do.
func BenchmarkSnapshot(b *testing.B) {
	underSnapshot(b, 0, func(t testing.TB, r *snapshotRun) {
		steady := func() {
			require.NoError(t, trickle(3*time.Second)(r.relay.ctx, 1/max(scale, 1), r.commitSome))
			r.watch.awaitAtMost(r.relay.ctx, t, 0)
		}
		r.note("before", r.period(t, steady))
		r.note("flat out", r.period(t, func() {
			const perCommit = 250
			for left := scaled(150_000); left > 0; left -= perCommit {
				require.NoError(t, r.commit(min(left, perCommit)))
				r.watch.awaitAtMost(r.relay.ctx, t, 8*perCommit)
			}
			r.watch.awaitAtMost(r.relay.ctx, t, 0)
		}))
		r.note("after", r.period(t, steady))
	})
}

// snapshotRun is one outbox and its relay under a snapshot. Its periods are the outcome's contenders.
type snapshotRun struct {
	site

	outbox  *outbox
	relay   background
	source  messageSource
	watch   stopwatch
	outcome figures.Comparison
}

// underSnapshot runs work, which takes about so long, once for each server and number of keys.
func underSnapshot(b *testing.B, length time.Duration, work func(t testing.TB, r *snapshotRun)) {
	onSQLServers(b, func(b *testing.B, s site) {
		s.connections = 2 * poolSize
		withKeys := func(name string, keys uint64) {
			b.Run(name, func(b *testing.B) {
				r := &snapshotRun{
					site: s, source: messageSource{keys: keys}, watch: stopwatch{committed: map[uint64]time.Time{}},
					outcome: newComparison(b, []string{s.db.version(), s.broker.version}),
				}
				takeTurn(b, length+turnLimit, contender{name, func(t testing.TB) figures.Sample {
					r.run(b, t, work)
					return nil
				}})
			})
		}
		withKeys("many-keys", manyKeys)
		withKeys("few-keys", fewKeys)
	})
}

func (r *snapshotRun) run(b *testing.B, t testing.TB, work func(t testing.TB, r *snapshotRun)) {
	r.outbox = r.db.outbox(t, r.site, 0)
	to := r.newStream(t)
	r.outbox.holdSnapshot(t)
	r.relay.start(t, func(ctx context.Context) error { return r.outbox.deliver(ctx, to, watcher{acked: r.watch.stop}) })
	defer r.relay.stop(t)
	require.NoError(t, trickle(5*time.Second)(r.relay.ctx, warmUp, r.commitSome))
	r.watch.collect(r.relay.ctx, t)

	work(t, r)
	record(b, r.outcome) // First, so that a relay that has fallen behind still leaves its figures.
	r.watch.collect(r.relay.ctx, t)
	require.Equal(t, int(r.source.made.Load()), to.stored(t), "messages in the stream")
}

func (r *snapshotRun) commitSome() error { return r.commit(messagesPerCommit) }

func (r *snapshotRun) commit(count int) error {
	msgs := make([]evtoutbox.Message, count)
	for i := range msgs {
		msgs[i] = r.source.next()
	}
	return r.outbox.enqueue(r.relay.ctx, func() {
		for _, msg := range msgs {
			r.watch.start(msg.Payload)
		}
	}, msgs...)
}

// period measures the messages that reach the broker while work runs.
func (r *snapshotRun) period(t testing.TB, work func()) figures.Sample {
	before, began := r.totals(t), time.Now()
	work()
	times := r.watch.take()
	sample := figures.Sample{figures.Rate: float64(len(times)) / time.Since(began).Seconds()}
	if len(times) == 0 {
		return sample
	}
	for metric, total := range r.totals(t) {
		sample[metric] = (total - before[metric]) / float64(len(times))
	}
	sample[figures.P50], sample[figures.P99] = times[len(times)/2], times[len(times)*99/100]
	return sample
}

func (r *snapshotRun) note(name string, sample figures.Sample) {
	r.outcome.Contenders = append(r.outcome.Contenders, figures.Series{Name: name, Rounds: []figures.Sample{sample}})
}
