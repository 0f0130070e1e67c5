package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func TestConformance(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) { conformance.RunStoreConformance(t, harness(url)) })
}

func TestInboxConformance(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) { conformance.RunInboxConformance(t, inboxHarness(url)) })
}

// spares hands out the names of tables. It empties each after its test and hands it out again,
// since creating and dropping tables would be most of what the kits cost.
type spares struct {
	mu   sync.Mutex
	free map[string][]string
	made int
}

func (s *spares) take(tb testing.TB, db *sql.DB, kind string) (name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if free := s.free[kind]; len(free) > 0 {
		name, s.free[kind] = free[0], free[1:]
	} else {
		s.made++
		name = fmt.Sprint(kind, s.made)
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			return
		}
		store, err := mysql.New(db, mysql.Config{Table: name})
		require.NoError(tb, err)
		subscriptions, err := store.Subscriptions(context.Background())
		require.NoError(tb, err)
		for _, sub := range subscriptions {
			require.NoError(tb, store.Unsubscribe(context.Background(), sub.Name, true))
		}
		execute(tb, db, "DELETE FROM "+name, "DELETE FROM "+name+"_claims", "DELETE FROM "+name+"_relays", "DELETE FROM "+name+"_settings WHERE setting = 'paused'")
		s.mu.Lock()
		defer s.mu.Unlock()
		s.free[kind] = append(s.free[kind], name)
	})
	return name
}

// harness makes each store in a table of its own. Producers run at the pool's isolation level.
func harness(url string) conformance.StoreHarness {
	tables := &spares{free: map[string][]string{}}
	return conformance.StoreHarness{RequireHints: true, Retryable: lostAConflict, New: func(tb testing.TB, opts conformance.StoreOptions) conformance.StoreFixture {
		db := connect(tb, url)
		store := migrated(tb, db, mysql.Config{Table: tables.take(tb, db, "outbox"), Retention: opts.Retention, Enqueue: opts.Enqueue})
		return conformance.StoreFixture{Store: store, Begin: func(ctx context.Context) (conformance.Tx, error) {
			tx, err := db.BeginTx(ctx, nil)
			return conformance.Tx{
				Enqueue: func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
					return store.Enqueue(ctx, tx, msgs...)
				},
				Cancel: func(ctx context.Context, ids ...string) ([]evtoutbox.Cancellation, error) {
					return store.Cancel(ctx, tx, ids...)
				},
				Commit:   func(context.Context) error { return tx.Commit() },
				Rollback: func(context.Context) error { return tx.Rollback() },
			}, err
		}}
	}}
}

// sqlOutbox narrows Enqueue to the type of transaction that a handler gets.
type sqlOutbox struct{ *mysql.Store }

func (o sqlOutbox) Enqueue(ctx context.Context, tx *sql.Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	return o.Store.Enqueue(ctx, tx, msgs...)
}

// sqlInbox does the same for MarkSeen.
type sqlInbox struct{ *mysql.Inbox }

func (in sqlInbox) MarkSeen(ctx context.Context, tx *sql.Tx, id string) (bool, error) {
	return in.Inbox.MarkSeen(ctx, tx, id)
}

func inboxHarness(url string) conformance.InboxHarness[*sql.Tx] {
	tables := &spares{free: map[string][]string{}}
	return conformance.InboxHarness[*sql.Tx]{RequireHints: true, Retryable: lostAConflict, New: func(tb testing.TB, opts conformance.InboxOptions) conformance.InboxFixture[*sql.Tx] {
		db := connect(tb, url)
		return conformance.InboxFixture[*sql.Tx]{
			Outbox: sqlOutbox{migrated(tb, db, mysql.Config{Table: tables.take(tb, db, "outbox")})},
			NewInbox: func(name string) conformance.InboxStore[*sql.Tx] {
				return sqlInbox{migratedInbox(tb, db, mysql.InboxConfig{Table: tables.take(tb, db, name), Retention: opts.Retention})}
			},
			Transact: func(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
				return transact(ctx, db, func(tx *sql.Tx) error { return work(ctx, tx) })
			},
		}
	}}
}

func BenchmarkStore(b *testing.B) {
	conformance.RunStoreBenchmark(b, harness(mysqltest.MySQL.Private(b)))
}
