package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/internal/sample"
)

const (
	// lateAfter is the wait from which a backlog with no known cause is pointed out.
	lateAfter = time.Minute
	// staleAfter is longer than any pause between readings.
	staleAfter = 2 * time.Minute
	// maxProblems is the most of each kind on the overview.
	maxProblems = 3
	// maxTopicRows is the most on the page of topics.
	maxTopicRows = 200
)

// storeView is a snapshot with what this process knows beside it.
type storeView struct {
	snapshot

	ReadAt time.Time
	// Stale, if set, is why there is no newer snapshot.
	Stale   string
	Outages []evtoutbox.Outage

	// Queues are worst first.
	Queues []subscriptionRow
}

func (t *table) viewStore(ctx context.Context) (storeView, error) {
	result := t.snapshots.Get(ctx)
	if result.At.IsZero() {
		return storeView{}, result.Err
	}
	if result.Err == nil && time.Since(result.At) > t.cfg.SampleInterval+staleAfter {
		result.Err = sample.ErrNotYet // It is from an earlier visit, and a new one is slow to come.
	}
	view := storeView{snapshot: result.Value, ReadAt: result.At, Queues: t.subscriptionRows(ctx, result.Value.Subscriptions)}
	if result.Err != nil {
		view.Stale = evtoutbox.CleanErrorText(result.Err.Error())
	}
	// The widest come first, since the overview has room for only a few.
	widestFirst := []evtoutbox.OutageScope{evtoutbox.OutageOfStore, evtoutbox.OutageOfRoute, evtoutbox.OutageOfTopic}
	view.Outages = t.activity.outages.Open()
	slices.SortStableFunc(view.Outages, func(a, b evtoutbox.Outage) int {
		return slices.Index(widestFirst, a.Scope) - slices.Index(widestFirst, b.Scope)
	})
	return view, nil
}

func snapshotPage(name, title string) handler {
	return func(t *table, w http.ResponseWriter, r *http.Request) error {
		view, err := t.viewStore(r.Context())
		if err != nil {
			return err
		}
		return t.render(w, r, page{Template: name, Title: title, Live: true, Store: &view})
	}
}

type overviewView struct {
	// Level is "ok", "warn" or "bad".
	Level, Headline string
	Late            []evtoutbox.Group
	Charts          []chart

	// Oldest is the longest wait here or for any subscription.
	Oldest time.Duration
}

func (t *table) overviewPage(w http.ResponseWriter, r *http.Request) error {
	store, err := t.viewStore(r.Context())
	if err != nil {
		return err
	}
	view := overviewView{Late: store.lateTopics(), Charts: t.charts(store, time.Now()), Oldest: store.Total.OldestUndelivered}
	view.Level, view.Headline = store.verdict(view.Late)
	for _, queue := range store.Queues {
		if view.Oldest = max(view.Oldest, queue.Total.OldestUndelivered); compareLevels(queue.Level, view.Level) < 0 {
			view.Level, view.Headline = queue.Level, queue.Name+": "+queue.Headline
		}
	}
	return t.render(w, r, page{Template: "overview", Title: view.Headline, Live: true, Store: &store, Data: view})
}

func (v storeView) verdict(late []evtoutbox.Group) (level, headline string) {
	abandoned, retrying := v.Total.ByStatus[evtoutbox.StatusAbandoned], v.Total.ByStatus[evtoutbox.StatusRetrying]
	switch {
	case v.Stale != "":
		return "bad", "The store cannot be read"
	case len(v.Outages) > 0:
		return "bad", v.outageHeadline()
	case abandoned > 0:
		return "bad", plural(abandoned, "message is abandoned", "messages are abandoned")
	case len(late) > 0:
		return "warn", "Messages have waited " + duration(late[0].OldestUndelivered)
	case len(v.Paused) > 0:
		return "warn", plural(len(v.Paused), "topic is paused", "topics are paused")
	case retrying > 0:
		return "warn", roughly(v.Total.Estimated) + plural(retrying, "message is being retried", "messages are being retried")
	case v.Total.OldestUndelivered >= lateAfter:
		return "warn", "Messages have waited " + duration(v.Total.OldestUndelivered)
	}
	return "ok", "Nothing is stuck"
}

