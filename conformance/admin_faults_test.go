package conformance

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

type (
	listRequest = evtoutbox.ListRequest
	records     = []evtoutbox.Record
)

func adminFaults() []storeFault {
	return slices.Concat(listFaults(), summaryFaults(), repairFaults(), pauseFaults(), patternFaults())
}

func withFilter(change func(*filter)) func(*rig) {
	return func(r *rig) {
		list := r.list
		r.list = func(ctx context.Context, req listRequest) (evtoutbox.Page, error) {
			change(&req.Filter)
			return list(ctx, req)
		}
		r.summarize = func(ctx context.Context, req summaryRequest) ([]evtoutbox.Group, error) {
			change(&req.Filter)
			return r.inner.Summarize(ctx, req)
		}
	}
}

// withErrorMatch finds the error text in some way of its own.
func withErrorMatch(matches func(lastError, text string) bool) func(*rig) {
	return func(r *rig) {
		withFilter(func(f *filter) {
			if f.ErrorContains == "" {
				return
			}
			all, _ := r.inner.Lookup(context.Background(), r.writtenIDs()...)
			all = slices.DeleteFunc(all, func(m evtoutbox.Record) bool { return !matches(m.LastError, f.ErrorContains) })
			f.IDs, f.ErrorContains = append(recordIDs(all), "no such ID"), ""
		})(r)
	}
}

func withPage(change func(*rig, listRequest, *evtoutbox.Page)) func(*rig) {
	return func(r *rig) {
		r.list = func(ctx context.Context, req listRequest) (evtoutbox.Page, error) {
			page, err := r.inner.List(ctx, req)
			change(r, req, &page)
			return page, err
		}
	}
}

func listFaults() []storeFault {
	return []storeFault{
		{"list is sorted by ID", "listed/in_the_order_written", withPage(func(_ *rig, _ listRequest, p *evtoutbox.Page) {
			slices.SortFunc(p.Records, func(a, b evtoutbox.Record) int { return strings.Compare(a.ID, b.ID) })
		})},
		{"a full page always has a Next", "listed/in_the_order_written", withPage(func(_ *rig, req listRequest, p *evtoutbox.Page) {
			if p.Next == "" && len(p.Records) == req.Limit {
				p.Next = "1000000"
			}
		})},
		{"list stops at the driver's first batch", "listed/a_full_page", withPage(func(_ *rig, _ listRequest, p *evtoutbox.Page) {
			p.Records = p.Records[:min(101, len(p.Records))]
		})},
		{"list reads payloads", "listed/as_lookup_but_for_the_payload", withPage(func(r *rig, _ listRequest, p *evtoutbox.Page) {
			p.Records, _ = r.inner.Lookup(context.Background(), recordIDs(p.Records)...)
		})},
		{"paging by OFFSET", "listed/paging_while_messages_change listed/bad_position", func(r *rig) {
			r.list = func(ctx context.Context, req listRequest) (page evtoutbox.Page, _ error) {
				offset, _ := strconv.Atoi(req.After)
				all, err := r.inner.List(ctx, listRequest{Filter: req.Filter, Limit: 1 << 20})
				if page.Records = all.Records[min(offset, len(all.Records)):]; len(page.Records) > req.Limit {
					page.Records, page.Next = page.Records[:req.Limit], strconv.Itoa(offset+req.Limit)
				}
				return page, err
			}
		}},
		{"InLine is ignored", "listed/each_filter summarized/each_filter", withFilter(func(f *filter) { f.InLine = false })},
		{"only the first status counts", "listed/each_filter", withFilter(func(f *filter) { f.Statuses = f.Statuses[:min(1, len(f.Statuses))] })},
		{"Before includes its time", "listed/time_bounds", withFilter(func(f *filter) {
			if !f.Before.IsZero() {
				f.Before = f.Before.Add(1)
			}
		})},
		{"error text ignores case", "listed/each_filter", withErrorMatch(func(lastError, text string) bool {
			return strings.Contains(strings.ToLower(lastError), strings.ToLower(text))
		})},
		{"error text is a regular expression", "listed/text_stays_text summarized/text_stays_text", withErrorMatch(func(lastError, text string) bool {
			matched, _ := regexp.MatchString(text, lastError)
			return matched
		})},
		{"error text is a LIKE pattern", "listed/text_stays_text", withErrorMatch(func(lastError, text string) bool {
			return regexp.MustCompile(strings.NewReplacer("%", ".*", "_", ".").Replace(regexp.QuoteMeta(text))).MatchString(lastError)
		})},
		{"text ends at a NUL", "listed/text_that_no_message_can_have", withFilter(func(f *filter) { f.Key, _, _ = strings.Cut(f.Key, "\x00") })},
		{"pause ignores its context", "graceful/administration_with_an_ended_context", func(r *rig) {
			r.setPaused = func(ctx context.Context, topic string, paused bool) error {
				return r.inner.SetPaused(context.WithoutCancel(ctx), topic, paused)
			}
		}},
	}
}

