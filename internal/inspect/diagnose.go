package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// heldAfter is how long a message must have waited to be examined. Its first retry or two come sooner.
	heldAfter = 10 * time.Second
	// lateAfter is how long a message may wait with no known cause before it is late. By then every
	// relay has either reported since the message came, or is overdue.
	lateAfter = 30 * time.Second

	maxFindings = 20
)

// Diagnosis says why the messages of one outbox or inbox wait.
type Diagnosis struct {
	// Fleet's text is as the relays wrote it, so escape it.
	Fleet evtoutbox.Fleet

	// FleetUnknown, unless it is empty, says why the relays' records could not be read.
	// An empty Fleet then does not mean that no relay runs.
	FleetUnknown string

	// Findings has the worst first, and none if all is well. More counts those left out.
	Findings []Finding
	More     int
}

// Worst returns the first finding, or the zero value.
func (d Diagnosis) Worst() Finding {
	if len(d.Findings) == 0 {
		return Finding{}
	}
	return d.Findings[0]
}

// CompareDiagnoses puts the worst first.
func CompareDiagnoses(a, b Diagnosis) int { return CompareFindings(a.Worst(), b.Worst()) }

// Tally is what one table holds.
type Tally struct {
	Table

	// Topics is a summary by topic, with no filter.
	Topics []evtoutbox.Group
	Paused []string
}

// Options is what the caller already knows.
type Options struct {
	Inbox bool

	// Subscription, if set, leaves out the findings that are about other subscriptions.
	Subscription string

	// Tallies has the outbox and then all its queues, as from [Tables]. If it is nil, they are read.
	Tallies []Tally
}

// Diagnose finds the causes of whatever waits in an outbox and its subscriptions. While nothing
// is late or abandoned, it reads only the relays' records and the tallies. Otherwise it adds a
// few dozen short lists for each table at most.
func Diagnose(ctx context.Context, outbox *evtoutbox.Admin, opts Options) (_ Diagnosis, err error) {
	if opts.Tallies == nil {
		if opts.Tallies, err = takeTallies(ctx, outbox); err != nil {
			return Diagnosis{}, err
		}
	}
	e := newDiagnoser(ctx, outbox, opts.Inbox)
	for _, tally := range opts.Tallies {
		// Large topics that are all retained or scheduled may have pushed a failing topic off the list.
		if len(tally.Topics) >= evtoutbox.MaxPerRequest {
			tally.Topics, err = countTopics(ctx, tally.Admin, evtoutbox.StatusPending, evtoutbox.StatusProcessing, evtoutbox.StatusRetrying, evtoutbox.StatusAbandoned)
			if err != nil {
				return Diagnosis{}, err
			}
		}
		e.tables = append(e.tables, newBacklog(tally))
		if tally.Name != "" {
			e.subscriptions = append(e.subscriptions, tally.Subscription)
		}
	}
	e.findPauses()
	if err := e.findOutboxWideCause(ctx); err != nil {
		return Diagnosis{}, err
	}
	isOther := func(name string) bool { return opts.Subscription != "" && name != "" && name != opts.Subscription }
	e.Findings = slices.DeleteFunc(e.Findings, func(f Finding) bool { return isOther(f.Subscription) })
	for _, t := range e.tables {
		if isOther(t.Name) {
			continue
		}
		e.findRouteTrouble(t)
		if err := e.findStuckMessages(ctx, t); err != nil {
			return Diagnosis{}, err
		}
	}
	e.noteReplica()

	slices.SortStableFunc(e.Findings, CompareFindings)
	e.More = max(len(e.Findings)-maxFindings, 0)
	e.Findings = e.Findings[:len(e.Findings)-e.More]
	for i := range e.Findings {
		e.date(&e.Findings[i])
	}
	return e.Diagnosis, ctx.Err()
}

func takeTallies(ctx context.Context, outbox *evtoutbox.Admin) ([]Tally, error) {
	tables, err := Tables(ctx, outbox)
	tallies := make([]Tally, len(tables))
	for i := 0; err == nil && i < len(tables); i++ {
		t := &tallies[i]
		t.Table = tables[i]
		t.Topics, err = countTopics(ctx, t.Admin)
		if err == nil {
			t.Paused, err = t.Admin.PausedTopics(ctx)
		}
	}
	return tallies, err
}

func countTopics(ctx context.Context, admin *evtoutbox.Admin, statuses ...evtoutbox.Status) ([]evtoutbox.Group, error) {
	return admin.Summarize(ctx, evtoutbox.SummarizeRequest{
		Filter: evtoutbox.Filter{Statuses: statuses}, By: evtoutbox.GroupByTopic, Limit: evtoutbox.MaxPerRequest, Estimate: true,
	})
}