func (v storeView) outageHeadline() string {
	widest := v.Outages[0].Scope
	count := len(slices.DeleteFunc(slices.Clone(v.Outages), func(o evtoutbox.Outage) bool { return o.Scope != widest }))
	switch widest {
	case evtoutbox.OutageOfStore:
		return "The relay cannot use the store"
	case evtoutbox.OutageOfRoute:
		return plural(count, "route cannot deliver", "routes cannot deliver")
	default:
		return plural(count, "topic cannot be delivered", "topics cannot be delivered")
	}
}

// usesRetries reports whether the outage's failures count against their messages.
func usesRetries(outage evtoutbox.Outage) bool {
	return outage.Scope != evtoutbox.OutageOfStore && !errors.Is(outage.Err, evtoutbox.ErrUnavailable)
}

// lateTopics returns the topics whose wait nothing else on the page explains, the
// longest first.
func (v storeView) lateTopics() []evtoutbox.Group {
	if v.HeldKeys > 0 || len(v.Blocked) > 0 || len(v.Outages) > 0 && v.Outages[0].Scope != evtoutbox.OutageOfTopic {
		return nil // A key, a route or the store holds messages on any topic.
	}
	var late []evtoutbox.Group
	for _, topic := range v.Topics {
		if topic.OldestUndelivered >= lateAfter && topic.ByStatus[evtoutbox.StatusRetrying] == 0 && !v.IsPaused(topic.Value) {
			late = append(late, topic)
		}
	}
	slices.SortStableFunc(late, func(a, b evtoutbox.Group) int { return cmp.Compare(b.OldestUndelivered, a.OldestUndelivered) })
	return late
}

// TopicRows returns the topics to list, those in trouble first.
func (v storeView) TopicRows() []evtoutbox.Group {
	rows := slices.Clone(v.Topics)
	for _, name := range v.Paused {
		if v.Topic(name).ByStatus == nil {
			rows = append(rows, evtoutbox.Group{Value: name})
		}
	}
	// Counts change with every reading, and rows that jump cannot be read or clicked.
	calm := func(g evtoutbox.Group) int {
		if g.ByStatus[evtoutbox.StatusAbandoned] > 0 || g.OldestUndelivered >= lateAfter || v.IsPaused(g.Value) {
			return 0
		}
		return 1
	}
	slices.SortFunc(rows, func(a, b evtoutbox.Group) int { return cmp.Or(calm(a)-calm(b), cmp.Compare(a.Value, b.Value)) })
	return rows
}

func (t *table) charts(store storeView, now time.Time) []chart {
	total, where := store.Total, "in the whole store"
	if len(store.Queues) > 0 {
		where = "among messages not yet copied"
	} else if t.subscription != "" {
		where = "for this subscription"
	}
	backlog, oldest := t.history.lines(now)
	var firstReading time.Time
	if len(backlog) > 0 {
		firstReading = backlog[0].at
	}
	hooked := t.activity.since()
	axis := newAxis(now, firstReading, hooked)
	published, failed, slowest := t.activity.flow(now, axis.window)

	throughput := chart{ID: "throughput", Title: "Throughput", Value: "–", Note: "Not measured: no relay in this process reports to the dashboard."}
	lagNote := "Oldest wait " + where + "."
	if !hooked.IsZero() {
		throughput.Note = "Relays in this process only."
		lagNote = "Oldest wait " + where + "; deliveries by this process."
	}
	if len(published) > 0 {
		throughput.Value, throughput.Unit = decimal(published[len(published)-1].value), "a second"
	}
	return []chart{
		axis.plot(throughput, roundCount, func(n float64) string { return decimal(n) + "/s" },
			series{Name: "Published", Class: "good", points: published}, series{Name: "Failed", Class: "bad", points: failed}),
		axis.plot(chart{ID: "backlog", Title: "Backlog", Value: backlogOf(total), Unit: "due", Note: "Pending, processing and retrying, " + where + "."},
			roundCount, func(n float64) string { return number(int(n)) }, series{Name: "Backlog", Class: "info", points: backlog}),
		axis.plot(chart{ID: "lag", Title: "Lag", Value: duration(total.OldestUndelivered), Unit: "oldest wait", Note: lagNote},
			roundSeconds, func(n float64) string { return duration(time.Duration(n * float64(time.Second))) },
			series{Name: "Oldest wait", Class: "warn", points: oldest}, series{Name: "Slowest delivery", Class: "info", points: slowest}),
	}
}
