package conformance

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// ignoring has, for each hint, a store that ignores it and a case that needs it.
var ignoring = map[string]struct {
	neededBy string
	variant  func(*rig)
}{
	"ClaimRequest.SkipPatterns": {"outage/skipped_patterns", withRequest(func(q *claimRequest) { q.SkipPatterns = nil })},
	"ClaimRequest.Only":         {"outage/only_one_pattern", withRequest(func(q *claimRequest) { q.Only = nil })},
	"ClaimRequest.Newest":       {"outage/newest", withRequest(func(q *claimRequest) { q.Newest = false })},
	"ClaimRequest.Peek":         {"isolated/peek", withRequest(func(q *claimRequest) { q.Peek = false })},
	"Failure.ClearsSuspicion":   {"isolated/cleared", neverClears},

	"Filter.TopicPattern and Filter.ErrorEquals": {"listed/topic_pattern_and_whole_error", neverNarrows},
}

var neverNarrows = withFilter(func(f *filter) { f.TopicPattern, f.ErrorEquals = "", "" })

var neverClears = withFailures(func(_ []evtoutbox.Failure, f *evtoutbox.Failure) { f.ClearsSuspicion = false })

func ignoresEveryHint(r *rig) {
	withRequest(func(q *claimRequest) { q.SkipPatterns, q.Only, q.Newest, q.Peek = nil, nil, false, false })(r)
	neverClears(r)
	neverNarrows(r)
}

func TestAnIgnoredHintIsNamedAndFailsOnlyIfRequired(t *testing.T) {
	for name, store := range ignoring {
		t.Run(name, func(t *testing.T) {
			harness := riggedHarness(store.variant)
			assert.Equal(t, verdict{notRun: "the store ignores the hint " + name}, checkStoreCase(t, store.neededBy, harness))
			for _, c := range slices.Concat(hintCases(), modelCases()) {
				assert.Nil(t, checkStoreCase(t, c.name, harness).violation, c.name)
			}

			harness.RequireHints = true
			result := checkStoreCase(t, store.neededBy, harness)
			require.NotNil(t, result.violation)
			assert.Contains(t, result.violation.expected, name)
		})
	}
}

func hintFaults() []storeFault {
	const patternCases = "outage/skipped_patterns outage/only_one_pattern"
	return []storeFault{
		{"pattern is read as LIKE", patternCases, matchedAs(func(p string) string {
			return "^" + strings.NewReplacer(`\*`, ".*", "%", ".*", "_", ".").Replace(regexp.QuoteMeta(p)) + "$"
		})},
		{"pattern is read as a regular expression", patternCases, matchedAs(func(p string) string { return "^" + strings.ReplaceAll(p, "*", ".*") + "$" })},
		{"pattern ignores case", patternCases, matchedAs(func(p string) string { return "(?i)^" + starsOnly(p) + "$" })},
		{"pattern matches a prefix", patternCases, matchedAs(func(p string) string { return "^" + starsOnly(p) })},
		{"pattern is read as a glob", patternCases, matchedBy(func(p, topic string) bool { matches, _ := path.Match(p, topic); return matches })},
		{"star is plain text", "outage/only_one_pattern model/with_retention", matchedBy(func(p, topic string) bool { return p == topic })},
		{"exceptions are dropped", "outage/skipped_patterns independent/dead_route", withRequest(func(q *claimRequest) {
			q.SkipPatterns = slices.Clone(q.SkipPatterns)
			for i := range q.SkipPatterns {
				q.SkipPatterns[i].Except = nil
			}
		})},
		{"only the first pattern is skipped", "outage/skipped_patterns",
			withRequest(func(q *claimRequest) { q.SkipPatterns = q.SkipPatterns[:min(1, len(q.SkipPatterns))] })},
		{"Only overrides SkipTopics", "outage/only_one_pattern outage/newest", withRequest(func(q *claimRequest) {
			if q.Only != nil {
				q.SkipTopics = nil
			}
		})},
		{"skipped route never comes back", "independent/dead_route outage/skipped_patterns model/with_retention", func(r *rig) {
			var parked []pattern
			withRequest(func(q *claimRequest) { parked = append(parked, q.SkipPatterns...); q.SkipPatterns = parked })(r)
		}},
		{"probe does not see what was set aside", "independent/dead_route", func(r *rig) {
			var parked []pattern
			withRequest(func(q *claimRequest) {
				if q.Only == nil {
					parked = q.SkipPatterns
				} else {
					q.SkipPatterns = parked
				}
			})(r)
		}},
		{"suspects that were set aside never come back", "independent/suspects_at_two_gaps", func(r *rig) {
			lowest := 1000
			withRequest(func(q *claimRequest) { lowest = min(lowest, q.WithDefaults().SuspectGap); q.SuspectGap = lowest })(r)
		}},
		{"Only passes a head on another topic", "outage/only_one_pattern", overtakes(func(q claimRequest) bool { return q.Only != nil })},
		{"Newest passes a key's head", "outage/newest independent/dead_route", overtakes(func(q claimRequest) bool { return q.Newest })},
		{"Newest looks only at recent messages", "outage/newest", func(r *rig) {
			r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
				if ids := r.writtenIDs(); req.Newest {
					return r.claimAmong(ctx, req, ids[max(0, len(ids)-recentMessages):])
				}
				return r.inner.Claim(ctx, req)
			}
		}},
		{"Newest takes a failing message again", "outage/newest", func(r *rig) {
			r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
				if ids := r.writtenIDs(); req.Newest {
					if last, _ := r.claimAmong(ctx, req, ids[len(ids)-1:]); len(last.Messages()) > 0 {
						return last, nil
					}
				}
				return r.inner.Claim(ctx, req)
			}
		}},
		{"probe takes a paused topic", "paused/beats_hints", func(r *rig) {
			withRequest(func(q *claimRequest) {
				if q.Only != nil {
					_ = r.inner.SetPaused(context.Background(), q.Only.Pattern, false)
				}
			})(r)
		}},
	}
}

