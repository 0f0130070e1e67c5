package gorm

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func openMySQL(t *testing.T, flavor *mysqltest.Flavor) (*mysql.Store, *sql.DB) {
	t.Helper()
	pool, err := sql.Open("mysql", mysqltest.DSN(flavor.Database(t))+"?parseTime=true")
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	store, err := mysql.New(pool, mysql.Config{})
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))
	return store, pool
}

func enqueueInMySQL(ctx context.Context, store *mysql.Store, tx mysql.SQLTx, id string) error {
	_, errMany := store.Enqueue(ctx, tx, messagesFor(id)[:2]...)
	_, errCancel := store.Cancel(ctx, tx, id+"/1", id+"/3")
	_, errDuplicates := store.Enqueue(ctx, tx, messagesFor(id)...)
	return errors.Join(errMany, errCancel, errDuplicates)
}

func TestAtomicWithGORMOnMySQL(t *testing.T) {
	errChangedMind := errors.New("changed my mind")
	for _, flavor := range mysqltest.Flavors() {
		for _, prepared := range []bool{false, true} {
			t.Run(fmt.Sprint(flavor.Name, "/PrepareStmt=", prepared), func(t *testing.T) {
				store, pool := openMySQL(t, flavor)
				db, err := gorm.Open(gormmysql.New(gormmysql.Config{Conn: pool}), &gorm.Config{PrepareStmt: prepared})
				require.NoError(t, err)
				require.NoError(t, db.AutoMigrate(&order{}))
				assert.NotImplements(t, (*mysql.SQLTx)(nil), db.Statement.ConnPool, "outside a transaction")

				place := func(id string, outcome error) func(*gorm.DB) error {
					return func(tx *gorm.DB) error {
						require.NoError(t, tx.Create(&order{ID: id}).Error)
						require.NoError(t, enqueueInMySQL(t.Context(), store, tx.Statement.ConnPool.(mysql.SQLTx), id))
						return outcome
					}
				}
				require.ErrorIs(t, db.Transaction(place("rolled back", errChangedMind)), errChangedMind)
				require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
					require.ErrorIs(t, tx.Transaction(place("nested", errChangedMind)), errChangedMind)
					return place("kept", nil)(tx)
				}))

				var orders []order
				require.NoError(t, db.Find(&orders).Error)
				assert.Equal(t, []order{{ID: "kept"}}, orders)
				assert.Equal(t, messagesFor("kept"), stored(t, store))
			})
		}
	}
}

func TestAtomicWithSQLXOnMySQL(t *testing.T) {
	store, pool := openMySQL(t, mysqltest.MySQL)
	for id, end := range map[string]func(*sqlx.Tx) error{"rolled back": (*sqlx.Tx).Rollback, "kept": (*sqlx.Tx).Commit} {
		tx := sqlx.NewDb(pool, "mysql").MustBegin()
		require.NoError(t, enqueueInMySQL(t.Context(), store, tx, id))
		require.NoError(t, end(tx))
	}
	assert.Equal(t, messagesFor("kept"), stored(t, store))
}
