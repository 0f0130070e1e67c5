package memory_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

var harness = conformance.StoreHarness{
	RequireHints: true,
	Retryable:    neverRetryable,
	New: func(tb testing.TB, opts conformance.StoreOptions) conformance.StoreFixture {
		store, err := memory.New(memory.Config{Retention: opts.Retention, Enqueue: opts.Enqueue})
		require.NoError(tb, err)
		begin := func(context.Context) (conformance.Tx, error) {
			tx := store.Begin()
			return conformance.Tx{
				Enqueue: func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
					return store.Enqueue(ctx, tx, msgs...)
				},
				Cancel: func(ctx context.Context, ids ...string) ([]evtoutbox.Cancellation, error) {
					return store.Cancel(ctx, tx, ids...)
				},
				Commit:   func(context.Context) error { return tx.Commit() },
				Rollback: func(context.Context) error { return tx.Rollback() },
			}, nil
		}
		return conformance.StoreFixture{Store: store, Begin: begin}
	},
}

func TestConformance(t *testing.T) {
	conformance.RunStoreConformance(t, harness)
}

func TestInboxConformance(t *testing.T) {
	conformance.RunInboxConformance(t, conformance.InboxHarness[*memory.Tx]{
		RequireHints: true,
		Retryable:    neverRetryable,
		New: func(tb testing.TB, opts conformance.InboxOptions) conformance.InboxFixture[*memory.Tx] {
			outbox := newStore(tb)
			return conformance.InboxFixture[*memory.Tx]{
				Outbox: outbox,
				NewInbox: func(string) conformance.InboxStore[*memory.Tx] {
					inbox, err := memory.NewInbox(memory.InboxConfig{Retention: opts.Retention, MaxHandlers: 6, Outbox: outbox})
					require.NoError(tb, err)
					return inbox
				},
				Transact: func(ctx context.Context, work func(context.Context, *memory.Tx) error) error {
					tx := outbox.Begin()
					defer func() { _ = tx.Rollback() }()
					if err := work(ctx, tx); err != nil {
						return err
					}
					return tx.Commit()
				},
			}
		},
	})
}

func BenchmarkStore(b *testing.B) {
	conformance.RunStoreBenchmark(b, harness)
}

// neverRetryable has the kit fail a call that loses a deadlock, since none should.
func neverRetryable(error) bool { return false }
