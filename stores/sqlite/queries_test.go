package sqlite_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	modernc "modernc.org/sqlite"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// spy makes connections that show it each statement first, and fail with its error.
type spy struct {
	driver.Connector

	see func(query string) error
}

type spiedConn struct {
	driver.Conn

	see func(query string) error
}

func (s spy) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := s.Connector.Connect(ctx)
	return spiedConn{conn, s.see}, err
}

func (c spiedConn) Prepare(query string) (driver.Stmt, error) {
	if err := c.see(query); err != nil {
		return nil, err
	}
	return c.Conn.Prepare(query)
}

func spiedOn(t *testing.T, path string, see func(query string) error) *sqlite.Store {
	connector, err := modernc.NewConnector(path)
	require.NoError(t, err)
	db := sql.OpenDB(spy{connector, see})
	t.Cleanup(func() { _ = db.Close() })
	store, err := sqlite.New(db, sqlite.Config{})
	require.NoError(t, err)
	return store
}

func TestPromptListenerLooksMoreOftenWhileMessagesArrive(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, producer, path := newOutbox(t)
		var looks, wakes atomic.Int64
		store := spiedOn(t, path, func(query string) error {
			if strings.Contains(query, "sqlite_sequence") {
				looks.Add(1)
			}
			return nil
		})
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- store.Listen(ctx, func() { wakes.Add(1) }) }()
		defer func() { stop(); <-ended }()

		time.Sleep(time.Millisecond) // No insert falls on the instant of a look.
		for range 20 {
			fill(t, producer, 1, "t", "NULL")
			time.Sleep(5 * time.Millisecond)
		}
		assert.EqualValues(t, 21, wakes.Load(), "once at the start, and then for each")

		time.Sleep(time.Second)
		looks.Store(0)
		time.Sleep(time.Second)
		assert.EqualValues(t, 40, looks.Load())
	})
}

// A query that fails has no rows, which the store must not remember as a fact.
func TestCompleteWhicheverQueryOfAClaimFails(t *testing.T) {
	t.Parallel()
	store, db, path := newOutbox(t)
	other := metered{store, t, db}
	other.add("bookmarked", "live.b", "")
	held := claim(t, other, evtoutbox.ClaimRequest{Limit: 1, IDs: []string{"bookmarked"}})
	other.backlog(150, "'a.dead'", "NULL")
	other.add("shelved", "live.a", "")
	shelve := func() { execute(t, db, "UPDATE outbox SET state = 'shelved', priority = 1 WHERE id = 'shelved'") }
	shelve()

	untilFailure := 0
	spied := spiedOn(t, path, func(query string) error {
		if strings.Contains(query, "SELECT") {
			if untilFailure--; untilFailure == 0 {
				return errDisk
			}
		}
		return nil
	})
	live := evtoutbox.ClaimRequest{Limit: 10, Only: &evtoutbox.TopicPattern{Pattern: "live.*"}}
	require.NoError(t, claim(t, spied, live).Close(t.Context()))
	require.NoError(t, held.Close(t.Context()))
	_, err := spied.RecoverStuck(t.Context())
	require.NoError(t, err)

	for failing := 1; ; failing++ {
		shelve()
		untilFailure = failing
		batch, err := spied.Claim(t.Context(), live)
		if err == nil {
			require.Greater(t, failing, 5)
			require.Positive(t, untilFailure, "a failure went unreported")
			require.Equal(t, []string{"shelved", "bookmarked"}, idsIn(batch))
			return
		}
		require.ErrorIs(t, err, errDisk)
		batch = claim(t, spied, live)
		require.Equal(t, []string{"shelved", "bookmarked"}, idsIn(batch), "after query %d failed", failing)
		require.NoError(t, batch.Close(t.Context()))
	}
}
