package dashboard

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

const (
	// lateAfter is the wait from which a backlog is pointed out, whatever the diagnosis.
	lateAfter = time.Minute
	// maxProblems is the most error groups of each kind on the overview.
	maxProblems = 3
	// maxFindings is the most of one outbox on the front page.
	maxFindings = 3
)

// storeView is a table's snapshot, with its part of the diagnosis.
type storeView struct {
	snapshot
	verdict

	ReadAt time.Time
	// Stale, if set, is why there is no newer snapshot.
	Stale string

	// Diagnosis has the findings that concern the table. An outbox's has those of its queues too.
	Diagnosis inspect.Diagnosis
	Outages   []evtoutbox.Outage

	// Queues are worst first.
	Queues []subscriptionRow
}

// viewStore reads what is due, and returns the view.
func (t *table) viewStore(ctx context.Context) (storeView, error) {
	t.refresh(ctx)
	t.snapshots.Get(ctx) // It may be a queue that is newer than the outbox's snapshot.
	return t.view(t.diagnosis())
}

// view reads nothing.
func (t *table) view(diagnosis inspect.Diagnosis) (storeView, error) {
	result := t.reading()
	if result.At.IsZero() {
		return storeView{}, result.Err
	}
	view := storeView{snapshot: result.Value, ReadAt: result.At, Diagnosis: diagnosis, Outages: t.outages(diagnosis.Fleet)}
	if result.Err != nil {
		view.Stale = evtoutbox.CleanErrorText(result.Err.Error())
	}
	own := slices.DeleteFunc(slices.Clone(diagnosis.Findings), func(f inspect.Finding) bool { return !concerns(f, t.subscription) })
	if view.verdict = view.judge(own); t.subscription != "" {
		view.Diagnosis.Findings = own
	} else {
		view.Queues = t.subscriptionRows(diagnosis)
	}
	return view, nil
}

// verdict is how a table stands, in a few words.
type verdict struct {
	Level    inspect.Level
	Cause    inspect.Cause
	Headline string
}

// compareVerdicts puts the worst first.
func compareVerdicts(a, b verdict) int {
	return inspect.CompareFindings(inspect.Finding{Level: a.Level, Cause: a.Cause}, inspect.Finding{Level: b.Level, Cause: b.Cause})
}

// judge takes the headline from the worst finding, or from the counts where they say more.
func (v storeView) judge(findings []inspect.Finding) verdict {
	worst := inspect.Diagnosis{Findings: findings}.Worst()
	found := verdict{worst.Level, worst.Cause, titleOf(worst.Cause)}
	abandoned, retrying := v.Total.ByStatus[evtoutbox.StatusAbandoned], v.Total.ByStatus[evtoutbox.StatusRetrying]
	switch {
	case v.Stale != "":
		return verdict{inspect.Critical, unreadable, titleOf(unreadable)}
	case worst.Level == inspect.Critical && !isAboutAbandoned(worst):
		return found
	case abandoned > 0:
		return verdict{inspect.Critical, inspect.Abandoned, plural(abandoned, "message is abandoned", "messages are abandoned")}
	case worst.Level >= inspect.Warning && worst.Cause != inspect.Paused && worst.Cause != inspect.Retrying:
		return found
	case len(v.Paused) > 0:
		return verdict{inspect.Warning, inspect.Paused, plural(len(v.Paused), "topic is paused", "topics are paused")}
	case retrying > 0:
		return verdict{inspect.Warning, inspect.Retrying, roughly(v.Total.Estimated) + plural(retrying, "message is being retried", "messages are being retried")}
	case worst.Level >= inspect.Warning:
		return found
	case v.Total.OldestUndelivered >= lateAfter:
		return verdict{inspect.Warning, inspect.Behind, "Messages have waited " + duration(v.Total.OldestUndelivered)}
	}
	return verdict{Headline: "Nothing is stuck"}
}

func (t *table) failuresPage(w http.ResponseWriter, r *http.Request) error {
	view, err := t.viewStore(r.Context())
	if err != nil {
		return err
	}
	return t.render(w, r, page{Template: "failures", Title: "Failures", Live: true, Store: &view})
}

type overviewView struct {
	verdict

	Charts []chart

	// Relays are the live ones, and Gone the latest that are not.
	Relays, Gone []relayRow

	// Neighbours are some of the front page's other outboxes.
	Neighbours []outboxLink

	// Oldest is the longest wait here or for any subscription.
	Oldest time.Duration
}

