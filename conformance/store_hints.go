package conformance

import (
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// A store may ignore a hint. So a case first tries its hints in the plainest way,
// and goes on only if the store honours them. From then on it must do so exactly.

// hint is a field that a store may ignore.
type hint struct {
	name string

	// honoured tries the hint on an empty store, and leaves nothing to deliver. It
	// ends the case if the store neither honours the hint nor ignores it.
	honoured func(*scenario) bool
}

var (
	hintSkipPatterns = hint{"ClaimRequest.SkipPatterns", func(s *scenario) bool { return s.narrowsTo("SkipPatterns", skipping(liveRoute)) }}
	hintOnly         = hint{"ClaimRequest.Only", func(s *scenario) bool { return s.narrowsTo("Only", claimRequest{Only: &deadRoute}) }}
	hintNewest       = hint{"ClaimRequest.Newest", (*scenario).takesARecentMessage}
	hintPeek         = hint{"ClaimRequest.Peek", (*scenario).peeksWithoutOwning}
	hintClears       = hint{"Failure.ClearsSuspicion", (*scenario).clearsASuspect}
)

var (
	deadRoute = evtoutbox.TopicPattern{Pattern: "down.*"}
	liveRoute = evtoutbox.TopicPattern{Pattern: usualTopic}

	newestProbe = claimRequest{Limit: 1, Only: &deadRoute, Newest: true}
	peek        = claimRequest{Limit: 1, Suspect: true, Peek: true}

	reportBack = evtoutbox.Failure{Error: "answered", Counted: true, ClearsSuspicion: true}
)

const (
	deadTopic = "down.a"

	// recentMessages is how many of the last written count as recent.
	recentMessages = 100
)

func skipping(patterns ...evtoutbox.TopicPattern) claimRequest {
	return claimRequest{SkipPatterns: patterns}
}

// needs ends the case unless the store honours these hints.
func (s *scenario) needs(hints ...hint) {
	for _, h := range hints {
		switch {
		case h.honoured(s):
		case s.harness.RequireHints:
			s.failExpecting("the store honours "+h.name+", since the harness sets RequireHints", "it ignores that hint")
		default:
			panic(verdict{notRun: "the store ignores the hint " + h.name})
		}
	}
}

// narrowsTo tries a request that allows the dead topic and not the usual one.
func (s *scenario) narrowsTo(name string, req claimRequest) bool {
	ids := s.commit(note("outside "+name), note("within "+name).topic(deadTopic))
	got := s.drainExpecting(req, 1)
	if slices.Equal(got, ids[1:]) {
		s.wantDrain(claimRequest{}, ids[0])
		return true
	}
	s.wantSet("claims that ignore the hint deliver", got, ids...)
	return false
}

func (s *scenario) takesARecentMessage() bool {
	old := s.commit(note("old").topic(deadTopic).times(recentMessages / 2)...)
	recent := s.commit(note("recent").topic(deadTopic).times(recentMessages)...)
	s.claimOne(old[0], forever).fail(retryNow) // That rewrites it, but makes it no newer.
	c := s.claimSome(newestProbe)
	c.release()
	s.wantDrainSet(claimRequest{Limit: largeLimit}, slices.Concat(old, recent)...)
	return slices.Contains(recent, c.ids[0])
}

func (s *scenario) peeksWithoutOwning() (honoured bool) {
	ids := s.commit(note("first suspect"))
	s.crash(ids[0], 2)
	s.wantUnchanged(ids, func() {
		c := s.claimFirst(peek, ids...)
		if honoured = s.record(ids[0]).Status != evtoutbox.StatusProcessing; honoured {
			s.wantState(ids[0], evtoutbox.StatusPending, 2, 0, 0)
		} else {
			s.wantState(ids[0], evtoutbox.StatusProcessing, 3, 0, 0)
		}
		c.close()
	})
	s.wantDrain(claimRequest{Suspect: true}, ids...)
	return honoured
}

func (s *scenario) clearsASuspect() bool {
	id := s.commit(note("first cleared"))[0]
	s.crash(id, 2)
	s.claimFirst(claimRequest{Limit: 1, Suspect: true}, id).fail(reportBack)
	honoured := s.wantState(id, evtoutbox.StatusRetrying, 3, 1, 1).Cleared != 0
	if honoured {
		s.wantCleared(id, 2)
	}
	s.wantDrain(claimRequest{Suspect: !honoured}, id)
	return honoured
}

func (s *scenario) wantCleared(id string, cleared int) {
	s.wantEqual(fmt.Sprintf("Cleared, in the record of %q,", id), s.record(id).Cleared, cleared)
}
