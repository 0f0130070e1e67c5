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

	// Line is the key of a message that has a place in a key's line, or else empty.
	Line string

	// Blocked says that the message cannot go, and so holds back the rest of its line.
	Blocked bool
}

// Compare orders candidates as claims take them: by priority, then as they were written.
func (c Candidate) Compare(other Candidate) int {
	return cmp.Or(cmp.Compare(other.Priority, c.Priority), cmp.Compare(c.Seq, other.Seq))
}

// Choose returns the indexes of the candidates that a claim takes, in the order for its
// batch. They may come in any order, but those of a line must be its front, with no gap.
// The request has been through WithDefaults.
func Choose(req evtoutbox.ClaimRequest, candidates []Candidate) []int {
	bySeq := make([]int, len(candidates))
	for i := range bySeq {
		bySeq[i] = i
	}
	slices.SortStableFunc(bySeq, func(a, b int) int { return cmp.Compare(candidates[a].Seq, candidates[b].Seq) })

	// A follower's turn cannot come before that of the worst one ahead of it in line.
	type turn struct {
		index int
		after Candidate
	}
	turns, worst := make([]turn, 0, len(candidates)), map[string]Candidate{}
	for _, i := range bySeq {
		c := candidates[i]
		if c.Line != "" {
			if ahead, follows := worst[c.Line]; follows && (ahead.Blocked || !c.Blocked && ahead.Compare(c) > 0) {
				c = ahead
			}
			worst[c.Line] = c
		}
		if !c.Blocked {
			turns = append(turns, turn{i, c})
		}
	}
	slices.SortStableFunc(turns, func(a, b turn) int { return a.after.Compare(b.after) })

	chosen, bytes := bySeq[:0], 0
	for _, t := range turns {
		if bytes += candidates[t.index].Size; len(chosen) >= req.Limit || len(chosen) > 0 && bytes > req.MaxBytes {
			break
		}
		chosen = append(chosen, t.index)
	}
	return chosen
}

// Allowed returns a test of whether a request lets a claim take a message, apart from its
// state and its place in line. Suspicion is its [evtoutbox.Attempts.Gap] less Cleared.
func Allowed(req evtoutbox.ClaimRequest, paused []string) func(id, topic string, suspicion int) bool {
	ids, skipped := setOf(req.IDs), setOf(slices.Concat(req.SkipTopics, paused))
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
