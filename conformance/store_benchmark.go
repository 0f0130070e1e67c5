package conformance

import (
	"fmt"
	"testing"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	benchmarkPayload = 256
	benchmarkBacklog = 10_000
	benchmarkBatch   = 500
)

// RunStoreBenchmark measures a store through the harness that checks it, so that
// the figures of different stores can be set side by side. Payloads are 256
// bytes, and one goroutine makes the calls.
//
//   - enqueue: a transaction of one message, or of a hundred.
//   - drain: a Claim of up to 500, its Ack and its Close, on a standing backlog
//     of 10,000 with no keys, a thousand keys or one key.
//   - idle: a Claim and a RecoverStuck that find nothing, in an empty store and
//     with 10,000 messages behind a retrying one. The two should be alike.
func RunStoreBenchmark(b *testing.B, harness StoreHarness) {
	b.Helper()
	if harness.New == nil {
		b.Fatal(noStoreMaker)
	}
	run := func(name string, measure func(*testing.B, *scenario)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			result := play(b, harness, StoreOptions{}, func(s *scenario) {
				s.ctx = b.Context() // -benchtime may ask for longer than a case gets.
				measure(b, s)
			})
			if result.violation != nil {
				b.Fatalf("expected: %s\nseen:     %s", result.violation.expected, result.violation.seen)
			}
		})
	}
	run("enqueue/1", func(b *testing.B, s *scenario) { measureEnqueue(b, s, 1) })
	run("enqueue/100", func(b *testing.B, s *scenario) { measureEnqueue(b, s, 100) })
	run("drain/no_keys", func(b *testing.B, s *scenario) { measureDrain(b, s, 0) })
	run("drain/1000_keys", func(b *testing.B, s *scenario) { measureDrain(b, s, 1000) })
	run("drain/one_key", func(b *testing.B, s *scenario) { measureDrain(b, s, 1) })
	run("idle/empty", measureIdle)
	run("idle/blocked_backlog", func(b *testing.B, s *scenario) {
		ids := s.commit(note("m").key("k").bytes(benchmarkPayload).times(benchmarkBacklog)...)
		s.claimOne(ids[0], forever).fail(retryLater)
		s.wantNothingReady(claimRequest{Limit: benchmarkBatch})
		measureIdle(b, s)
	})
}

// feed commits messages that go round its keys.
type feed struct {
	*scenario

	keys, written int
}

func (f *feed) write(n int) {
	msgs := make([]evtoutbox.Message, n)
	payload := make([]byte, benchmarkPayload)
	for i := range msgs {
		msgs[i] = evtoutbox.Message{Topic: usualTopic, Payload: payload}
		if f.written++; f.keys > 0 {
			msgs[i].Key = fmt.Sprint("key-", f.written%f.keys)
		}
	}
	tx := f.begin("tx")
	f.wantNoError("Enqueue", errorOf(tx.Enqueue(f.ctx, msgs...)))
	tx.commit() // Its step repeats the last, so the step log does not grow.
}

func measureEnqueue(b *testing.B, s *scenario, perTx int) {
	source := feed{scenario: s, keys: 1000}
	for b.Loop() {
		source.write(perTx)
	}
	reportRate(b, source.written)
}

func measureDrain(b *testing.B, s *scenario, keys int) {
	source, drained := feed{scenario: s, keys: keys}, 0
	source.write(benchmarkBacklog)
	for b.Loop() {
		batch, err := s.Store.Claim(s.ctx, claimRequest{Limit: benchmarkBatch})
		s.wantNoError("Claim", err)
		msgs := batch.Messages()
		if len(msgs) == 0 {
			s.failExpecting("a claim on a backlog takes something", "nothing")
		}
		s.wantNoError("Ack", batch.Ack(s.ctx, msgs...))
		s.wantNoError("Close", batch.Close(s.ctx))
		drained += len(msgs)

		b.StopTimer()
		source.write(len(msgs))
		b.StartTimer()
	}
	reportRate(b, drained)
}

func measureIdle(b *testing.B, s *scenario) {
	for b.Loop() {
		batch, err := s.Store.Claim(s.ctx, claimRequest{Limit: benchmarkBatch})
		s.wantNoError("Claim", err)
		s.wantOrder("the claim takes", claimedIDs(batch.Messages()))
		s.wantNoError("RecoverStuck", errorOf(s.Store.RecoverStuck(s.ctx)))
	}
}

func reportRate(b *testing.B, messages int) {
	b.ReportMetric(float64(messages)/b.Elapsed().Seconds(), "msgs/s")
}
