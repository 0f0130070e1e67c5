package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/internal/sample"
)

// queuePrefix begins the segment of a path under which a subscription has its own pages.
// Their links are relative, and so stay among them.
const queuePrefix = "subscription="

var errNoSubscription = errors.New("the outbox has no such subscription")

// table is the pages of the outbox itself, or of one subscription's queue.
type table struct {
	*Dashboard

	// subscription is empty for the outbox.
	subscription string

	admin     *evtoutbox.Admin
	snapshots *sample.Cache[snapshot]
	history   history
	activity  activity
	counts    recentCounts
	repairs   recentRepairs
}

func (d *Dashboard) newTable(subscription string, admin *evtoutbox.Admin) *table {
	t := &table{Dashboard: d, subscription: subscription, admin: admin}
	t.snapshots = sample.NewCache(d.cfg.SampleInterval, t.takeSnapshot)
	return t
}

// queue is for a name that the store or a relay has given, since each is kept for good.
func (d *Dashboard) queue(name string) (*table, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.queues[name] == nil {
		admin, err := d.outbox.admin.Queue(name)
		if err != nil {
			return nil, err
		}
		d.queues[name] = d.newTable(name, admin)
		d.queues[name].activity.start(d.outbox.activity.since())
	}
	return d.queues[name], nil
}

// tables returns the outbox, and the queues that are known so far.
func (d *Dashboard) tables() []*table {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.AppendSeq([]*table{d.outbox}, maps.Values(d.queues))
}

// expire is for after a change, which may reach other tables than its own.
func (d *Dashboard) expire() {
	for _, t := range d.tables() {
		t.snapshots.Expire()
	}
}

// subscriptionIn returns the name that a path has before its page, if it has one.
func subscriptionIn(path string) (name string, found bool) {
	name, found = strings.CutPrefix(lastSegment(strings.TrimSuffix(strings.TrimSuffix(path, lastSegment(path)), "/")), queuePrefix)
	if !found {
		return "", false
	}
	return name, true
}

// tableAt returns the table that a path is about.
func (d *Dashboard) tableAt(ctx context.Context, path string) (*table, error) {
	name, found := subscriptionIn(path)
	if !found {
		return d.outbox, nil
	}
	named := func(sub evtoutbox.Subscription) bool { return sub.Name == name }
	if !slices.ContainsFunc(d.outbox.snapshots.Get(ctx).Value.Subscriptions, named) {
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		stored, err := d.outbox.admin.Subscriptions(ctx) // It may be newer than the snapshot.
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(stored, named) {
			return nil, fmt.Errorf("%w: %.64q", errNoSubscription, name)
		}
	}
	return d.queue(name)
}

// subscriptionRow is how a subscription stands, on the outbox's pages.
type subscriptionRow struct {
	evtoutbox.Subscription

	Total           evtoutbox.Counts
	Level, Headline string

	// Read says that Total is known. Error is the one that matters most.
	Read  bool
	Error string
}

// levels are worst first.
var levels = []string{"bad", "warn", "ok"}

func compareLevels(a, b string) int { return slices.Index(levels, a) - slices.Index(levels, b) }

// subscriptionRows reads the queues side by side, so that a slow one does not hide the others.
func (d *Dashboard) subscriptionRows(ctx context.Context, stored []evtoutbox.Subscription) []subscriptionRow {
	var readers sync.WaitGroup
	rows := make([]subscriptionRow, len(stored))
	for i, sub := range stored {
		readers.Go(func() { rows[i] = d.subscriptionRow(ctx, sub) })
	}
	readers.Wait()
	// Short waits change with every reading, and rows that jump cannot be read or clicked.
	slices.SortStableFunc(rows, func(a, b subscriptionRow) int {
		return cmp.Or(
			compareLevels(a.Level, b.Level),
			cmp.Compare(b.Total.ByStatus[evtoutbox.StatusAbandoned], a.Total.ByStatus[evtoutbox.StatusAbandoned]),
			cmp.Compare(b.Total.OldestUndelivered/time.Minute, a.Total.OldestUndelivered/time.Minute))
	})
	return rows
}

func (d *Dashboard) subscriptionRow(ctx context.Context, sub evtoutbox.Subscription) subscriptionRow {
	var view storeView
	queue, err := d.queue(sub.Name)
	if err == nil {
		view, err = queue.viewStore(ctx)
	}
	if err != nil {
		return subscriptionRow{Subscription: sub, Level: "bad", Headline: "Its queue cannot be read", Error: evtoutbox.CleanErrorText(err.Error())}
	}
	row := subscriptionRow{Subscription: sub, Total: view.Total, Read: true, Error: view.Stale}
	row.Level, row.Headline = view.verdict(view.lateTopics())
	if len(view.Outages) > 0 {
		row.Error = cmp.Or(row.Error, view.Outages[0].Error)
	}
	if groups := slices.Concat(view.Abandoned, view.Retrying); len(groups) > 0 {
		row.Error = cmp.Or(row.Error, groups[0].Error)
	}
	return row
}

// inQueue turns a link among the outbox's pages into one to a subscription's.
func inQueue(subscription, link string) string {
	return "./" + queuePrefix + subscription + strings.TrimPrefix(link, ".")
}
