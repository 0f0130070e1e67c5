//go:build unix

package failures

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// In a synctest bubble the writer, the relay and their drivers read a clock that the
// test sets, while the database keeps the true time.
func TestLeasedAndRetainedOnTheDatabasesClock(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, func(t *testing.T, db database, address string) {
		truth := time.NewTicker(tick)
		defer truth.Stop()
		if db.name == onSQLite.name { // It runs in the process, and so has the same clock.
			timesLastAsConfigured(t, db, address, truth.C)
			return
		}
		for name, offset := range map[string]time.Duration{"ahead": 10 * time.Minute, "behind": -10 * time.Minute} {
			t.Run(name, func(t *testing.T) {
				wrong := time.Now().Add(offset).Round(0)
				synctest.Test(t, func(t *testing.T) {
					time.Sleep(time.Until(wrong))
					timesLastAsConfigured(t, db, address, truth.C)
				})
			})
		}
	})
}

func timesLastAsConfigured(t *testing.T, db database, address string, truth <-chan time.Time) {
	t.Helper()
	const span = time.Second
	ctx := t.Context()
	writer := db.open(t, address, settings{zone: "Pacific/Kiritimati"})
	box := db.open(t, address, settings{zone: "America/St_Johns", retention: span})
	// The first tick may have waited in the channel.
	now := func() time.Time { <-truth; return <-truth }
	lasts := func(what string, begin func(), isOver func() bool) {
		began := now()
		for begin(); !isOver(); {
			require.Less(t, now().Sub(began), patience, what)
		}
		assert.GreaterOrEqual(t, now().Sub(began), span, what)
	}

	writer.commit(message("a", "k"))
	lasts("the lease", func() { box.claim("a", span) }, func() bool {
		freed, err := box.store.RecoverStuck(ctx)
		require.NoError(t, err)
		return freed > 0
	})

	relay := newRelay(t, box.store, evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		if msg.Attempts.Failed == 0 {
			return errors.New("refused")
		}
		return nil
	}), evtoutbox.Config{Backoff: func(int) (time.Duration, bool) { return span, true }})
	deliver := func(id string) evtoutbox.Status {
		deliveries, err := relay.Deliver(ctx, id)
		require.NoError(t, err)
		return deliveries[0].Status
	}
	lasts("the backoff",
		func() { require.Equal(t, evtoutbox.StatusRetrying, deliver("a")) },
		func() bool { return deliver("a") == evtoutbox.StatusPublished })

	writer.commit(message("b", "k"))
	lasts("the retention", func() {
		batch := box.claim("b", time.Hour)
		require.NoError(t, batch.Ack(ctx, batch.Messages()...))
	}, func() bool {
		_, err := box.store.Purge(ctx, 10)
		require.NoError(t, err)
		return box.size() == 0
	})
}