func withGroups(change func([]evtoutbox.Group) []evtoutbox.Group) func(*rig) {
	return func(r *rig) {
		r.summarize = func(ctx context.Context, req summaryRequest) ([]evtoutbox.Group, error) {
			groups, err := r.inner.Summarize(ctx, req)
			return change(groups), err
		}
	}
}

func summaryFaults() []storeFault {
	type groups = []evtoutbox.Group
	return []storeFault{
		{"groups are sorted by value", "summarized/each_grouping", withGroups(func(all groups) groups {
			slices.SortFunc(all, func(a, b evtoutbox.Group) int { return strings.Compare(a.Value, b.Value) })
			return all
		})},
		{"equal groups follow a collation", "summarized/text_stays_text", withGroups(func(all groups) groups {
			slices.SortFunc(all, func(a, b evtoutbox.Group) int {
				return strings.Compare(strings.ToLower(a.Value), strings.ToLower(b.Value))
			})
			return all
		})},
		{"an aggregate of nothing is one row", "summarized/each_grouping", withGroups(func(all groups) groups {
			return append(all, make(groups, max(0, 1-len(all)))...)
		})},
		{"every group has the oldest age of all", "summarized/oldest_undelivered", withGroups(func(all groups) groups {
			for i := range all {
				all[i].OldestUndelivered = all[0].OldestUndelivered
			}
			return all
		})},
	}
}

type repairFunc = func(context.Context, evtoutbox.Action, ...evtoutbox.Record) ([]string, error)

// afterRepair does something more with what an action has changed.
func afterRepair(of evtoutbox.Action, more func(ctx context.Context, r *rig, changed []string)) func(*rig) {
	return func(r *rig) {
		r.repair = func(ctx context.Context, action evtoutbox.Action, listed ...evtoutbox.Record) ([]string, error) {
			changed, err := r.inner.Repair(ctx, action, listed...)
			if action == of && len(changed) > 0 {
				more(ctx, r, changed)
			}
			return changed, err
		}
	}
}

func withRepair(repair func(r *rig) repairFunc) func(*rig) {
	return func(r *rig) { r.repair = repair(r) }
}

