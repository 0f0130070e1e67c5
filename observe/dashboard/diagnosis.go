package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/observe/internal/sample"
)

// unreadable is the one cause that the dashboard adds to a diagnosis.
const unreadable inspect.Cause = "unreadable"

// staleAfter is longer than any pause between readings.
const staleAfter = 2 * time.Minute

// current returns the cache's latest result, with an error if that is from an earlier visit.
func current[T any](cache *sample.Cache[T], interval time.Duration) sample.Result[T] {
	result := cache.Latest()
	if result.Err == nil && time.Since(result.At) > interval+staleAfter {
		result.Err = sample.ErrNotYet
	}
	return result
}

func (t *table) reading() sample.Result[snapshot] { return current(t.snapshots, t.cfg.SampleInterval) }

// refresh reads what is due for a viewer who is waiting. The queues are read side by side, so
// that a slow one does not hide the others.
func (d *Dashboard) refresh(ctx context.Context) {
	d.outbox.snapshots.Get(ctx)
	var readers sync.WaitGroup
	for _, queue := range d.storedQueues() {
		if queue.err == nil {
			readers.Go(func() { queue.table.snapshots.Get(ctx) })
		}
	}
	if readers.Wait(); d.outbox.reading().Err == nil {
		d.diagnoses.Get(ctx)
	}
}

// refreshInTurn is refresh with one query at a time, and waits for each to end.
func (d *Dashboard) refreshInTurn(ctx context.Context) {
	if d.outbox.snapshots.Await(ctx).Err != nil {
		return
	}
	for _, queue := range d.storedQueues() {
		if queue.err == nil {
			queue.table.snapshots.Await(ctx)
		}
	}
	d.diagnoses.Await(ctx)
}

// diagnose uses the counts that have been read already. A queue that could not be read counts as empty.
func (d *Dashboard) diagnose(ctx context.Context) (inspect.Diagnosis, error) {
	var tallies []inspect.Tally
	for _, q := range append([]storedQueue{{table: d.outbox}}, d.storedQueues()...) {
		tally := inspect.Tally{Table: inspect.Table{Subscription: q.Subscription}}
		if q.err == nil {
			tally.Admin = q.table.admin
			if read := q.table.reading(); read.Err == nil {
				tally.Topics, tally.Paused = read.Value.Topics, read.Value.Paused
			}
		}
		tallies = append(tallies, tally)
	}
	diagnosis, err := inspect.Diagnose(ctx, d.outbox.admin, inspect.Options{Inbox: d.isInbox, Tallies: tallies})
	if err == nil {
		for _, t := range d.tables() {
			t.noteFlow(time.Now(), diagnosis)
		}
	}
	return diagnosis, err
}

// diagnosis returns the latest one, with what only this process knows. It reads nothing.
func (d *Dashboard) diagnosis() inspect.Diagnosis {
	latest := current(d.diagnoses, d.cfg.SampleInterval)
	diagnosis := latest.Value
	switch err := d.outbox.reading().Err; {
	case err != nil:
		diagnosis = inspect.Diagnosis{FleetUnknown: "the store cannot be read", Findings: []inspect.Finding{unreadableFinding("", err)}}
	case latest.Err != nil:
		why := evtoutbox.CleanErrorText(latest.Err.Error())
		diagnosis = inspect.Diagnosis{FleetUnknown: why, Findings: []inspect.Finding{{
			Cause: inspect.CannotTell, Level: inspect.Warning, Summary: "The messages have been counted, but the causes are not known yet: " + why + ".",
		}}}
	}
	added := d.unrecordedOutages(diagnosis.Findings)
	findings := slices.DeleteFunc(slices.Clone(diagnosis.Findings), func(f inspect.Finding) bool {
		return len(added) > 0 && f.Cause == inspect.NoRelay // One runs here.
	})
	for _, queue := range d.storedQueues() {
		if queue.err == nil {
			queue.err = queue.table.reading().Err
		}
		if queue.err != nil && d.outbox.reading().Err == nil {
			added = append(added, unreadableFinding(queue.Name, queue.err))
		}
	}
	diagnosis.Findings = slices.Concat(findings, added)
	slices.SortStableFunc(diagnosis.Findings, inspect.CompareFindings)
	return diagnosis
}

func unreadableFinding(subscription string, err error) inspect.Finding {
	f := inspect.Finding{
		Cause: unreadable, Level: inspect.Critical, Subscription: subscription,
		Summary:  "It cannot be read: " + evtoutbox.CleanErrorText(err.Error()),
		Advice:   "Fix the database, or the dashboard's login to it. The dashboard keeps trying.",
		Remedies: []inspect.Command{{Purpose: "To try it from elsewhere", Name: "status"}},
	}
	if errors.Is(err, sample.ErrNotYet) || errors.Is(err, context.DeadlineExceeded) {
		f.Advice = "Look for a lock on its table, or a database that is overloaded or out of reach. The dashboard keeps trying."
	}
	return f
}

// unrecordedOutages has a finding for each part that the hooks report as out, and that is not
// among those known. A relay cannot record that its store is out, and some stores keep no records.
func (d *Dashboard) unrecordedOutages(known []inspect.Finding) (added []inspect.Finding) {
	for _, t := range d.tables() {
		routes := map[string]bool{}
		for _, outage := range t.activity.outages.Open() {
			f := inspect.Finding{
				Cause: inspect.DestinationDown, Level: inspect.Critical, Subscription: t.subscription, Since: outage.Began,
				Advice: "Fix the cause of the error. Delivery then resumes by itself.",
			}
			var what string
			switch outage.Scope {
			case evtoutbox.OutageOfStore:
				f.Cause, what = inspect.StoreOutage, "claim or settle messages"
			case evtoutbox.OutageOfTopic:
				f.Topic, what = outage.Topic, fmt.Sprintf("deliver the topic %q", outage.Topic)
			default:
				what = fmt.Sprintf("deliver on the route %q", outage.Route)
			}
			f.Summary = fmt.Sprintf("For %s, a relay in this process could not %s: %s.",
				duration(max(time.Since(outage.Began), time.Second)), what, strings.TrimRight(outage.Error, ". "))
			isKnown := slices.ContainsFunc(known, func(k inspect.Finding) bool { return k.Cause == f.Cause && k.Subscription == f.Subscription })
			if !isKnown && !routes[outage.Route] {
				routes[outage.Route], added = true, append(added, f)
			}
		}
	}
	return added
}

// outages returns the table's open ones, from every live relay and from the hooks. The widest
// come first, and what several relays report is listed once.
func (t *table) outages(fleet evtoutbox.Fleet) []evtoutbox.Outage {
	all := t.activity.outages.Open()
	for _, relay := range fleet.Live {
		for _, outage := range relay.Outages {
			if outage.Subscription == t.subscription {
				all = append(all, outage)
			}
		}
	}
	widestFirst := []evtoutbox.OutageScope{evtoutbox.OutageOfStore, evtoutbox.OutageOfRoute, evtoutbox.OutageOfTopic}
	byPart := func(a, b evtoutbox.Outage) int {
		return cmp.Or(slices.Index(widestFirst, a.Scope)-slices.Index(widestFirst, b.Scope), cmp.Compare(a.Route, b.Route), cmp.Compare(a.Topic, b.Topic))
	}
	slices.SortFunc(all, func(a, b evtoutbox.Outage) int { return cmp.Or(byPart(a, b), a.Began.Compare(b.Began)) })
	return slices.CompactFunc(all, func(a, b evtoutbox.Outage) bool { return byPart(a, b) == 0 })
}