// diagnoser tests the causes in order of how much they stop. A cause that is found removes the topics
// that it explains from the backlog, so that no later cause reports its symptoms.
type diagnoser struct {
	Diagnosis

	now           time.Time
	inbox         bool
	subscriptions []evtoutbox.Subscription
	tables        []*backlog

	// active has the live relays whose reports are not overdue.
	active []evtoutbox.RelayRecord

	// minWait is how long a message may wait before the lack of a relay for it is a finding.
	minWait time.Duration
}

func newDiagnoser(ctx context.Context, outbox *evtoutbox.Admin, inbox bool) *diagnoser {
	fleet, err := outbox.Fleet(ctx)
	e := &diagnoser{Diagnosis: Diagnosis{Fleet: fleet}, now: time.Now(), inbox: inbox, minWait: heldAfter}
	if errors.Is(err, errors.ErrUnsupported) {
		e.FleetUnknown = "this store keeps no record of its relays"
	} else if err != nil {
		e.FleetUnknown = clip(fmt.Sprint(err), 500)
	}
	e.active = slices.DeleteFunc(slices.Clone(fleet.Live), e.isOverdue)
	return e
}

func (e *diagnoser) add(f Finding) { e.Findings = append(e.Findings, f) }

func (e *diagnoser) date(f *Finding) {
	if f.Since.IsZero() && f.Oldest > 0 {
		f.Since = e.now.Add(-f.Oldest)
	}
}

// backlog is a table, and those of its topics that have yet to be explained.
type backlog struct {
	Tally

	// open has the topics with messages that are due, the longest wait first.
	open []evtoutbox.Group

	// unrouted has the topics whose abandoned messages are explained too.
	unrouted []string
}

func newBacklog(tally Tally) *backlog {
	open := slices.DeleteFunc(slices.Clone(tally.Topics), func(g evtoutbox.Group) bool { return Backlog(g.Counts) == 0 })
	slices.SortStableFunc(open, func(a, b evtoutbox.Group) int { return cmp.Compare(b.OldestUndelivered, a.OldestUndelivered) })
	return &backlog{Tally: tally, open: open}
}

func anyTopic(string) bool { return true }

// peek returns the open topics that match, and their sum.
func (t *backlog) peek(match func(topic string) bool) (topics []string, sum evtoutbox.Counts) {
	for _, g := range t.open {
		if match(g.Value) {
			topics = append(topics, g.Value)
			Add(&sum, g.Counts)
		}
	}
	return topics, sum
}

// take is like peek, and also marks the topics as explained.
func (t *backlog) take(match func(topic string) bool) (topics []string, sum evtoutbox.Counts) {
	topics, sum = t.peek(match)
	t.open = slices.DeleteFunc(t.open, func(g evtoutbox.Group) bool { return match(g.Value) })
	return topics, sum
}

func (t *backlog) isOpen(topic string) bool {
	return slices.ContainsFunc(t.open, func(g evtoutbox.Group) bool { return g.Value == topic })
}

// findPauses reports a pause of the outbox once, though it holds in every queue too.
func (e *diagnoser) findPauses() {
	ofOutbox := map[string]int{}
	for _, t := range e.tables {
		for _, paused := range t.Paused {
			i, known := ofOutbox[paused]
			if !known {
				if i = len(e.Findings); t.Name == "" {
					ofOutbox[paused] = i
				}
				e.add(pauseFinding(t.Table, paused))
			}
			if topics, held := t.take(func(topic string) bool { return len(evtoutbox.PausedBy([]string{paused}, topic)) > 0 }); len(topics) > 0 {
				e.Findings[i].Level = Warning
				e.Findings[i].holdsUp(held)
			}
		}
	}
}

func pauseFinding(t Table, paused string) Finding {
	f := Finding{
		Cause: Paused, Level: Note, Subscription: t.Name, Topic: paused,
		Summary:  "The topic " + quoted(paused) + " is paused" + t.of() + ".",
		Advice:   "Someone paused it. It stays paused across restarts, until it is resumed.",
		Remedies: []Command{t.command("To resume it", "resume", PauseArgs(paused)...)},
	}
	if pattern, ok := evtoutbox.PausedPattern(paused); ok {
		f.Topic, f.Summary = "", "Every topic that matches "+quoted(pattern)+" is paused"+t.of()+"."
	}
	return f
}