func suspectHintFaults() []storeFault {
	type failure = evtoutbox.Failure
	return []storeFault{
		{"peek owns a message and is not closed", "isolated/peek", func(r *rig) {
			withRequest(func(q *claimRequest) { q.Peek = false })(r)
			withBatch(func(_ *rig, b *rigBatch) {
				if b.request.Peek {
					b.close = func(context.Context) error { return nil }
				}
			})(r)
		}},
		{"peek finds nothing", "isolated/peek paused/beats_hints", withPeek(func(q *claimRequest) { q.Limit = 0 })},
		{"peek ignores SkipTopics", "isolated/peek", withPeek(func(q *claimRequest) { q.SkipTopics = nil })},
		{"peek ignores SuspectGap", "isolated/peek", withPeek(func(q *claimRequest) { q.SuspectGap = 0 })},
		{"closing a peek releases by ID", "isolated/peek", func(r *rig) {
			var last evtoutbox.Batch
			withBatch(func(_ *rig, b *rigBatch) {
				if !b.request.Peek {
					last = b.inner
				} else if len(b.messages) > 0 {
					b.close = func(ctx context.Context) error { return last.Release(ctx, b.messages...) }
				}
			})(r)
		}},

		{"every failure clears", "isolated/cleared model/with_retention", withFailures(func(_ []failure, f *failure) { f.ClearsSuspicion = true })},
		{"one failure clears the whole call", "isolated/cleared", withFailures(func(all []failure, f *failure) { f.ClearsSuspicion = all[0].ClearsSuspicion })},
		{"only a counted failure clears", "isolated/cleared", withFailures(func(_ []failure, f *failure) { f.ClearsSuspicion = f.ClearsSuspicion && f.Counted })},
		{"clearing changes the counters", "isolated/cleared", withRecords(func(r *evtoutbox.Record) { r.Attempts.Finished += r.Cleared; r.Cleared = 0 })},
		{"Cleared includes the attempt that reported", "isolated/cleared", withRecords(func(r *evtoutbox.Record) { r.Cleared += min(r.Cleared, 1) })},
		{"Lookup leaves out Cleared", "isolated/cleared", withRecords(func(r *evtoutbox.Record) { r.Cleared = 0 })},
		{"claim leaves out Cleared", "isolated/cleared", withBatch(func(_ *rig, b *rigBatch) {
			for i := range b.messages {
				b.messages[i].Cleared = 0
			}
		})},
		{"List leaves out Cleared", "repaired/resets_Cleared", withPage(func(_ *rig, _ listRequest, page *evtoutbox.Page) {
			for i := range page.Records {
				page.Records[i].Cleared = 0
			}
		})},
		{"repair keeps Cleared", "repaired/resets_Cleared", func(r *rig) {
			most := map[string]int{}
			withRecords(func(r *evtoutbox.Record) { most[r.ID] = max(most[r.ID], r.Cleared); r.Cleared = most[r.ID] })(r)
		}},
	}
}

func withPeek(change func(*claimRequest)) func(*rig) {
	return withRequest(func(q *claimRequest) {
		if q.Peek {
			change(q)
		}
	})
}

func starsOnly(pattern string) string {
	return strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")
}

func matchedAs(expression func(pattern string) string) func(*rig) {
	return matchedBy(func(pattern, topic string) bool {
		matches, _ := regexp.MatchString(expression(pattern), topic)
		return matches
	})
}

// matchedBy turns a request's patterns into the topics that they rule out.
func matchedBy(match func(pattern, topic string) bool) func(*rig) {
	return func(r *rig) {
		topics := map[string]bool{}
		withWrite(func(m *evtoutbox.Message) { topics[m.Topic] = true })(r)
		withRequest(func(q *claimRequest) {
			for topic := range topics {
				matches := func(p pattern) bool {
					return match(p.Pattern, topic) && !slices.ContainsFunc(p.Except, func(except string) bool { return match(except, topic) })
				}
				if q.Only != nil && !matches(*q.Only) || slices.ContainsFunc(q.SkipPatterns, matches) {
					q.SkipTopics = append(slices.Clip(q.SkipTopics), topic)
				}
			}
			q.Only, q.SkipPatterns = nil, nil
		})(r)
	}
}

// overtakes keeps the order of a key itself, and forgets to for some requests.
func overtakes(forgets func(claimRequest) bool) func(*rig) {
	return func(r *rig) {
		keys := map[string]string{}
		withWrite(func(m *evtoutbox.Message) { keys[m.ID], m.Key = m.Key, "" })(r)
		r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
			if forgets(req) {
				return r.inner.Claim(ctx, req)
			}
			records, _ := r.inner.Lookup(ctx, r.writtenIDs()...)
			heads, met := []string{"no such ID"}, map[string]bool{}
			for _, record := range records {
				key := keys[record.ID]
				if (key == "" || !met[key]) && (len(req.IDs) == 0 || slices.Contains(req.IDs, record.ID)) {
					heads = append(heads, record.ID)
				}
				met[key] = true
			}
			req.IDs = heads
			return r.inner.Claim(ctx, req)
		}
	}
}
