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

	"github.com/evtoutbox/outbox/stores/sqlite"
)

// lookCounter makes connections that count a listener's queries.
type lookCounter struct {
	driver.Connector

	looks atomic.Int64
}

type countingConn struct {
	driver.Conn

	looks *atomic.Int64
}

func (c *lookCounter) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	return countingConn{conn, &c.looks}, err
}

func (c countingConn) Prepare(query string) (driver.Stmt, error) {
	if strings.Contains(query, "sqlite_sequence") {
		c.looks.Add(1)
	}
	return c.Conn.Prepare(query)
}

func TestPromptListenerLooksMoreOftenWhileMessagesArrive(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, producer, path := newOutbox(t)
		connector, err := modernc.NewConnector(path)
		require.NoError(t, err)
		counter := &lookCounter{Connector: connector}
		db := sql.OpenDB(counter)
		t.Cleanup(func() { _ = db.Close() })
		store, err := sqlite.New(db, sqlite.Config{})
		require.NoError(t, err)

		var wakes atomic.Int64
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
		counter.looks.Store(0)
		time.Sleep(time.Second)
		assert.EqualValues(t, 40, counter.looks.Load())
	})
}
