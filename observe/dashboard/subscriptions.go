package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/observe/internal/sample"
)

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
	t.snapshots = sample.NewCache(pace(d.cfg.SampleInterval), t.takeSnapshot)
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
	d.diagnoses.Expire()
}

// tableNamed returns the outbox, or the queue of a subscription that is stored.
func (d *Dashboard) tableNamed(ctx context.Context, name string) (*table, error) {
	if name == "" {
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

// storedQueues returns the queues of the subscriptions that the latest reading found.
func (d *Dashboard) storedQueues() (queues []storedQueue) {
	for _, sub := range d.outbox.snapshots.Latest().Value.Subscriptions {
		queue, err := d.queue(sub.Name)
		queues = append(queues, storedQueue{sub, queue, err})
	}
	return queues
}

// storedQueue has a table, or else an error.
type storedQueue struct {
	evtoutbox.Subscription

	table *table
	err   error
}

// subscriptionRow is how a subscription stands, on the outbox's pages.
type subscriptionRow struct {
	evtoutbox.Subscription
	verdict

	Total evtoutbox.Counts

	// Read says that Total is known. Error is the one that matters most.
	Read  bool
	Error string
}

func (d *Dashboard) subscriptionRows(diagnosis inspect.Diagnosis) (rows []subscriptionRow) {
	for _, queue := range d.storedQueues() {
		rows = append(rows, queue.row(diagnosis))
	}
	// Short waits change with every reading, and rows that jump cannot be read or clicked.
	slices.SortStableFunc(rows, func(a, b subscriptionRow) int {
		return cmp.Or(
			compareVerdicts(a.verdict, b.verdict),
			cmp.Compare(b.Total.ByStatus[evtoutbox.StatusAbandoned], a.Total.ByStatus[evtoutbox.StatusAbandoned]),
			cmp.Compare(b.Total.OldestUndelivered/time.Minute, a.Total.OldestUndelivered/time.Minute))
	})
	return rows
}

func (q storedQueue) row(diagnosis inspect.Diagnosis) subscriptionRow {
	var view storeView
	if q.err == nil {
		view, q.err = q.table.view(diagnosis)
	}
	if q.err != nil {
		return subscriptionRow{Subscription: q.Subscription, verdict: verdict{inspect.Critical, unreadable, "Its queue cannot be read"}, Error: evtoutbox.CleanErrorText(q.err.Error())}
	}
	row := subscriptionRow{Subscription: q.Subscription, verdict: view.verdict, Total: view.Total, Read: true, Error: view.Stale}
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