func repairFaults() []storeFault {
	type action = evtoutbox.Action
	return []storeFault{
		{"repair goes by ID alone", "repaired/status_changed_since_the_listing", withRepair(func(r *rig) repairFunc {
			return func(ctx context.Context, a action, listed ...evtoutbox.Record) ([]string, error) {
				now, _ := r.inner.Lookup(ctx, recordIDs(listed)...)
				return r.inner.Repair(ctx, a, now...)
			}
		})},
		{"a lease that has run out counts as no owner", "repaired/never_in_flight", withRepair(func(r *rig) repairFunc {
			return func(ctx context.Context, a action, listed ...evtoutbox.Record) ([]string, error) {
				_, _ = r.inner.RecoverStuck(ctx)
				return r.inner.Repair(ctx, a, listed...)
			}
		})},
		{"cancel is discard", "repaired/cancel_of_each_status", withRepair(func(r *rig) repairFunc {
			return func(ctx context.Context, a action, listed ...evtoutbox.Record) ([]string, error) {
				return r.inner.Repair(ctx, action(strings.Replace(string(a), "cancel", "discard", 1)), listed...)
			}
		})},
		{
			"repair reports all that it was given",
			"repaired/nothing_to_do repaired/discard_of_each_status repaired/replays_are_counted",
			withRepair(func(r *rig) repairFunc {
				return func(ctx context.Context, a action, listed ...evtoutbox.Record) ([]string, error) {
					return recordIDs(listed), errorOf(r.inner.Repair(ctx, a, listed...))
				}
			}),
		},
		{"repair reads and then writes", "repaired/racing_a_claim", func(r *rig) {
			withRequest(func(*claimRequest) { time.Sleep(moment) })(r)
			r.repair = func(ctx context.Context, a action, listed ...evtoutbox.Record) ([]string, error) {
				time.Sleep(2 * moment)
				for _, record := range listed {
					if owner := r.latestOwner(claimed{Message: record.Message}); owner != nil {
						_ = owner.Close(ctx)
					}
				}
				return r.inner.Repair(ctx, a, listed...)
			}
		}},
		{"repair writes in no order", "repaired/seen_in_order", withRepair(func(r *rig) repairFunc {
			return func(ctx context.Context, a action, listed ...evtoutbox.Record) (all []string, _ error) {
				for _, record := range slices.Backward(listed) {
					changed, _ := r.inner.Repair(ctx, a, record)
					all = append(all, changed...)
					time.Sleep(time.Millisecond)
				}
				return all, nil
			}
		})},
		{"retry leaves the gap", "repaired/retry_clears_a_suspect repaired/retry_of_each_status", afterRepair(evtoutbox.ActionRetry, func(ctx context.Context, r *rig, changed []string) {
			for range 2 {
				_, _ = r.inner.Claim(ctx, claimRequest{Limit: 1, IDs: changed, Lease: 1})
				time.Sleep(moment)
				_, _ = r.inner.RecoverStuck(ctx)
			}
		})},
		{"followers stay parked until the sweep", "repaired/a_head_frees_its_followers repaired/discard_in_the_middle_of_a_key", func(r *rig) {
			parked := false
			afterRepair(evtoutbox.ActionDiscard, func(context.Context, *rig, []string) { parked = true })(r)
			withRequest(func(q *claimRequest) {
				if parked {
					q.Limit = 0
				}
			})(r)
			r.recoverStuck = func(ctx context.Context) (int, error) { parked = false; return r.inner.RecoverStuck(ctx) }
		}},
		{"a replay is enqueued again", "repaired/keeps_its_place repaired/replay_of_each_status", afterRepair(evtoutbox.ActionReplay, func(ctx context.Context, r *rig, changed []string) {
			replayed, _ := r.inner.Lookup(ctx, changed...)
			_, _ = r.inner.Repair(ctx, evtoutbox.ActionDiscard, replayed...)
			tx := r.beginInner()
			for _, record := range replayed {
				_, _ = tx.Enqueue(ctx, record.Message)
			}
			_ = tx.Commit(ctx)
		})},
		{"claims do not read Replays", "repaired/replays_are_counted", withBatch(func(_ *rig, b *rigBatch) {
			for i := range b.messages {
				b.messages[i].Replays = 0
			}
		})},
		{"a replay keeps its expiry", "repaired/a_replay_does_not_expire", afterRepair(evtoutbox.ActionReplay, func(_ context.Context, r *rig, changed []string) {
			r.purge = func(ctx context.Context, limit int) (int, error) {
				replayed, _ := r.inner.Lookup(ctx, changed...)
				gone, _ := r.inner.Repair(ctx, evtoutbox.ActionDiscard, replayed...)
				purged, err := r.inner.Purge(ctx, limit)
				return purged + len(gone), err
			}
		})},
		{"IDs are joined by commas", "repaired/text_stays_text", withRepair(func(r *rig) repairFunc {
			return func(ctx context.Context, a action, listed ...evtoutbox.Record) ([]string, error) {
				var split records
				for id := range strings.SplitSeq(strings.Join(recordIDs(listed), ","), ",") {
					split = append(split, listedAs(id, listed[0].Status))
				}
				return r.inner.Repair(ctx, a, split...)
			}
		})},
	}
}

// pausedBy keeps the paused topics itself, and applies them as it is told.
func pausedBy(apply func(req *claimRequest, paused []string)) func(*rig) {
	return func(r *rig) {
		var paused []string
		r.setPaused = func(_ context.Context, topic string, on bool) error {
			if paused = without(paused, []string{topic}); on {
				paused = append(paused, topic)
			}
			return nil
		}
		withRequest(func(q *claimRequest) { apply(q, paused) })(r)
	}
}

func pausedUnless(exempt func(*claimRequest) bool) func(*rig) {
	return pausedBy(func(q *claimRequest, paused []string) {
		if !exempt(q) {
			q.SkipTopics = slices.Concat(q.SkipTopics, paused)
		}
	})
}

func pauseFaults() []storeFault {
	return []storeFault{
		{"a claim by ID ignores a pause", "paused/for_a_claim_by_ID", pausedUnless(func(q *claimRequest) bool { return len(q.IDs) > 0 })},
		{"a claim of a suspect ignores a pause", "paused/for_a_suspect", pausedUnless(func(q *claimRequest) bool { return q.Suspect })},
		{"paused topics are appended to the caller's", "paused/until_resumed", pausedBy(func(q *claimRequest, paused []string) {
			q.SkipTopics = append(q.SkipTopics, paused...)
		})},
		{"a pause is never lifted", "paused/until_resumed paused/keys_that_span_topics paused/what_is_in_flight_finishes paused/a_backlog_hides_nothing", func(r *rig) {
			r.setPaused = func(ctx context.Context, topic string, _ bool) error { return r.inner.SetPaused(ctx, topic, true) }
		}},
		{"paused topics are read, changed and written back", "paused/topics_are_listed", func(r *rig) {
			var writing sync.Mutex
			r.setPaused = func(ctx context.Context, topic string, paused bool) error {
				read, _ := r.inner.PausedTopics(ctx)
				time.Sleep(moment)
				writing.Lock()
				defer writing.Unlock()
				now, _ := r.inner.PausedTopics(ctx)
				for _, lost := range without(now, read) {
					_ = r.inner.SetPaused(ctx, lost, false)
				}
				return r.inner.SetPaused(ctx, topic, paused)
			}
		}},
	}
}
