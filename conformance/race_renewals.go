package conformance

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// renewalsAgainstRecovery has small groups of claims expire one after another, and races
// each group's renewals with a recovery. A renewal is open to this race only between its
// write and its commit, which on a fast disk takes many tries to hit.
func renewalsAgainstRecovery(s *scenario) {
	const groups, groupSize, between = 40, 3, 10 * time.Millisecond
	var claims []*claim
	for i, id := range s.commit(note("m").times(groups * groupSize)...) {
		claims = append(claims, s.claimOne(id, span+time.Duration(i/groupSize)*between))
	}
	lease := span
	for group := range slices.Chunk(claims, groupSize) {
		time.Sleep(time.Until(group[groupSize-1].made.Add(lease + time.Millisecond)))
		lease += between

		start := time.Now()
		var renewed [groupSize]bool
		s.together(groupSize+1, func(_ context.Context, i int) {
			if i == groupSize {
				s.recoverStuck()
			} else if err := group[i].tryExtend(); !errors.Is(err, evtoutbox.ErrClaimLost) {
				s.wantNoError("Extend", err)
				renewed[i] = true
			}
		})
		inTime := time.Since(start) < span-clockSlack // Otherwise the new lease may be over too.
		for i, c := range group {
			if renewed[i] && inTime {
				s.wantEqual("after its Extend returned nil, the status of the message of "+c.name, s.record(c.ids[0]).Status, evtoutbox.StatusProcessing)
			}
			c.close()
		}
	}
}
