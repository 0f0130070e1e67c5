package conformance

import (
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var hintNarrowing = hint{"Filter.TopicPattern and Filter.ErrorEquals", (*scenario).saysItNarrows}

func adminPatternCases() []storeCase {
	return []storeCase{
		{name: "listed/topic_pattern_and_whole_error", run: func(s *scenario) {
			s.needs(hintNarrowing)
			all := s.commitNearTexts()
			s.wantListsAsMatches(all, []filter{{TopicPattern: "a*"}})
			for _, f := range narrowFilters() {
				s.wantOrder("List finds what Filter.Matches picks", recordIDs(s.list(f, ampleLimit)), recordIDs(matching(all, f))...)
			}
		}},
		{name: "summarized/topic_pattern_and_whole_error", run: func(s *scenario) {
			s.needs(hintNarrowing)
			all := s.commitNearTexts()
			for i, f := range narrowFilters() {
				s.wantGroups(all, summaryRequest{Filter: f, By: everyGrouping[i%len(everyGrouping)], Limit: ampleLimit})
			}
		}},
		{name: "paused/pattern_holds_topics_to_come", run: pausedPatternHoldsTopicsToCome},
		{name: "paused/pattern_is_plain_text_and_stars", run: pausedPatternsMatchAsRoutesDo},
		{name: "paused/pattern_and_a_backlog", run: pausedPatternAndABacklog},
	}
}

// saysItNarrows reads Group.Narrowed, since that is what [evtoutbox.Admin] trusts.
func (s *scenario) saysItNarrows() bool {
	ids := s.commit(note("first narrowed"))
	groups := s.summarize(summaryRequest{Filter: filter{TopicPattern: "*"}, Limit: 1})
	s.wantEqual("the number of groups", len(groups), 1)
	s.wantRepaired(evtoutbox.ActionDiscard, ids...)
	return groups[0].Narrowed
}

// nearTexts differ from each other, and from trickyTexts, by what a sloppy match overlooks.
var nearTexts = []string{"abcd", "xabc", "ab", "a.b.c", "a!c", "a!%c", "[a", "É", "a c", "abc: more", "😀", "😁"}

var trickyPatterns = []string{
	"*", "**", "abc", "a*", "A*", "*c", "*C", "a*c", "*b*", "a*b*c", "ab*bc", "a.*", "*.c", "a%*", "*%c", "a_*", "*_c", "a?*", "*?c", "a!*c",
	"[a*", "[a-c]*", "*[a-c]", "^*", "(*", `a\*`, `*\`, `*\c`, `\E*`, "*'*", "$*", "{a,*", "*é", "e*", "日*", "*本", "*😀", "a *", "never*",
}

func narrowFilters() []filter {
	filters := []filter{
		{TopicPattern: "a*", Topic: "abc"}, {TopicPattern: "x*", Topic: "abc"}, {TopicPattern: "a*", IDs: []string{"abc", "xabc"}},
		{TopicPattern: "a*", ErrorEquals: "ab"}, {ErrorEquals: "abc", IDs: []string{"abc", "abcd"}}, {ErrorEquals: "abc "},
		{TopicPattern: "a*", Statuses: everyStatus[4:]}, {ErrorEquals: "abc", Statuses: everyStatus[1:2]},
	}
	for _, pattern := range trickyPatterns {
		filters = append(filters, filter{TopicPattern: pattern})
	}
	for _, text := range []string{"abc", "ABC", "a%c", "a_c", "a*", `a\c`, "it's", "$topic", "e", "😀"} {
		filters = append(filters, filter{ErrorEquals: text})
	}
	return filters
}

// commitNearTexts stores messages that have such a text as topic and error, and one with no error.
func (s *scenario) commitNearTexts() []evtoutbox.Record {
	all := s.commitTrickyTexts()
	for _, text := range nearTexts {
		s.commit(note(text).topic(text))
		s.claimOne(text, forever).fail(failureWith(retryLater, text))
	}
	return slices.Concat(all, s.lookup(nearTexts...), s.lookup(s.commit(note("untried").topic("abc"))...))
}

func (s *scenario) setPausedPattern(pattern string, paused bool) {
	if !abilityOf[evtoutbox.PatternPauser](s).PausesPatterns() {
		panic(verdict{notRun: "the store does not pause patterns"})
	}
	s.setPaused("pattern:"+pattern, paused)
}

func pausedPatternHoldsTopicsToCome(s *scenario) {
	s.commit(note("suspect").topic("down.old"))
	s.crash("suspect", 2)
	s.setPausedPattern(deadRoute.Pattern, true)
	s.wantPaused("pattern:" + deadRoute.Pattern)
	ids := s.commit(note("ahead").key("k"), note("held").key("k").topic(deadTopic), note("behind").key("k"), note("flows").topic("downstream"))
	s.wantDrainSet(claimRequest{}, "ahead", "flows")
	for _, req := range []claimRequest{{IDs: ids}, {Suspect: true}, peek, {Only: &deadRoute}, {Only: &pattern{Pattern: deadTopic}}, newestProbe} {
		s.wantNothingReady(req)
	}
	s.setPaused(deadTopic, false)
	s.wantNothingReady(claimRequest{})

	s.setPausedPattern(deadRoute.Pattern, false)
	s.wantPaused()
	s.wantDrain(claimRequest{}, "held", "behind")
	s.wantDrain(claimRequest{Suspect: true}, "suspect")
}

func pausedPatternsMatchAsRoutesDo(s *scenario) {
	var drafts []draft
	for i, topic := range slices.Concat(trickyTexts, nearTexts) {
		drafts = append(drafts, note(fmt.Sprint("m-", i)).topic(topic))
	}
	// Each pattern is resumed in turn, and lets go what only it still held.
	patterns := []string{"*", "a*", "a*c", "A*", "a.*", "*%c", "a_*", "a?*", "a!*c", "[a-c]*", `a\*`, `*\`, "*é", "日*"}
	for _, pattern := range patterns {
		s.setPausedPattern(pattern, true)
	}
	s.commit(drafts...)
	s.wantNothingReady(claimRequest{})
	for i, resumed := range patterns {
		var freed []string
		drafts = slices.DeleteFunc(drafts, func(d draft) bool {
			held := slices.ContainsFunc(patterns[i+1:], func(p string) bool { return pattern{Pattern: p}.Matches(d.Topic) })
			if !held {
				freed = append(freed, d.ID)
			}
			return !held
		})
		s.setPausedPattern(resumed, false)
		s.wantDrainSet(claimRequest{}, freed...)
	}
}

// pausedPatternAndABacklog gives the store time to set the messages aside, where a route's own claims must find them.
func pausedPatternAndABacklog(s *scenario) {
	s.setPausedPattern("down.*", true)
	drafts := note("down").times(400) // Enough to be worth setting aside.
	var line []string
	for i := range drafts {
		if drafts[i].Topic = fmt.Sprint("down.", i%3); i%2 == 0 {
			drafts[i].Key, line = "k", append(line, drafts[i].ID)
		}
	}
	ids, ofTheRoute := s.commit(drafts...), claimRequest{Limit: largeLimit, Only: &deadRoute}
	s.wantDrain(claimRequest{Limit: 1}, s.commit(note("ready"))...)
	s.recoverStuck()
	s.wantNothingReady(claimRequest{})
	s.wantNothingReady(ofTheRoute)

	s.setPausedPattern("down.*", false)
	delivered := s.drain(ofTheRoute)
	s.wantSet("once the pattern is resumed, claims deliver", delivered, ids...)
	s.wantSubsequence(delivered, line...)
}
