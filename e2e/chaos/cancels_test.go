//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// What became of a cancel, if not one of the store's outcomes.
const (
	cancelRolledBack evtoutbox.CancelOutcome = "rolled back"
	cancelFailed     evtoutbox.CancelOutcome = "failed" // It may have committed all the same.
)

// TestCancels has each message cancelled at about its due time, in a transaction that stays
// open past it, beside three relays that are being killed.
func TestCancels(t *testing.T) {
	const storesAtOnce = 2 // With more, too few cancels are in time.
	onEachServer(t, storesAtOnce, func(t *testing.T, start func(*testing.T) *run) {
		r, to := start(t), startSink(t)
		file := r.configFile(fmt.Sprintf("transport: %q\npoll: 20ms\n", to.url))
		stopKilling := r.keepKilling(time.Second, file, file, file)
		outcomes, gap := map[string]evtoutbox.CancelOutcome{}, 8*time.Millisecond
		if r.store.MongoDB != nil { // Its cancels cost more, and would all be late.
			gap *= 2
		}
		// Rounds keep the cancels from falling behind their times for good on a busy machine.
		for round := 0; len(outcomes) < scaled(10_000, 400); round++ {
			msgs := make([]evtoutbox.Message, 200)
			for i := range msgs {
				msgs[i] = evtoutbox.Message{ID: fmt.Sprint(round, "-", i), Topic: "reminders", DeliverAfter: time.Now().Add(300*time.Millisecond + time.Duration(i)*gap)}
			}
			_, err := r.store.Enqueue(t.Context(), msgs)
			require.NoError(t, err)
			for i, outcome := range r.cancelAsTheyComeDue(msgs, uint64(round)) {
				outcomes[msgs[i].ID] = outcome
			}
		}
		kills := stopKilling()
		require.NoError(t, r.awaitEmpty())

		sent, counts := map[string]bool{}, map[evtoutbox.CancelOutcome]int{}
		to.readAll(func(a arrival) { sent[a.id] = true })
		for id, outcome := range outcomes {
			if counts[outcome]++; outcome != cancelFailed {
				assert.Equal(t, outcome != evtoutbox.Cancelled, sent[id], "whether %s was sent, whose cancel was %q", id, outcome)
			}
		}
		t.Logf("%d cancels and %d kills: %v", len(outcomes), kills, counts)
		if *scaleFlag > 0 { // A busy machine may be late for them all.
			assert.Greater(t, min(counts[evtoutbox.Cancelled], counts[evtoutbox.CancelTooLate]+counts[evtoutbox.CancelNotFound]), len(outcomes)/10, "there was no race")
		}
	})
}

func (r *run) cancelAsTheyComeDue(msgs []evtoutbox.Message, round uint64) []evtoutbox.CancelOutcome {
	outcomes := slices.Repeat([]evtoutbox.CancelOutcome{cancelFailed}, len(msgs))
	var (
		cancellers sync.WaitGroup
		next       atomic.Int64
	)
	for range 8 {
		cancellers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(msgs)); i = next.Add(1) - 1 {
				random := rand.New(rand.NewPCG(r.seed+round, uint64(i)))
				time.Sleep(time.Until(msgs[i].DeliverAfter) + time.Duration(random.IntN(40)-25)*time.Millisecond)
				hold, changesMind := time.Duration(random.IntN(40))*time.Millisecond, random.IntN(10) == 0
				if r.store.SQLite != nil {
					hold /= 10 // Its writers take turns.
				}
				ctx, done := context.WithTimeout(r.t.Context(), 10*time.Second)
				outcome, err := r.store.Cancel(ctx, msgs[i].ID, func() error {
					if time.Sleep(hold); changesMind {
						return errChangedMind
					}
					return nil
				})
				if done(); err == nil {
					outcomes[i] = outcome
				} else if errors.Is(err, errChangedMind) {
					outcomes[i] = cancelRolledBack
				}
			}
		})
	}
	cancellers.Wait()
	return outcomes
}
