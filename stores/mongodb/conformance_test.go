package mongodb_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func TestConformance(t *testing.T) {
	conformance.RunStoreConformance(t, conformance.StoreHarness{New: newFixture})
}

func newFixture(tb testing.TB, opts conformance.StoreOptions) conformance.StoreFixture {
	o := newOutbox(tb, mongodb.Config{Retention: opts.Retention, Enqueue: opts.Enqueue})
	begin := func(context.Context) (conformance.Tx, error) {
		session, err := o.db.Client().StartSession()
		if err != nil {
			return conformance.Tx{}, err
		}
		tb.Cleanup(func() { session.EndSession(context.Background()) })
		return conformance.Tx{
			Enqueue: func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
				return o.Enqueue(ctx, session, msgs...)
			},
			Commit:   session.CommitTransaction,
			Rollback: session.AbortTransaction,
		}, session.StartTransaction()
	}
	return conformance.StoreFixture{Store: o.Store, Begin: begin}
}

func TestInboxConformance(t *testing.T) {
	conformance.RunInboxConformance(t, conformance.InboxHarness[*mongo.Session]{New: newInboxFixture})
}

func newInboxFixture(tb testing.TB, opts conformance.InboxOptions) conformance.InboxFixture[*mongo.Session] {
	o := newOutbox(tb, mongodb.Config{})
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
