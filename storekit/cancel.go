package storekit

import "github.com/evtoutbox/outbox/evtoutbox"

// Cancellations returns what a Cancel of ids reports, given the IDs that it deleted and
// those that it found stored. An ID in both lists counts as cancelled.
func Cancellations(ids, deleted, stored []string) []evtoutbox.Cancellation {
	outcomes := make(map[string]evtoutbox.CancelOutcome, len(ids))
	for _, id := range ids {
		outcomes[id] = evtoutbox.CancelNotFound
	}
	for _, id := range stored {
		outcomes[id] = evtoutbox.CancelTooLate
	}
	for _, id := range deleted {
		outcomes[id] = evtoutbox.Cancelled
	}
	report := make([]evtoutbox.Cancellation, len(ids))
	for i, id := range ids {
		report[i] = evtoutbox.Cancellation{ID: id, Outcome: outcomes[id]}
	}
	return report
}
