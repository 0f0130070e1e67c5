package conformance_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// A harness makes an empty store and opens transactions on it.
func ExampleStoreHarness() {
	harness := conformance.StoreHarness{
		New: func(tb testing.TB, opts conformance.StoreOptions) conformance.StoreFixture {
			store, err := memory.New(memory.Config{Retention: opts.Retention, Enqueue: opts.Enqueue})
			if err != nil {
				tb.Fatal(err)
			}
			begin := func(context.Context) (conformance.Tx, error) {
				tx := store.Begin()
				return conformance.Tx{
					Enqueue: func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
						return store.Enqueue(ctx, tx, msgs...)
					},
					Commit:   func(context.Context) error { return tx.Commit() },
					Rollback: func(context.Context) error { return tx.Rollback() },
				}, nil
			}
			return conformance.StoreFixture{Store: store, Begin: begin}
		},
	}

	// A test passes it to RunStoreConformance, and a benchmark to
	// RunStoreBenchmark. They use it like this.
	ctx := context.Background()
	fixture := harness.New(nil, conformance.StoreOptions{})
	tx, _ := fixture.Begin(ctx)
	receipts, _ := tx.Enqueue(ctx, evtoutbox.Message{ID: "order-1", Topic: "orders"})
	fmt.Println(receipts[0].ID, tx.Commit(ctx))
	// Output: order-1 <nil>
}
