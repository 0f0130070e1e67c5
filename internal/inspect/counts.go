// Package inspect has what the command line, the dashboard and telemetry share in
// reading an outbox through an [evtoutbox.Admin].
package inspect

import "github.com/evtoutbox/outbox/evtoutbox"

// Statuses returns every status, in the order of a message's life.
func Statuses() []evtoutbox.Status {
	return []evtoutbox.Status{
		evtoutbox.StatusScheduled, evtoutbox.StatusPending, evtoutbox.StatusProcessing,
		evtoutbox.StatusRetrying, evtoutbox.StatusPublished, evtoutbox.StatusAbandoned,
	}
}

// Add adds more to sum.
func Add(sum *evtoutbox.Counts, more evtoutbox.Counts) {
	if sum.ByStatus == nil {
		sum.ByStatus = map[evtoutbox.Status]int{}
	}
	for status, n := range more.ByStatus {
		sum.ByStatus[status] += n
	}
	sum.OldestUndelivered = max(sum.OldestUndelivered, more.OldestUndelivered)
	sum.Estimated = sum.Estimated || more.Estimated
}

// Backlog is the number of messages that are due and not yet delivered.
func Backlog(c evtoutbox.Counts) int {
	return c.ByStatus[evtoutbox.StatusPending] + c.ByStatus[evtoutbox.StatusProcessing] + c.ByStatus[evtoutbox.StatusRetrying]
}

// IsEstimate says whether the number in a status is one. Abandoned messages are always
// counted.
func IsEstimate(counts evtoutbox.Counts, status evtoutbox.Status) bool {
	return counts.Estimated && status != evtoutbox.StatusAbandoned
}
