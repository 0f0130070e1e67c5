//go:build unix

package chaos

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/e2e/internal/clients"
	"github.com/evtoutbox/outbox/internal/sleep"
)

// keepSnapshots holds one snapshot after another until the run ends, on a pool of its own.
func (r *run) keepSnapshots() {
	store, err := clients.Open(r.database.url)
	require.NoError(r.t, err)
	reader, ok := booksOf(store).(interface {
		holdSnapshot(ctx context.Context) time.Duration
	})
	require.True(r.t, ok, "this store has no snapshots to hold")
	var (
		holding sync.WaitGroup
		total   time.Duration
	)
	holding.Go(func() {
		for ctx := r.t.Context(); sleep.For(ctx, 2*time.Second); {
			held := reader.holdSnapshot(ctx)
			r.journal.Println("a snapshot was held for", held)
			total += held
		}
	})
	r.t.Cleanup(func() {
		holding.Wait()
		store.Close()
		r.t.Logf("snapshots were held for %s", total)
		assert.Positive(r.t, total, "no snapshot was held")
	})
}

// holdSnapshot ends after a minute, or when the server dies, and returns how long it lasted.
func (b sqlBooks) holdSnapshot(ctx context.Context) (held time.Duration) {
	tx, err := b.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return 0
	}
	defer tx.Rollback()
	for held < time.Minute && tx.QueryRowContext(ctx, "SELECT count(*) FROM accounts").Scan(new(int)) == nil && sleep.For(ctx, time.Second) {
		held += time.Second
	}
	return held
}
