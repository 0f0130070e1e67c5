package sqlite_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	modernc "modernc.org/sqlite"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

var errDisk = errors.New("disk I/O error")

// failingDisk makes connections on which a commit happens and reports an error, as when
// the directory cannot be flushed after the journal has gone. Writes then fail until it
// is mended.
type failingDisk struct {
	driver.Connector

	armed, broken bool
}

type failingConn struct {
	driver.Conn

	disk *failingDisk
}

func (d *failingDisk) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := d.Connector.Connect(ctx)
	return failingConn{conn, d}, err
}

func (c failingConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if c.disk.broken && query == "BEGIN IMMEDIATE" {
		return nil, errDisk
	}
	result, err := c.Conn.(driver.ExecerContext).ExecContext(ctx, query, args)
	if c.disk.armed && query == "COMMIT" {
		c.disk.armed, c.disk.broken, err = false, true, errDisk
	}
	return result, err
}

func TestCountedAClaimWhoseCommitFailedIsGivenBack(t *testing.T) {
	t.Parallel()
	for _, recoverFirst := range []bool{false, true} {
		connector, err := modernc.NewConnector(newPath(t) + "?_pragma=busy_timeout(10000)")
		require.NoError(t, err)
		disk := &failingDisk{Connector: connector}
		db := sql.OpenDB(disk)
		t.Cleanup(func() { _ = db.Close() })
		store := migrated(t, db, sqlite.Config{})
		fill(t, db, 3, "t", "'k'")

		disk.armed = true
		for _, req := range []evtoutbox.ClaimRequest{{Limit: 10, Lease: time.Hour}, {Limit: 10}, {Limit: 1, Suspect: true}} {
			_, err = store.Claim(t.Context(), req)
			require.ErrorIs(t, err, errDisk)
		}
		require.Equal(t, 3, scalar[int](t, db, "SELECT sum(started) FROM outbox"), "the first was committed")
		execute(t, db, "UPDATE outbox_claims SET lease_until = 0")

		if disk.broken = false; recoverFirst {
			freed, err := store.RecoverStuck(t.Context())
			require.NoError(t, err)
			assert.Zero(t, freed)
		}
		require.Len(t, claim(t, store, evtoutbox.ClaimRequest{Limit: 10}).Messages(), 3)
		assert.Equal(t, 3, scalar[int](t, db, "SELECT sum(started) FROM outbox"))
		assert.Equal(t, 1, scalar[int](t, db, "SELECT count(*) FROM outbox_claims"))
	}
}
