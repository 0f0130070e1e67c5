package conformance

// A store that gets past a crowd by setting messages aside, or by noting where the crowd
// ends, has a second way to find messages. These cases hold that way to the rules too.
func asideCases() []storeCase {
	return []storeCase{
		{name: "independent/ready_among_a_crowd", run: readyAmongACrowd},
		{name: "independent/cleared_suspect_at_two_gaps", run: clearedSuspectAtTwoGaps},
		{name: "independent/unready_amid_a_backlog", run: unreadyAmidABacklog, options: keepPublished},
		{name: "ordered/held_follower_ahead_of_a_crowd", run: heldFollowerAheadOfACrowd},
	}
}

// readyAmongACrowd has messages on other keys between those of a blocked one. No claim is
// left open, so RecoverStuck is not called, and cannot bring back what was set aside wrongly.
func readyAmongACrowd(s *scene) {
	s.commit(note("head").key("k"))
	s.claimOne("head", forever).fail(holdKey)
	drafts := note("m").key("k").times(largeClaims.size)
	var ready []string
	for i := roomy / 2; i < len(drafts); i += roomy / 2 {
		drafts[i].Key, ready = drafts[i].ID, append(ready, drafts[i].ID)
	}
	s.commit(drafts...)
	s.wantDrain(claimRequest{Limit: 1}, ready...)
}

// clearedSuspectAtTwoGaps has a message whose whole gap is over both thresholds, and whose
// gap less Cleared is between them.
func clearedSuspectAtTwoGaps(s *scene) {
	s.needs(hintClears)
	s.commit(note("a"))
	s.crash("a", 2)
	s.claimFirst(claimRequest{Limit: 1, Suspect: true}, "a").fail(reportBack)
	s.crash("a", 1)
	s.wantNothingReady(claimRequest{SuspectGap: 1})
	s.wantDrain(claimRequest{SuspectGap: 2}, "a")
}

// heldFollowerAheadOfACrowd gives back the heads of runs whose second messages cannot go,
// once claims have passed over those and a crowd behind them.
func heldFollowerAheadOfACrowd(s *scene) {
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
	s.claimFirst(claimRequest{Limit: roomy}, "ready").ack()

	for i, c := range holders {
		c.release(heads[i])
	}
	s.wantDrainSet(claimRequest{}, heads...)
}

// unreadyAmidABacklog leaves each claim open, so that the next may begin where it ended.
func unreadyAmidABacklog(s *scene) {
	ready := s.commit(note("front").times(roomy)...)
	s.commit(note("scheduled").after(farAhead), note("retrying"), note("abandoned"), note("published"), note("suspect"))
	s.claimOne("retrying", forever).fail(retryLater)
	s.claimOne("abandoned", forever).fail(holdKey)
	s.claimOne("published", forever).ack()
	s.crash("suspect", 2)
	ready = append(ready, s.commit(note("back").times(roomy)...)...)

	s.claimSome(claimRequest{Limit: roomy})
	next := s.claim(claimRequest{Limit: roomy})
	s.wantOrder("of what is not ready, a claim beside an open one takes", without(next.ids, ready))
}
