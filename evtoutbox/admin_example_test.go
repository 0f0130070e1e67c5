package evtoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// Find out why messages were abandoned, and send them again once the cause is fixed.
// Error checks are left out.
func ExampleAdmin() {
	ctx, quiet := context.Background(), slog.New(slog.DiscardHandler)
	store, _ := memory.New(memory.Config{})
	tx := store.Begin()
	_, _ = store.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders"}, evtoutbox.Message{Topic: "orders"})
	_ = tx.Commit()
	relay, _ := evtoutbox.NewRelay(store, evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error {
		return evtoutbox.Permanent(errors.New("unknown schema"))
	}), evtoutbox.Config{Logger: quiet})
	_, _ = relay.PublishOnce(ctx)

	admin, _ := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: quiet})
	groups, _ := admin.Summarize(ctx, evtoutbox.SummarizeRequest{By: evtoutbox.GroupByError})
	fmt.Println(groups[0].Value, groups[0].ByStatus)

	retried, _ := admin.Repair(ctx, evtoutbox.RepairRequest{
		Action: evtoutbox.ActionRetry,
		Filter: evtoutbox.Filter{ErrorContains: "schema"},
	})
	fmt.Println("retried", retried)
	// Output:
	// unknown schema map[abandoned:2]
	// retried 2
}
