package sqlite_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func repairAbandoned(t *testing.T, store *sqlite.Store, action evtoutbox.Action, id string) {
	t.Helper()
	changed, err := store.Repair(t.Context(), action, evtoutbox.Record{Message: evtoutbox.Message{ID: id}, Status: evtoutbox.StatusAbandoned})
	require.NoError(t, err)
	require.Equal(t, []string{id}, changed)
}

func TestRepairedByAnotherProcessBehindABookmark(t *testing.T) {
	t.Parallel()
	for action, want := range map[evtoutbox.Action][]string{evtoutbox.ActionDiscard: {"next"}, evtoutbox.ActionRetry: {"head", "next"}} {
		m := newMetered(t)
		m.backlog(1200, "'a.dead'", "NULL")
		m.add("head", "live", "k")
		m.add("next", "live", "k")
		m.backlog(300, "'a.dead'", "NULL")
		m.add("healthy", "live", "")
		m.fail(evtoutbox.ClaimRequest{Limit: 1, IDs: []string{"head"}}, evtoutbox.Failure{Abandon: evtoutbox.ReasonPermanent})
		require.Equal(t, []string{"healthy"}, m.deliver(skipDead))

		repairAbandoned(t, migrated(t, m.db, sqlite.Config{}), action, "head")
		require.Equal(t, want, m.deliver(skipDead))
	}
}

func TestPromptAfterARepairOrAResumeByAnotherProcess(t *testing.T) {
	t.Parallel()
	store, db, path := newOutbox(t)
	other := migrated(t, open(t, path), sqlite.Config{})
	require.NoError(t, commit(t.Context(), db, store, evtoutbox.Message{ID: "a", Topic: "t"}))
	execute(t, db, "UPDATE outbox SET state = 'abandoned'")
	require.NoError(t, other.SetPaused(t.Context(), "t", true))

	var wakes atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- store.Listen(ctx, func() { wakes.Add(1) }) }()
	defer func() { stop(); <-ended }()
	awaitWakes := func(count int64) {
		require.Eventually(t, func() bool { return wakes.Load() == count }, patience, time.Millisecond)
	}
	awaitWakes(1)
	repairAbandoned(t, other, evtoutbox.ActionRetry, "a")
	awaitWakes(2)
	require.NoError(t, other.SetPaused(t.Context(), "t", false))
	awaitWakes(3)
}

func TestRepairedAndResumedInFormat1(t *testing.T) {
	t.Parallel()
	store, db := openFormat1(t)
	require.NoError(t, commit(t.Context(), db, store, evtoutbox.Message{ID: "a", Topic: "t"}))
	execute(t, db, "UPDATE outbox SET state = 'abandoned'")
	repairAbandoned(t, store, evtoutbox.ActionRetry, "a")
	require.NoError(t, store.SetPaused(t.Context(), "t", true))
	require.NoError(t, store.SetPaused(t.Context(), "t", false))
}
