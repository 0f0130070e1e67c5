package conformance

import (
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func idleCases() []storeCase {
	return []storeCase{
		{name: "idle/until_the_next_event", options: StoreOptions{Retention: 50 * time.Minute}, run: idleUntilTheNextEvent},
		{name: "idle/zero_while_there_is_work", options: StoreOptions{Retention: moment}, run: idleIsZeroWhileThereIsWork},
		{name: "idle/beside_abandoned_messages", run: func(s *scenario) {
			s.idleFor(forever)
			s.commit(note("holds").key("k"), note("frees").key("other"))
			s.claimOne("holds", forever).fail(holdKey)
			s.claimOne("frees", forever).fail(freeKey)
			s.eventually("IdleFor is more than zero", func() bool { return s.idleAfterAPoll() > 0 })
		}},
		{name: "idle/woken_when_it_shortens", options: keepPublished, run: wokenWhenIdleTimeShortens},
	}
}

func (s *scenario) idleFor(limit time.Duration) time.Duration {
	idle, err := abilityOf[evtoutbox.Idler](s).IdleFor(s.ctx, limit)
	s.did("IdleFor(%s) → %s", limit, idle)
	s.wantNoError("IdleFor", err)
	if idle < 0 || idle > limit {
		s.failExpecting(fmt.Sprintf("IdleFor is from zero to its limit, %s", limit), "%s", idle)
	}
	return idle
}

// idleAfterAPoll first makes a relay's calls, which must find nothing.
func (s *scenario) idleAfterAPoll() time.Duration {
	s.recoverStuck()
	s.wantNothingReady(claimRequest{})
	return s.idleFor(forever)
}

func (s *scenario) wantIdleAtMost(most time.Duration, why string) {
	if idle := s.idleFor(forever); idle > most+min(most, clockSlack) {
		s.failExpecting(fmt.Sprintf("IdleFor is %s at most, since %s", most, why), "%s", idle)
	}
}

func idleUntilTheNextEvent(s *scenario) {
	s.idleFor(time.Second)
	now := s.clock()
	s.wantIdleAtMost(50*time.Minute, "a retention ends then")
	ids := s.commit(note("claimed"), note("retrying").key("k"), note("follower").key("k"))
	s.claimOne("retrying", forever).fail(evtoutbox.Failure{Delay: 40 * time.Minute})
	c := s.claimOne("claimed", forever)
	s.idleAfterAPoll()
	s.wantIdleAtMost(40*time.Minute, "a retry is due then")
	c.release()
	s.claimOne("claimed", 30*time.Minute)
	s.wantIdleAtMost(30*time.Minute, "a lease runs out then")
	s.commit(note("scheduled").priority(-1).topic(otherTopic).after(now.Add(20 * time.Minute)))
	s.wantIdleAtMost(20*time.Minute, "a message comes due then")
	s.idleAfterAPoll()
	s.wantUnchanged(append(ids, "scheduled"), func() {
		s.wantIdleAtMost(20*time.Minute, "a message comes due then")
		s.idleFor(time.Second)
	})
}

func idleIsZeroWhileThereIsWork(s *scenario) {
	s.idleFor(forever)
	wantWork := func(why string) { s.wantIdleAtMost(0, why) }
	ids := s.commit(note("m").key("k").times(3)...)
	wantWork("a message is ready")
	s.claimOne(ids[0], forever).fail(retryNow)
	wantWork("a retry is due")
	c := s.claimOne(ids[0], forever)
	s.idleAfterAPoll()
	c.fail(freeKey)
	wantWork("a key's first message has gone, and others follow it")
	s.wantNothingReady(claimRequest{SkipTopics: []string{usualTopic}})
	wantWork("messages that one claim skipped are ready for another")
	s.wantDrain(claimRequest{}, ids[1:]...)
	s.wait(moment)
	wantWork("a retention has ended")
	s.purge(ampleLimit)

	s.commit(note("crashed"))
	s.crash("crashed", 1)
	c = s.claimOne("crashed", moment)
	s.wait(moment)
	wantWork("a lease has run out")
	c.expire()
	s.wantNothingReady(claimRequest{})
	wantWork("a suspect is ready")
}

func wokenWhenIdleTimeShortens(s *scenario) {
	s.idleFor(forever)
	s.admin()
	listenCall := s.listen()
	defer listenCall.stop()
	// A store that already answers with this little need not wake.
	shortensTo := func(idle time.Duration, action func()) {
		if s.idleAfterAPoll() > idle {
			s.wait(span / 8) // For the wakes that are on their way.
			listenCall.wantWakeAfter(action)
		} else {
			action()
		}
	}
	s.commit(note("abandoned"), note("head").key("k"), note("follower").key("k"))
	s.claimOne("abandoned", forever).fail(holdKey)
	s.claimOne("head", forever).fail(holdKey)
	shortensTo(0, func() { s.wantRepaired(evtoutbox.ActionDiscard, "head") })
	s.wantDrain(claimRequest{}, "follower")
	for _, action := range []evtoutbox.Action{evtoutbox.ActionRetry, evtoutbox.ActionReplay} {
		shortensTo(0, func() { s.wantRepaired(action, "abandoned") })
		s.wantDrain(claimRequest{}, "abandoned")
	}
	if abilityName[evtoutbox.Eraser](s) != "" {
		s.commit(note("erased").key("k"), note("freed").key("k"))
		s.claimOne("erased", forever).fail(holdKey)
		shortensTo(0, func() { s.wantErased("erased") })
		s.wantDrain(claimRequest{}, "freed")
	}
	s.setPaused(otherTopic, true)
	s.commit(note("paused").topic(otherTopic))
	shortensTo(0, func() { s.setPaused(otherTopic, false) })
	s.wantDrain(claimRequest{}, "paused")

	due := s.clock().Add(10 * time.Minute)
	shortensTo(10*time.Minute, func() { s.commit(note("scheduled").after(due)) })
}
