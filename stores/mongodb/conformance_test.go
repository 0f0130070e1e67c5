package mongodb_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// databases lends emptied databases to cases, since making collections and indexes
// takes longer than most cases do.
type databases struct {
	owner testing.TB
	open  func() *mongo.Database
	idle  chan *mongo.Database
}

func newDatabases(t testing.TB) databases {
	mongotest.Database(t) // With no server this skips the test, which a case could not do for its parent.
	return databases{t, func() *mongo.Database { return connect(t, mongotest.Database(t)) }, make(chan *mongo.Database, 64)}
}

func (d databases) borrow(tb testing.TB) (db *mongo.Database) {
	select {
	case db = <-d.idle:
	default:
		db = d.open()
	}
	tb.Cleanup(func() {
		o := unmigrated(tb, db, mongodb.Config{})
		subs, err := o.Subscriptions(d.owner.Context())
		require.NoError(tb, err)
		for _, sub := range subs {
			require.NoError(tb, o.Unsubscribe(d.owner.Context(), sub.Name, true))
		}
		names, err := db.ListCollectionNames(d.owner.Context(), bson.M{})
		require.NoError(tb, err)
		for _, name := range names {
			if !strings.HasSuffix(name, ".format") {
				all := db.Collection(name, options.Collection().SetWriteConcern(writeconcern.W1()))
				_, err := all.DeleteMany(d.owner.Context(), bson.M{}, options.DeleteMany().SetHint("_id_"))
				require.NoError(tb, err)
			}
		}
		d.idle <- db
	})
	return db
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.RunStoreConformance(t, conformance.StoreHarness{New: newDatabases(t).newFixture, RequireHints: true, Retryable: isTransient})
}

func (d databases) newFixture(tb testing.TB, opts conformance.StoreOptions) conformance.StoreFixture {
	o := migrated(tb, d.borrow(tb), mongodb.Config{Retention: opts.Retention, Enqueue: opts.Enqueue})
	return o.fixture(o.Enqueue)
}

func (o *outbox) fixture(enqueue evtoutbox.EnqueuerFunc[*mongo.Session]) conformance.StoreFixture {
	begin := func(context.Context) (conformance.Tx, error) {
		session, err := o.db.Client().StartSession()
		if err != nil {
			return conformance.Tx{}, err
		}
		o.tb.Cleanup(func() { session.EndSession(context.Background()) })
		return conformance.Tx{
			Enqueue: func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
				return enqueue(ctx, session, msgs...)
			},
			Cancel: func(ctx context.Context, ids ...string) ([]evtoutbox.Cancellation, error) {
				return o.Cancel(ctx, session, ids...)
			},
			Commit:   session.CommitTransaction,
			Rollback: session.AbortTransaction,
		}, session.StartTransaction()
	}
	return conformance.StoreFixture{Store: o.Store, Begin: begin}
}

func TestInboxConformance(t *testing.T) {
	t.Parallel()
	conformance.RunInboxConformance(t, conformance.InboxHarness[*mongo.Session]{New: newDatabases(t).newInboxFixture, RequireHints: true, Retryable: isTransient})
}

func (d databases) newInboxFixture(tb testing.TB, opts conformance.InboxOptions) conformance.InboxFixture[*mongo.Session] {
	o := migrated(tb, d.borrow(tb), mongodb.Config{})
	return conformance.InboxFixture[*mongo.Session]{
		Outbox: o.Store,
		NewInbox: func(name string) conformance.InboxStore[*mongo.Session] {
			in, err := mongodb.NewInbox(o.db, mongodb.InboxConfig{Collection: name, Retention: opts.Retention})
			require.NoError(tb, err)
			require.NoError(tb, in.Migrate(tb.Context()))
			return in
		},
		Transact: o.transact,
	}
}

// isTransient is true of a transaction's write conflict. The store's own calls get none.
func isTransient(err error) bool {
	labeled, ok := errors.AsType[mongo.LabeledError](err)
	return ok && labeled.HasErrorLabel("TransientTransactionError")
}

func BenchmarkStore(b *testing.B) {
	conformance.RunStoreBenchmark(b, conformance.StoreHarness{New: newDatabases(b).newFixture})
}
