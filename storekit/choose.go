package storekit

import (
	"cmp"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Candidate is what a claim needs to know of a message before it takes it.
type Candidate struct {
	Seq      int64
	Priority int
	Size     int

	// Line is the message's key if the message is ordered, and otherwise empty. A key's line is its
	// undelivered messages, in order.
	Line string
}

// Compare orders candidates as claims take them: by priority, then as they were written.
func (c Candidate) Compare(other Candidate) int {
	return cmp.Or(cmp.Compare(other.Priority, c.Priority), cmp.Compare(c.Seq, other.Seq))
}

// Choose returns the indexes of the candidates that a claim takes, in the order for its
// batch. The candidates may come in any order, but all must be due and allowed, and those on one
// key must be its first messages, with none missing. Call WithDefaults on the request first.
func Choose(req evtoutbox.ClaimRequest, candidates []Candidate) []int {
	order := make([]int, len(candidates))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(candidates[a].Seq, candidates[b].Seq) })

	// A message ranks no higher than the lowest-ranked message before it on its key.
	turns, worst := slices.Clone(candidates), map[string]Candidate{}
	for _, i := range order {
		if line := candidates[i].Line; line != "" {
			if ahead, follows := worst[line]; follows && ahead.Compare(turns[i]) > 0 {
				turns[i] = ahead
			}
			worst[line] = turns[i]
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return turns[a].Compare(turns[b]) })

	bytes := 0
	for taken, i := range order {
		if bytes += candidates[i].Size; taken >= req.Limit || taken > 0 && bytes > req.MaxBytes {
			return order[:taken]
		}
	}
	return order
}

// WithPauses returns a request that also skips the paused topics, and those that a paused pattern
// matches. It leaves the caller's slices as they are.
func WithPauses(req evtoutbox.ClaimRequest, paused []string) evtoutbox.ClaimRequest {
	req.SkipTopics = slices.Concat(req.SkipTopics, paused)
	for _, entry := range paused {
		if pattern, ok := evtoutbox.PausedPattern(entry); ok {
			req.SkipPatterns = append(slices.Clip(req.SkipPatterns), evtoutbox.TopicPattern{Pattern: pattern})
		}
	}
	return req
}

// Allowed returns a function that reports whether the request allows a message, by its ID, topic
// and suspicion. Suspicion is the message's [evtoutbox.Attempts.Gap] minus its Cleared. The caller
// must still check that the message is due, and not blocked on its key.
func Allowed(req evtoutbox.ClaimRequest, paused []string) func(id, topic string, suspicion int) bool {
	req = WithPauses(req, paused)
	ids, skipped := setOf(req.IDs), setOf(req.SkipTopics)
	req.SkipTopics = nil
	return func(id, topic string, suspicion int) bool {
		return (len(ids) == 0 || ids[id]) && req.Suspect == (suspicion >= req.SuspectGap) && !skipped[topic] && req.AllowsTopic(topic)
	}
}

func setOf(values []string) map[string]bool {
	set := make(map[string]bool, len(values))
	for _, value := range values {
		set[value] = true
	}
	return set
}
