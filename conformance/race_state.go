package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// raceState is what the contract says of one message between two calls.
type raceState struct {
	status   evtoutbox.Status // As if it were not claimed. Empty if it is not stored.
	attempts evtoutbox.Attempts
	replays  int
	owner    raceOwner

	delayed   bool // It is retrying, and not yet due.
	freesKey  bool
	leaseOver bool
	marked    bool // A handler has processed it under the first claim.
	seen      bool // It is only a record from MarkSeen.

	// swept is how often RecoverStuck or Purge has counted it.
	swept int
}

type raceOwner int

const (
	nobody      raceOwner = iota
	firstClaim            // Made before the race.
	racingClaim           // Made in it, and open until it is over.
)

func (st raceState) ready() bool {
	return st.owner == nobody && !st.delayed && (st.status == evtoutbox.StatusPending || st.status == evtoutbox.StatusRetrying)
}

func (st raceState) holdsKey() bool {
	return st.status == evtoutbox.StatusPending || st.status == evtoutbox.StatusRetrying || st.status == evtoutbox.StatusAbandoned && !st.freesKey
}

func (st raceState) shownStatus() evtoutbox.Status {
	if st.owner != nobody {
		return evtoutbox.StatusProcessing
	}
	return st.status
}

// describeStored is all that a race compares of a record.
func describeStored(r evtoutbox.Record) string {
	if r.Status == "" {
		return "not stored"
	}
	return fmt.Sprintf("%s, with %+v, Replays: %d, HoldsKey: %t", r.Status, r.Attempts, r.Replays, r.HoldsKey)
}

// raceStart is a state that a message can be in when a race begins.
type raceStart struct {
	name  string
	state raceState

	// failure, if set, is how a message gets there.
	failure *evtoutbox.Failure
}

func raceStarts() []raceStart {
	failedOnce := evtoutbox.Attempts{Started: 1, Finished: 1, Failed: 1}
	return []raceStart{
		{name: "not stored"},
		{name: "pending", state: raceState{status: evtoutbox.StatusPending}},
		{name: "scheduled", state: raceState{status: evtoutbox.StatusScheduled}},
		{name: "claimed", state: raceState{status: evtoutbox.StatusPending, attempts: evtoutbox.Attempts{Started: 1}, owner: firstClaim}},
		{name: "retrying", state: raceState{status: evtoutbox.StatusRetrying, attempts: failedOnce, delayed: true}, failure: &retryLater},
		{name: "abandoned", state: raceState{status: evtoutbox.StatusAbandoned, attempts: failedOnce}, failure: &holdKey},
		{name: "abandoned with FreesKey", state: raceState{status: evtoutbox.StatusAbandoned, attempts: failedOnce, freesKey: true}, failure: &freeKey},
		{name: "published", state: raceState{status: evtoutbox.StatusPublished, attempts: evtoutbox.Attempts{Started: 1, Finished: 1}}},
	}
}

// subject is a message that is raced for, and what the calls said of it.
type subject struct {
	draft

	start   raceStart
	failure evtoutbox.Failure // What Fail is given for it.

	// follower is behind it on its key. Late is on that key too, and commits during the race.
	follower, late string

	claim   *claim
	claimed evtoutbox.ClaimedMessage

	steps []raceStep
}

func (m *subject) has(id string) bool { return id == m.ID || id == m.follower || id == m.late }

func (m *subject) describe(st raceState) string {
	return describeStored(evtoutbox.Record{
		Status: st.shownStatus(), Attempts: st.attempts, Replays: st.replays,
		HoldsKey: m.Key != "" && st.status == evtoutbox.StatusAbandoned && !st.freesKey,
	})
}

// interval is when a call began and ended, from the start of its race.
type interval struct{ began, ended time.Duration }

// raceStep is one call's answer about one message.
type raceStep struct {
	interval

	said string

	// leaves returns the states that the call could leave, given this one and its
	// answer. It is nil for a call that passed over the message, as any claim or repair may.
	leaves func(raceState) []raceState

	// overtakes marks a claim of the follower without this message.
	overtakes bool
}

// serialEnds returns what the steps leave in each order that could have given their
// answers. A call that ended before another began comes first.
func serialEnds(st raceState, steps []raceStep) []raceState {
	if len(steps) == 0 {
		return []raceState{st}
	}
	var ends []raceState
	for i, step := range steps {
		if slices.ContainsFunc(steps, func(other raceStep) bool { return other.ended < step.began }) {
			continue
		}
		for _, next := range step.leaves(st) {
			for _, end := range serialEnds(next, slices.Delete(slices.Clone(steps), i, i+1)) {
				if !slices.Contains(ends, end) {
					ends = append(ends, end)
				}
			}
		}
	}
	return ends
}

func onlyIf(allowed bool, states ...raceState) []raceState {
	if allowed {
		return states
	}
	return nil
}
