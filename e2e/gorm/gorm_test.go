package gorm

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type order struct{ ID string }

func openOutbox(t *testing.T) (*postgres.Store, string) {
	t.Helper()
	url := pgtest.Database(t)
	pool, err := pgxpool.New(context.Background(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	store, err := postgres.New(pool, postgres.Config{})
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))
	return store, url
}

func messagesFor(id string) []evtoutbox.Message {
	return []evtoutbox.Message{
		{ID: id + "/1", Topic: "t", Key: id, Payload: []byte{0, '\\', 255}, Headers: map[string]string{"a": `"é"`}},
		{ID: id + "/2", Topic: "t", Payload: []byte{}, Priority: -1, DeliverAfter: time.UnixMilli(1e12).UTC()},
		{ID: id + "/3", Topic: "t", Payload: []byte("alone"), Priority: -2},
	}
}

func enqueue(ctx context.Context, store *postgres.Store, tx postgres.SQLTx, id string) error {
	_, errMany := store.EnqueueSQL(ctx, tx, messagesFor(id)[:2]...)
	_, errOne := store.EnqueueSQL(ctx, tx, messagesFor(id)[2])
	_, errDuplicates := store.EnqueueSQL(ctx, tx, messagesFor(id)...)
	return errors.Join(errMany, errOne, errDuplicates)
}

func stored(t *testing.T, store evtoutbox.Store) (msgs []evtoutbox.Message) {
	t.Helper()
	batch, err := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 100})
	require.NoError(t, err)
	for _, msg := range batch.Messages() {
		msg.DeliverAfter = msg.DeliverAfter.UTC()
		msgs = append(msgs, msg.Message)
	}
	return msgs
}

func TestAtomicWithGORM(t *testing.T) {
	errChangedMind := errors.New("changed my mind")
	for _, prepared := range []bool{false, true} {
		t.Run(fmt.Sprint("PrepareStmt=", prepared), func(t *testing.T) {
			store, url := openOutbox(t)
			db, err := gorm.Open(gormpostgres.Open(url), &gorm.Config{PrepareStmt: prepared})
			require.NoError(t, err)
			pool, err := db.DB()
			require.NoError(t, err)
			defer pool.Close()
			require.NoError(t, db.AutoMigrate(&order{}))
			assert.NotImplements(t, (*postgres.SQLTx)(nil), db.Statement.ConnPool, "outside a transaction")

			place := func(id string, outcome error) func(*gorm.DB) error {
				return func(tx *gorm.DB) error {
					require.NoError(t, tx.Create(&order{ID: id}).Error)
					require.NoError(t, enqueue(t.Context(), store, tx.Statement.ConnPool.(postgres.SQLTx), id))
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

func TestFaithfulWithLibPQ(t *testing.T) {
	store, url := openOutbox(t)
	db, err := sql.Open("postgres", url)
	require.NoError(t, err)
	defer db.Close()
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, enqueue(t.Context(), store, tx, "pq"))
	require.NoError(t, tx.Commit())
	assert.Equal(t, messagesFor("pq"), stored(t, store))
}