func (t *table) overviewPage(w http.ResponseWriter, r *http.Request) error {
	store, err := t.viewStore(r.Context())
	if err != nil {
		return err
	}
	fleet := store.Diagnosis.Fleet
	view := overviewView{
		verdict: store.verdict, Charts: t.charts(store, time.Now()), Oldest: store.Total.OldestUndelivered,
		Relays: t.relayRows(fleet.Live), Gone: t.relayRows(fleet.Gone),
	}
	for _, queue := range store.Queues {
		if view.Oldest = max(view.Oldest, queue.Total.OldestUndelivered); compareVerdicts(queue.verdict, view.verdict) < 0 {
			view.verdict = verdict{queue.Level, queue.Cause, queue.Name + ": " + queue.Headline}
		}
	}
	if t.front != nil {
		view.Neighbours = t.front.neighbours(t.name)
	}
	return t.render(w, r, page{Template: "overview", Title: view.Headline, Live: true, Store: &store, Data: view})
}

// relayRow is what one relay does for a table. For an outbox, that covers its subscriptions.
type relayRow struct {
	evtoutbox.RelayRecord

	PerSecond   float64
	LastSuccess time.Time
}

func (t *table) relayRows(relays []evtoutbox.RelayRecord) (rows []relayRow) {
	for _, relay := range relays {
		row := relayRow{RelayRecord: relay}
		row.Routes = slices.DeleteFunc(slices.Clone(relay.Routes), func(r evtoutbox.RouteRecord) bool { return !t.covers(r.Subscription) })
		row.Outages = slices.DeleteFunc(slices.Clone(relay.Outages), func(o evtoutbox.Outage) bool { return o.Subscription != "" && !t.covers(o.Subscription) })
		for _, route := range row.Routes {
			row.PerSecond, row.LastSuccess = row.PerSecond+rateOf(relay, route), later(row.LastSuccess, route.LastSuccess)
		}
		if t.subscription == "" || len(row.Routes) > 0 {
			rows = append(rows, row)
		}
	}
	return rows
}

func (t *table) covers(subscription string) bool {
	return t.subscription == "" || t.subscription == subscription
}

func (t *table) charts(store storeView, now time.Time) []chart {
	total, where := store.Total, "in the whole store"
	if len(store.Queues) > 0 {
		where = "among messages not yet copied"
	} else if t.subscription != "" {
		where = "for this subscription"
	}
	lines := t.history.lines(now)
	var firstReading time.Time
	if len(lines.backlog) > 0 {
		firstReading = lines.backlog[0].at
	}
	axis := newAxis(now, firstReading)

	throughput, lagNote := chart{ID: "throughput", Title: "Throughput", Value: "–"}, "Oldest wait "+where+"."
	switch hooked := !t.activity.since().IsZero(); {
	case t.goesByFleet(store.Diagnosis):
		throughput.Note = "All relays, as they report every few seconds."
	case hooked:
		throughput.Note = "Relays in this process only."
	default:
		throughput.Note = "Not measured: " + store.Diagnosis.FleetUnknown + "."
	}
	if len(lines.slowest) > 0 {
		lagNote = "Oldest wait " + where + "; deliveries by this process."
	}
	if n := len(lines.published); n > 0 {
		throughput.Value, throughput.Unit = decimal(lines.published[n-1].value), "a second"
	}
	return []chart{
		axis.plot(throughput, roundCount, func(n float64) string { return decimal(n) + "/s" },
			series{Name: "Published", Class: "good", points: lines.published}, series{Name: "Failed", Class: "bad", points: lines.failed}),
		axis.plot(chart{ID: "backlog", Title: "Backlog", Value: backlogOf(total), Unit: "due", Note: "Pending, processing and retrying, " + where + "."},
			roundCount, func(n float64) string { return number(int(n)) }, series{Name: "Backlog", Class: "info", points: lines.backlog}),
		axis.plot(chart{ID: "lag", Title: "Lag", Value: duration(total.OldestUndelivered), Unit: "oldest wait", Note: lagNote},
			roundSeconds, func(n float64) string { return duration(time.Duration(n * float64(time.Second))) },
			series{Name: "Oldest wait", Class: "warn", points: lines.oldest}, series{Name: "Slowest delivery", Class: "info", points: lines.slowest}),
	}
}
