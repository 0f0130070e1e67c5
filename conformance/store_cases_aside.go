package conformance

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// A store that gets past a backlog by setting messages aside, or by noting where the backlog
// ends, has a second way to find messages. These cases hold that way to the rules too.
func asideCases() []storeCase {
	return []storeCase{
		{name: "independent/ready_among_a_crowd", run: readyAmongABacklog},
		{name: "independent/cleared_suspect_at_two_gaps", run: clearedSuspectAtTwoGaps},
		{name: "independent/unready_amid_a_backlog", run: unreadyAmidABacklog, options: keepPublished},
		{name: "ordered/held_follower_ahead_of_a_crowd", run: heldFollowerAheadOfABacklog},
		{name: "raced/ack_against_setting_aside", run: ackAgainstSettingAside, options: keepPublished},
	}
}

// readyAmongABacklog has messages on other keys between those of a blocked one. No claim is
// left open, so RecoverStuck is not called, and cannot bring back what was set aside wrongly.
func readyAmongABacklog(s *scenario) {
	s.commit(note("head").key("k"))
	s.claimOne("head", forever).fail(holdKey)
	drafts := note("m").key("k").times(largeClaims.size)
	var ready []string
	for i := ampleLimit / 2; i < len(drafts); i += ampleLimit / 2 {
		drafts[i].Key, ready = drafts[i].ID, append(ready, drafts[i].ID)
	}
	s.commit(drafts...)
	s.wantDrain(claimRequest{Limit: 1}, ready...)
}

// clearedSuspectAtTwoGaps has a message whose whole gap is over both thresholds, and whose
// gap less Cleared is between them.
func clearedSuspectAtTwoGaps(s *scenario) {
	s.needs(hintClears)
	s.commit(note("a"))
	s.crash("a", 2)
	s.claimFirst(claimRequest{Limit: 1, Suspect: true}, "a").fail(reportBack)
	s.crash("a", 1)
	s.wantNothingReady(claimRequest{SuspectGap: 1})
	s.wantDrain(claimRequest{SuspectGap: 2}, "a")
}

// heldFollowerAheadOfABacklog gives back the heads of runs whose second messages cannot go,
// once claims have passed over those and a backlog behind them.
func heldFollowerAheadOfABacklog(s *scenario) {
	holds := map[string]func(c *claim, id string){
		"claimed":   func(*claim, string) {},
		"retrying":  func(c *claim, id string) { c.fail(retryLater, id) },
		"abandoned": func(c *claim, id string) { c.fail(holdKey, id) },
	}
	var (
		heads   []string
		holders []*claim
	)
	for _, key := range []string{"claimed", "retrying", "abandoned"} {
		ids := s.commit(note(key).key(key).times(2)...)
		c := s.claimFirst(claimRequest{Limit: 2, IDs: ids}, ids...)
		if len(c.ids) == 2 { // A store may hand out one message of a key at a time.
			holds[key](c, ids[1])
			heads, holders = append(heads, ids[0]), append(holders, c)
		}
	}
	s.commit(note("blocker").key("k"))
	s.claimOne("blocker", forever).fail(holdKey)
	s.commit(append(note("follower").key("k").times(largeClaims.size), note("ready"))...)
	s.claimFirst(claimRequest{Limit: ampleLimit}, "ready").ack()

	for i, c := range holders {
		c.release(heads[i])
	}
	s.wantDrainSet(claimRequest{}, heads...)
}

// unreadyAmidABacklog leaves each claim open, so that the next may begin where it ended.
func unreadyAmidABacklog(s *scenario) {
	ready := s.commit(note("front").times(ampleLimit)...)
	s.commit(note("scheduled").after(farAhead), note("retrying"), note("abandoned"), note("published"), note("suspect"))
	s.claimOne("retrying", forever).fail(retryLater)
	s.claimOne("abandoned", forever).fail(holdKey)
	s.claimOne("published", forever).ack()
	s.crash("suspect", 2)
	ready = append(ready, s.commit(note("back").times(ampleLimit)...)...)

	s.claimSome(claimRequest{Limit: ampleLimit})
	next := s.claim(claimRequest{Limit: ampleLimit})
	s.wantOrder("while another claim is open, the unready messages that a claim takes are", without(next.ids, ready))
}

// ackAgainstSettingAside has RecoverStuck run once a claim has met many blocked keys,
// while another relay takes those keys and acks their second messages.
func ackAgainstSettingAside(s *scenario) {
	const keys, keysToAClaim = 4 * ampleLimit, 4
	for round := range 2 {
		heads, followers := note(fmt.Sprint("head", round)).topic("down").times(keys), note(fmt.Sprint("follower", round)).times(keys)
		for i := range keys {
			heads[i].Key, followers[i].Key = heads[i].ID, heads[i].ID
		}
		headIDs, followerIDs := s.commit(heads...), s.commit(followers...)
		s.claimFirst(claimRequest{Limit: largeLimit, SkipTopics: []string{"down"}}, s.commit(note(fmt.Sprint("ready", round)))...).ack()

		var (
			recovered atomic.Bool
			acked     []string
		)
		s.together(2, func(_ context.Context, side int) {
			if side == 0 {
				defer recovered.Store(true)
				s.recoverStuck()
				return
			}
			for from := 0; from < keys && !recovered.Load(); from += keysToAClaim {
				ids := slices.Concat(headIDs[from:from+keysToAClaim], followerIDs[from:from+keysToAClaim])
				c := s.claimOnce(claimRequest{Limit: len(ids), IDs: ids})
				if seconds := without(c.ids, headIDs); len(seconds) > 0 {
					c.ack(seconds...)
					acked = append(acked, seconds...)
				}
				c.close()
			}
		})
		s.recoverStuck()
		s.wantDrainSet(claimRequest{Limit: largeLimit}, without(slices.Concat(headIDs, followerIDs), acked)...)
		for _, id := range acked {
			s.wantState(id, evtoutbox.StatusPublished, 1, 1, 0)
		}
	}
}
