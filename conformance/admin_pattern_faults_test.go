package conformance

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func (r *rig) PausesPatterns() bool { return true }

// narrowedBy applies one of the filter's fields in some way of its own, and says that it has.
func narrowedBy(field func(*filter) *string, matches func(text string, r evtoutbox.Record) bool) func(*rig) {
	return func(r *rig) {
		withFilter(func(f *filter) {
			text := *field(f)
			if *field(f) = ""; text == "" {
				return
			}
			all, _ := r.inner.Lookup(context.Background(), r.writtenIDs()...)
			all = slices.DeleteFunc(matching(all, *f), func(m evtoutbox.Record) bool { return !matches(text, m) })
			*f = filter{IDs: append(recordIDs(all), "no such ID"), TopicPattern: "*"}
		})(r)
	}
}

// sloppyMatches are the ways to misread a pattern.
var sloppyMatches = map[string]func(pattern, topic string) bool{
	"is read as LIKE": func(p, topic string) bool {
		return regexp.MustCompile("^" + strings.NewReplacer("%", ".*", "_", ".").Replace(starsOnly(p)) + "$").MatchString(topic)
	},
	"is read as a glob": func(p, topic string) bool { matches, _ := path.Match(p, topic); return matches },
	"ignores case": func(p, topic string) bool {
		return pattern{Pattern: strings.ToLower(p)}.Matches(strings.ToLower(topic))
	},
	"matches a prefix":   func(p, topic string) bool { return pattern{Pattern: p + "*"}.Matches(topic) },
	"is compared as is":  func(p, topic string) bool { return p == topic },
	"matches everything": func(string, string) bool { return true },
}

func patternFaults() (faults []storeFault) {
	const narrowed = "listed/topic_pattern_and_whole_error summarized/topic_pattern_and_whole_error"
	for name, matches := range sloppyMatches {
		faults = append(faults,
			storeFault{"a filter's pattern " + name, narrowed, narrowedBy(func(f *filter) *string { return &f.TopicPattern },
				func(p string, r evtoutbox.Record) bool { return matches(p, r.Topic) })},
			storeFault{"a paused pattern " + name, "paused/pattern_is_plain_text_and_stars", pausedBy(func(q *claimRequest, paused []string) {
				q.SkipTopics = slices.DeleteFunc(slices.Concat(trickyTexts, nearTexts), func(topic string) bool {
					return !slices.ContainsFunc(paused, func(entry string) bool {
						return matches(strings.TrimPrefix(entry, "pattern:"), topic)
					})
				})
			})})
	}
	for name, matches := range map[string]func(lastError, text string) bool{
		"matches a part":  strings.Contains,
		"ignores case":    strings.EqualFold,
		"ignores padding": func(lastError, text string) bool { return lastError == strings.TrimSpace(text) },
		"is ignored":      func(string, string) bool { return true },
	} {
		faults = append(faults, storeFault{"the whole error " + name, narrowed, narrowedBy(func(f *filter) *string { return &f.ErrorEquals },
			func(text string, r evtoutbox.Record) bool { return matches(r.LastError, text) })})
	}
	return append(faults,
		storeFault{"a claim by ID ignores a paused pattern", "paused/pattern_holds_topics_to_come", func(r *rig) {
			r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
				if paused, _ := r.inner.PausedTopics(ctx); len(req.IDs) > 0 && len(paused) > 0 {
					_ = r.inner.SetPaused(ctx, paused[0], false)
					defer func() { _ = r.inner.SetPaused(ctx, paused[0], true) }()
				}
				return r.inner.Claim(ctx, req)
			}
		}},
		storeFault{"a paused pattern is never lifted", "paused/pattern_holds_topics_to_come paused/pattern_and_a_backlog", func(r *rig) {
			r.setPaused = func(ctx context.Context, topic string, _ bool) error { return r.inner.SetPaused(ctx, topic, true) }
		}})
}
