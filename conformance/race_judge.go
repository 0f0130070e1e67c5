package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// judge requires that some order of the calls explains each message, and returns their states.
func (r *race) judge() []raceState {
	r.wantOneOwnerEach()
	stored := map[string]evtoutbox.Record{}
	for _, record := range r.lookup(withFollowers(r.subjects)...) {
		stored[record.ID] = record
	}
	states := make([]raceState, len(r.subjects))
	var leastSwept, mostSwept int
	for i, m := range r.subjects {
		ends := r.explain(m, describeStored(stored[m.ID]))
		slices.SortFunc(ends, func(a, b raceState) int { return a.swept - b.swept })
		states[i], leastSwept, mostSwept = ends[0], leastSwept+ends[0].swept, mostSwept+ends[len(ends)-1].swept

		follower := raceState{status: evtoutbox.StatusPending}
		if r.wasTaken(m.follower) {
			follower, _ = afterClaim(follower, m)
		}
		if got, want := describeStored(stored[m.follower]), m.describe(follower); m.follower != "" && got != want {
			r.failOnMessage(m, "counted", fmt.Sprintf("%q is %s", m.follower, want), "it is "+got)
		}
	}
	if r.swept < leastSwept || r.swept > mostSwept {
		r.failExpecting(fmt.Sprintf("the calls count each message that they freed or purged once, which makes from %d to %d", leastSwept, mostSwept), "%d", r.swept)
	}
	if r.has(opHandler) {
		r.inbox.wantEffects(r.handled...)
	}
	return states
}

func (r *race) wantOneOwnerEach() {
	owners := map[string]*claim{}
	for _, c := range r.taken {
		for _, id := range c.ids {
			at := slices.IndexFunc(r.subjects, func(m *subject) bool { return m.has(id) })
			if at < 0 {
				r.failExpecting("a claim takes nothing from an earlier round, which left nothing ready", "%s has %q", c.name, id)
			}
			if other := owners[id]; other != nil {
				r.failOnMessage(r.subjects[at], "exclusive", fmt.Sprintf("one claim has %q", id), fmt.Sprintf("a double claim: %s and %s both have it", other.name, c.name))
			}
			owners[id] = c
		}
	}
}

func (r *race) wasTaken(id string) bool {
	return slices.ContainsFunc(r.taken, func(c *claim) bool { return slices.Contains(c.ids, id) })
}

// explain returns the states that fit both the calls' answers and what is stored.
func (r *race) explain(m *subject, stored string) []raceState {
	steps := slices.DeleteFunc(slices.Clone(m.steps), func(step raceStep) bool { return step.leaves == nil })
	ends := serialEnds(m.start.state, steps)
	var allowed []string
	for _, end := range ends {
		allowed = append(allowed, m.describe(end))
	}
	if slices.Contains(allowed, stored) {
		return slices.DeleteFunc(ends, func(end raceState) bool { return m.describe(end) != stored })
	}

	rule, seen := r.ops[1].rule, fmt.Sprintf("%q is %s", m.ID, stored)
	if len(ends) > 0 {
		r.failOnMessage(m, rule, "what these calls leave in some order: "+strings.Join(slices.Compact(slices.Sorted(slices.Values(allowed))), "; or "), seen)
	}
	if len(serialEnds(m.start.state, slices.DeleteFunc(steps, func(step raceStep) bool { return step.overtakes }))) > 0 {
		r.failOnMessage(m, "ordered", fmt.Sprintf("%q is claimed only behind %q, while that holds the key", m.follower, m.ID), "it went ahead, and "+seen)
	}
	r.failOnMessage(m, rule, "answers that these calls could give one after another", "no order gives them, and "+seen)
	return nil
}

// failOnMessage ends the case and shows only the steps for one message.
func (r *race) failOnMessage(m *subject, rule, expected, seen string) {
	start := fmt.Sprintf("%v is %s", m.draft, m.start.name)
	if m.start.state.owner == firstClaim {
		start += " by " + m.claim.name
	}
	if m.start.state.leaseOver {
		start += fmt.Sprintf(", whose lease of %s has run out", r.lease)
	}
	if m.follower != "" {
		start += fmt.Sprintf("; %q is next on its key", m.follower)
	}
	stepLog := []string{r.stepLog[0], start}
	slices.SortFunc(m.steps, func(a, b raceStep) int { return cmp.Compare(a.began, b.began) })
	for _, step := range m.steps {
		stepLog = append(stepLog, fmt.Sprintf("from %s to %s: %s", step.began.Round(time.Microsecond), step.ended.Round(time.Microsecond), step.said))
	}
	panic(verdict{violation: &violation{rule: rule, stepLog: stepLog, expected: expected, seen: seen}})
}

// finish requires that the claims made in the race are good, and that the race has
// hidden nothing: all that is ready can still be delivered, and in order.
func (r *race) finish(states []raceState) {
	for _, c := range r.taken {
		if !c.empty() {
			c.ack()
		}
	}
	for _, c := range r.first {
		c.close()
	}
	r.recoverStuck()

	var want, either []string
	for i, m := range r.subjects {
		goes := states[i].ready() || states[i].owner == firstClaim
		blocks := !goes && states[i].owner == nobody && states[i].holdsKey()
		if goes {
			want = append(want, m.ID)
		}
		if m.follower != "" && !blocks && !r.wasTaken(m.follower) {
			want = append(want, m.follower)
		}
		if m.late != "" && blocks {
			either = append(either, m.late) // Transactions that overlap have no order.
		} else if m.late != "" && !r.wasTaken(m.late) {
			want = append(want, m.late)
		}
	}
	got := r.drainExpecting(claimRequest{Limit: largeLimit}, len(want))
	r.wantSet("after the race, claiming and acking until nothing is ready delivers", without(got, either), want...)
	for _, m := range r.subjects {
		if slices.Contains(want, m.ID) && slices.Contains(want, m.follower) {
			r.wantSubsequence(got, m.ID, m.follower)
		}
	}
	if r.has(opPurge) { // The next round's Purge must find only its own.
		r.wait(moment)
		r.eventually("Purge runs out of messages", func() bool { return r.purge(largeLimit) == 0 })
	}
}
