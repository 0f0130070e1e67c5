package storekit_test

import (
	"context"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Priority moves a message ahead of others, but never ahead of an earlier one on its key.
func ExampleChoose() {
	ids := []string{"order placed", "order paid", "newsletter", "alarm"}
	candidates := []storekit.Candidate{
		{Seq: 1, Line: "order-7"},
		{Seq: 2, Line: "order-7", Priority: 9},
		{Seq: 3},
		{Seq: 4, Priority: 5},
	}
	for _, i := range storekit.Choose(evtoutbox.ClaimRequest{Limit: 3}.WithDefaults(), candidates) {
		fmt.Println(ids[i])
	}
	// Output:
	// alarm
	// order placed
	// order paid
}

// printingClaim prints what a store would write, on condition that the claim owns the rows.
type printingClaim struct{}

func (printingClaim) Extend(context.Context) error { return nil }

func (printingClaim) Settle(_ context.Context, s storekit.Settlement) error {
	verb := map[storekit.Outcome]string{storekit.Published: "delete", storekit.Failed: "delay", storekit.Released: "give back"}[s.Outcome]
	for _, msg := range s.Messages {
		fmt.Println(verb, msg.ID)
	}
	if s.EndsClaim {
		fmt.Println("end the claim")
	}
	return nil
}

// The batch remembers what is settled, so the store sees each message once.
func ExampleNewBatch() {
	ctx := context.Background()
	msgs := []evtoutbox.ClaimedMessage{{Message: evtoutbox.Message{ID: "a"}}, {Message: evtoutbox.Message{ID: "b"}}}
	batch := storekit.NewBatch(printingClaim{}, msgs, storekit.MessageID)
	defer batch.Close(ctx)

	if err := batch.Ack(ctx, msgs[0]); err != nil {
		fmt.Println(err)
	}
	// Output:
	// delete a
	// give back b
	// end the claim
}
