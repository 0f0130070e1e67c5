package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Reasons says why a message waits, and why each of its copies does.
type Reasons map[storedMessage]Finding

type storedMessage struct{ subscription, id string }

// Of returns the reason for the original, whose subscription is empty, or for a copy by its
// stored ID. It is nil for one that was published.
func (r Reasons) Of(subscription, storedID string) *Finding {
	if f, waits := r[storedMessage{subscription, storedID}]; waits {
		return &f
	}
	return nil
}

// Why explains what [evtoutbox.Admin.Show] returned. It counts nothing, so the findings have
// no Waiting, and it ignores the options' Tallies.
func Why(ctx context.Context, outbox *evtoutbox.Admin, message evtoutbox.Details, opts Options) (Reasons, error) {
	stored := map[string][]evtoutbox.Details{"": {message}}
	for _, copies := range message.Copies {
		stored[copies.Subscription] = copies.Stored
	}
	tables, err := Tables(ctx, outbox)
	if err != nil {
		return nil, err
	}
	e, reasons := newDiagnoser(ctx, outbox, opts.Inbox), Reasons{}
	for _, queue := range tables[1:] {
		e.subscriptions = append(e.subscriptions, queue.Subscription)
	}
	for _, table := range tables {
		for _, d := range stored[table.Name] {
			if d.Status == evtoutbox.StatusPublished {
				continue
			}
			tally := Tally{Table: table}
			if tally.Paused, err = table.Admin.PausedTopics(ctx); err != nil {
				return nil, err
			}
			f, err := e.explain(ctx, tally, d)
			if err != nil {
				return nil, err
			}
			e.date(&f)
			f.Waiting = 0
			reasons[storedMessage{table.Name, d.ID}] = f
		}
	}
	return reasons, nil
}

// explain returns the message's own reason, or that of the first message on its key if that needs an operator more.
func (e *diagnoser) explain(ctx context.Context, tally Tally, d evtoutbox.Details) (Finding, error) {
	own, err := e.explainAlone(ctx, tally, d.Record)
	if err != nil || d.WaitsBehind == nil || d.Status == evtoutbox.StatusAbandoned || own.Cause == Paused {
		return own, err
	}
	t, head := newBacklog(tally), *d.WaitsBehind
	first, err := e.explainAlone(ctx, tally, head)
	switch {
	case first.Cause == Abandoned || first.Cause == Retrying:
		return e.blockedKey(t, head), err
	case first.Cause == own.Cause && first.Level > Note && first.Cause != Suspect:
		return own, err
	case first.Level == Note:
		first = about(t, head, Queued, Note)
		first.Summary = "It waits its turn on the key " + quoted(head.Key) + ", whose first message is " + quoted(head.ID) + "."
		return slices.MinFunc([]Finding{first, own}, CompareFindings), err
	}
	first.Cause, first.Key, first.ID = KeyBlocked, head.Key, head.ID
	first.Summary = "The key " + quoted(head.Key) + " is blocked behind the message " + quoted(head.ID) + ". " + first.Summary
	return first, err
}

// explainAlone examines a table that has nothing but this message.
func (e *diagnoser) explainAlone(ctx context.Context, tally Tally, r evtoutbox.Record) (Finding, error) {
	counts := evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{r.Status: 1}, OldestUndelivered: e.waitOf(r)}
	tally.Topics = []evtoutbox.Group{{Value: r.Topic, Counts: counts}}
	t := newBacklog(tally)
	switch r.Status {
	case evtoutbox.StatusAbandoned:
		return e.abandoned(t, r), nil
	case evtoutbox.StatusScheduled:
		f := about(t, r, Scheduled, Note)
		f.Summary = "It is scheduled for " + r.DeliverAfter.UTC().Format(time.RFC3339) + ", in " + span(r.DeliverAfter.Sub(e.now)) + "."
		f.Remedies = []Command{t.command("To delete it before then", "cancel").on(r.ID)}
		return f, nil
	case evtoutbox.StatusProcessing:
		t.Paused = nil // What is in flight finishes.
	default:
	}

	alone := *e
	alone.Findings, alone.tables, alone.minWait = nil, []*backlog{t}, 0
	alone.findPauses()
	if err := alone.findOutboxWideCause(ctx); err != nil {
		return Finding{}, err
	}
	alone.findRouteTrouble(t)
	if crashesOf(r) < suspectGap && r.Status == evtoutbox.StatusPending {
		alone.findRateLimits(t)
	}
	if i := slices.IndexFunc(alone.Findings, func(f Finding) bool { return f.Waiting > 0 }); i >= 0 {
		return alone.Findings[i], nil
	}

	f := about(t, r, Queued, Note)
	switch {
	case crashesOf(r) >= suspectGap:
		return e.suspect(t, r), nil
	case r.Status == evtoutbox.StatusRetrying && e.isFailing(r):
		return e.retrying(t, r), nil
	case r.Status == evtoutbox.StatusProcessing:
		f.Cause, f.Summary = InFlight, "A relay has claimed it. If that relay has died, another frees it when the lease runs out."
	case counts.OldestUndelivered >= lateAfter:
		return e.behind(t, []string{r.Topic}, counts), nil
	case e.FleetUnknown != "":
		f.Cause, f.Summary = CannotTell, "It is due, and it is not known whether a relay is running"+because(e.FleetUnknown)
	default:
		f.Summary = "It is due, and waits for a relay to take it."
	}
	return f, nil
}
