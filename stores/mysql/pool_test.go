package mysql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/stores/mysql"
)

// silentServer never answers a dial.
type silentServer struct{ driver.Connector }

func (silentServer) Connect(ctx context.Context) (driver.Conn, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestResilientOnlyOneDialHangsForLongWhileTheServerIsSilent(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db := sql.OpenDB(silentServer{})
		defer db.Close()
		store, err := mysql.New(db, mysql.Config{})
		require.NoError(t, err)
		call := func() {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			_, err := store.RecoverStuck(ctx)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
		call()
		for range 6 {
			go call()
		}
		time.Sleep(3 * time.Second)
		assert.Equal(t, 1, db.Stats().OpenConnections)
		time.Sleep(10 * time.Second)
	})
}
