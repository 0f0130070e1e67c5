package conformance

import (
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

type pattern = evtoutbox.TopicPattern

func hintCases() []storeCase {
	return []storeCase{
		{name: "independent/dead_route", run: besideADeadRoute},
		{name: "independent/suspects_at_two_gaps", run: suspectsAtTwoGaps},
		{name: "outage/skipped_patterns", run: func(s *scenario) {
			s.needs(hintSkipPatterns)
			s.wantPatternsInOrder(skipping(deadRoute), skipping(liveRoute))
			requests := []claimRequest{
				skipping(pattern{Pattern: "a*", Except: []string{"a.*"}}, pattern{Pattern: "a.b"}, pattern{Pattern: "*a"}),
				{SkipPatterns: []pattern{{Pattern: "a.*"}}, SkipTopics: []string{"ab", "a*b"}},
			}
			for _, p := range awkwardPatterns {
				requests = append(requests, skipping(p))
			}
			s.wantTopicsChosenExactly(requests)
		}},
		{name: "outage/only_one_pattern", run: func(s *scenario) {
			s.needs(hintOnly)
			s.wantPatternsInOrder(claimRequest{Only: &liveRoute}, claimRequest{Only: &deadRoute})
			requests := []claimRequest{{Only: &pattern{Pattern: "a*"}, SkipTopics: []string{"ab", "a*b"}}}
			for _, p := range awkwardPatterns {
				requests = append(requests, claimRequest{Only: &p})
			}
			s.wantTopicsChosenExactly(requests)
		}},
		{name: "outage/newest", run: newestIsReady},
		{name: "isolated/peek", run: peekLeavesNoTrace},
		{name: "isolated/cleared", run: clearedThroughEveryPath},
	}
}

// Each pattern here would choose other topics if it were read as LIKE, as a glob, as a
// regular expression, without case, or as matching only a part of the topic.
var (
	awkwardTopics = []string{
		"a", "ab", "aba", "a.b", "A.B", "axb", "a.b.c", "xa.b", "a.", "a%", "a_b", "a?b", "a[b]", `a\b`, "a*b", "a+b", "a|b", "a(b", "$a'", "é.ü", "É.Ü",
	}
	awkwardPatterns = []pattern{
		{Pattern: "a.b"}, {Pattern: "a.*"}, {Pattern: "*.b"}, {Pattern: "a*a"}, {Pattern: "*.*.*"}, {Pattern: "**"}, {Pattern: "é*"},
		{Pattern: "a%"}, {Pattern: "a_*"}, {Pattern: "a?*"}, {Pattern: "*[b]"}, {Pattern: `a\*`},
		{Pattern: "a+*"}, {Pattern: "*|b"}, {Pattern: "a(*"}, {Pattern: "$*'"},
		{Pattern: "*", Except: []string{"a.*", "*a"}},
		{Pattern: "a*", Except: []string{"A.*", "a_b", "a%", "a?b", "*[b]", `a\*`}},
	}
)

func (s *scenario) wantTopicsChosenExactly(requests []claimRequest) {
	var drafts []draft
	for _, topic := range awkwardTopics {
		drafts = append(drafts, note(topic).topic(topic))
	}
	ids := s.commit(drafts...)
	s.wantUnchanged(ids, func() {
		for _, req := range requests {
			req.Limit = ampleLimit
			s.wantTakes(req, slices.DeleteFunc(slices.Clone(ids), func(topic string) bool { return !req.AllowsTopic(topic) })...)
		}
	})
	s.wantDrainSet(claimRequest{}, ids...)
}

// wantTakes requires that claims take exactly these messages, and gives them back.
func (s *scenario) wantTakes(req claimRequest, ids ...string) {
	open := []*claim{s.claimOnce(req)}
	got := slices.Clone(open[0].ids)
	for len(got) < len(ids) && !open[len(open)-1].empty() {
		c := s.claimDue(req)
		open, got = append(open, c), append(got, c.ids...)
	}
	s.wantSet("claims take", got, ids...)
	for _, c := range open {
		c.close()
	}
}

// wantPatternsInOrder sends a key back and forth between two routes, each of which
// one of the requests allows.
func (s *scenario) wantPatternsInOrder(live, dead claimRequest) {
	s.commit(note("1").key("k"), note("2").key("k").topic(deadTopic), note("3").key("k").topic("down.b").priority(9),
		note("4").key("k").priority(9), note("5").key("k").topic(deadTopic))
	s.wantNothingReady(dead)
	s.wantDrain(live, "1")
	s.wantDrain(dead, "2", "3")
	s.wantDrain(live, "4")

	// The pattern binds a claim by ID, and a claim of a suspect.
	live.IDs = []string{"5"}
	s.wantNothingReady(live)
	s.crash("5", 2)
	s.wantNothingReady(dead)
	live.IDs, live.Suspect, dead.Suspect = nil, true, true
	s.wantNothingReady(live)
	s.wantDrain(dead, "5")
}

// newestIsReady puts many recent messages that are not ready after two that are.
func newestIsReady(s *scenario) {
	s.needs(hintOnly, hintNewest)
	dead := func(id string) draft { return note(id).topic(deadTopic) }
	s.commit(dead("lone"), dead("head").key("k"), note("live head").key("other"))
	followers := s.commit(dead("follower").key("k").times(2 * recentMessages)...)
	s.commit(dead("behind live").key("other"), dead("scheduled").after(farAhead), dead("retrying"), dead("suspect"),
		note("skipped").topic("down.b"), note("live"))
	s.claimOne("retrying", forever).fail(retryLater)
	s.crash("suspect", 2)

	probe := newestProbe
	probe.SkipTopics = []string{"down.b"}
	first, second := s.claimSome(probe), s.claimSome(probe)
	s.wantSet("two probes take", slices.Concat(first.ids, second.ids), "lone", "head")
	s.wantNothingReady(probe)
	first.ack()
	second.ack()
	s.claimFirst(probe, followers[0]).fail(retryLater)
	s.wantNothingReady(probe)
	s.wantDrainSet(claimRequest{}, "live head", "behind live", "skipped", "live")

	// A message that keeps failing must not use up every probe.
	s.commit(dead("untried"), dead("failing"))
	s.claimOne("failing", forever).fail(retryNow)
	s.claimFirst(probe, "untried")
}

// besideADeadRoute mixes the claims that a relay makes in an outage, over a backlog that
// a store may set aside.
func besideADeadRoute(s *scenario) {
	s.needs(hintSkipPatterns, hintOnly)
	drafts := note("down").times(2 * backlogFront)
	var line []string
	for i, d := range drafts {
		d = d.topic(fmt.Sprint("down.", i%20))
		switch {
		case i%3 == 2 || i >= len(drafts)-5: // The newest must wait for their turn.
			d, line = d.key("k"), append(line, d.ID)
		case i%3 == 1:
			d = d.key(d.ID)
		}
		drafts[i] = d
	}
	ids := append(s.commit(drafts...), s.commit(note("behind").key("k"))...)

	var delivered []string
	for round, probe := range []claimRequest{
		{Limit: 1, Only: &deadRoute},
		newestProbe,
		{Limit: 1, Only: &deadRoute, SkipTopics: []string{"down.0", "down.1"}},
		{Limit: 1, Only: &pattern{Pattern: "down.19"}},
		{Limit: 10, Only: &deadRoute},
		{Limit: 10, SkipPatterns: []pattern{{Pattern: deadRoute.Pattern, Except: []string{"down.7"}}}},
	} {
		s.wantDrain(skipping(deadRoute), s.commit(note(fmt.Sprint("ready-", round)))...)
		s.recoverStuck()
		s.claimSome(probe).fail(retryNow)
		s.wantNothingReady(skipping(deadRoute))
		c := s.claimSome(probe)
		for _, msg := range c.Messages() {
			s.wantEqual(fmt.Sprintf("whether the request allows %q", msg.Topic), probe.AllowsTopic(msg.Topic), true)
		}
		c.ack()
		delivered = append(delivered, c.ids...)
	}
	delivered = append(delivered, s.drain(claimRequest{Limit: largeLimit})...)
	s.wantSet("the probes, and the claims once the route is no longer skipped, deliver", delivered, ids...)
	s.wantSubsequence(delivered, append(line, "behind")...)
}

// suspectsAtTwoGaps has a backlog that one claim passes over as suspects, and the next may take.
func suspectsAtTwoGaps(s *scenario) {
	ids := s.commit(note("m").times(4 * ampleLimit)...)
	for range 2 {
		s.claimSome(claimRequest{Limit: largeLimit, Lease: moment, SuspectGap: 3}).expire()
	}
	var suspects []string
	for _, record := range s.lookup(ids...) {
		if record.Attempts.Gap() == 2 {
			suspects = append(suspects, record.ID)
		}
	}
	s.wantDrainSet(claimRequest{}, without(ids, suspects)...)
	for round := range 2 {
		s.wantDrain(claimRequest{Limit: 1, SuspectGap: 2}, s.commit(note(fmt.Sprint("ready-", round)))...)
		s.recoverStuck()
		s.wantNothingReady(claimRequest{Suspect: true, SuspectGap: 3})
		s.claimSome(claimRequest{Limit: 10, SuspectGap: 3}).release()
	}
	s.wantDrainSet(claimRequest{Limit: largeLimit, SuspectGap: 3}, suspects...)
}

func peekLeavesNoTrace(s *scenario) {
	s.needs(hintPeek)
	ids := s.commit(note("retrying"), note("claimed"), note("skipped").topic(deadTopic), note("blocked").key("k"), note("ready"), note("once"))
	s.crashTogether(ids[:5]...)
	s.crash("once", 1)
	take := func(id string) *claim {
		return s.claimFirst(claimRequest{Limit: 1, Suspect: true, IDs: []string{id}}, id)
	}
	take("retrying").fail(retryLater)
	take("blocked").fail(holdKey)
	claimed := take("claimed")

	req := peek
	req.SkipTopics, req.Lease = []string{deadTopic}, moment
	var open *claim
	s.wantUnchanged(ids, func() {
		s.claimFirst(req, "ready").close()
		open = s.claimFirst(req, "ready")
		s.wait(moment)
		s.wantEqual("what RecoverStuck frees after a peek", s.recoverStuck(), 0)
		s.wantNothingReady(claimRequest{Suspect: true, Peek: true, SuspectGap: 3})
	})

	// Closing a peek must not give back what another claim has taken since.
	ready := s.claimFirst(claimRequest{Limit: 1, Suspect: true, SkipTopics: req.SkipTopics}, "ready")
	s.wantUnchanged(ids, open.close)
	ready.ack()
	claimed.ack()
	s.wantNothingReady(req)
	s.claimFirst(peek, "skipped").close()
	req.SuspectGap = 1
	s.claimFirst(req, "once").close()
}

func clearedThroughEveryPath(s *scenario) {
	s.needs(hintClears)
	s.commit(note("a").key("k"), note("follower").key("k"))
	ordinary, suspect := claimRequest{Limit: 1}, claimRequest{Limit: 1, Suspect: true}
	take := func(req claimRequest, cleared int) *claim {
		c := s.claimFirst(req, "a")
		s.wantEqual("the claimed message's Cleared", c.Messages()[0].Cleared, cleared)
		return c
	}
	take(ordinary, 0).fail(reportBack)
	s.crash("a", 2)
	take(suspect, 0).fail(retryNow)
	take(suspect, 0).release()
	take(suspect, 0).fail(evtoutbox.Failure{ClearsSuspicion: true})
	s.wantState("a", evtoutbox.StatusRetrying, 5, 3, 2)
	s.wantNothingReady(suspect)

	// Nothing else changes it, and later crashes count from there.
	take(ordinary, 2).fail(retryNow)
	take(ordinary, 2).release()
	s.crash("a", 1)
	ordinary.Lease = moment
	stale := take(ordinary, 2)
	stale.expire()
	s.wantUnchanged([]string{"a"}, func() { s.wantError("Fail", stale.tryFail(reportBack), evtoutbox.ErrClaimLost) })
	s.wantNothingReady(claimRequest{})
	s.wantNothingReady(claimRequest{Suspect: true, SuspectGap: 3})
	c := take(suspect, 2)
	c.fail(reportBack)
	s.wantUnchanged([]string{"a"}, func() { _ = c.tryFail(reportBack) })
	s.wantState("a", evtoutbox.StatusRetrying, 9, 5, 4)
	s.wantCleared("a", 4)
	s.wantDrain(claimRequest{SuspectGap: 1}, "a", "follower")

	eachIsClearedByItsOwnFailure(s)
}

func eachIsClearedByItsOwnFailure(s *scenario) {
	ids := s.commit(note("cleared"), note("not cleared"))
	s.crashTogether(ids...)
	for left := ids; len(left) > 0; {
		c := s.claimSome(claimRequest{Limit: ampleLimit, IDs: left, SuspectGap: 3})
		var failures []evtoutbox.Failure
		for _, msg := range c.Messages() {
			failures = append(failures, evtoutbox.Failure{Message: msg, ClearsSuspicion: msg.ID == "cleared"})
		}
		s.did("%s: in one call, Fail %s, with ClearsSuspicion only for %q", c.name, brief(c.ids), "cleared")
		c.settled("Fail", nil, c.Fail(s.ctx, failures...))
		left = without(left, c.ids)
	}
	s.wantDrain(claimRequest{}, "cleared")
	s.wantDrain(claimRequest{Suspect: true}, "not cleared")
}

// repairResetsCleared matters because a Cleared that outlived the counters would hide
// the next crashes.
func repairResetsCleared(s *scenario) {
	s.needs(hintClears)
	ids := s.commit(note("retrying"), note("abandoned"), note("published"))
	s.crashTogether(ids...)
	for _, id := range ids {
		s.claimFirst(claimRequest{Limit: 1, IDs: []string{id}, Suspect: true}, id).fail(reportBack)
	}
	s.claimOne("retrying", forever).fail(retryLater)
	s.claimOne("abandoned", forever).fail(holdKey)
	s.claimOne("published", forever).ack()
	for _, record := range s.list(filter{IDs: ids[:2]}, ampleLimit) {
		s.wantEqual(fmt.Sprintf("Cleared, as List gives it for %q,", record.ID), record.Cleared, 2)
	}
	s.wantRepaired(evtoutbox.ActionRetry, ids[:2]...)
	s.wantRepaired(evtoutbox.ActionReplay, "published")
	s.wantCleared("retrying", 2)
	s.wantCleared("abandoned", 0)
	s.wantCleared("published", 0)
	s.wantDrainSet(claimRequest{}, ids...)
}

// pauseBeatsHints also runs on a store that ignores the hints.
func pauseBeatsHints(s *scenario) {
	s.commit(note("paused").topic(deadTopic), note("suspect").topic(deadTopic))
	s.crash("suspect", 2)
	s.setPaused(deadTopic, true)
	for _, req := range []claimRequest{{Only: &pattern{Pattern: deadTopic}}, {Only: &deadRoute}, newestProbe, peek, skipping(liveRoute)} {
		s.wantNothingReady(req)
	}
	s.setPaused(deadTopic, false)
	s.wantDrain(newestProbe, "paused")
	s.claimFirst(peek, "suspect").close()
}
