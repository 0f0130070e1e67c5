package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/schedule"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// outbox is one store and its relays.
type outbox struct {
	daemon   *daemon
	entry    *entry
	name     string
	isTenant bool
	log      *slog.Logger
	stop     func()

	// address is where it is to be served. Its client ends when that is replaced.
	address atomic.Pointer[address]

	store  *condition
	lanes  atomic.Pointer[map[string]*lane] // Never nil. The outbox's own has no name.
	pages  pages
	record recorder
	meters atomic.Pointer[meters] // Nil while nothing reads them.

	// hasWorked says that the store has once been found in order.
	hasWorked atomic.Bool

	// hasCopied says that all its subscriptions have once been found stored.
	hasCopied atomic.Bool

	// stored is the subscriptions that the store had at the latest check.
	stored atomic.Pointer[[]evtoutbox.Subscription]

	// prepared has each [evtoutbox.Subscription] that has been found stored. One that is
	// then removed from the store is not stored again, until it has left the settings and come back.
	prepared sync.Map

	// unserved has the names of the stored subscriptions that the log has warned of.
	unserved sync.Map
}

// address is what an outbox cannot change without a new client.
type address struct {
	connect.StoreSettings

	key   string
	place string // Empty if it is not known.

	// current ends when the address is replaced.
	current context.Context //nolint:containedctx // It is a signal that needs no goroutine.
	replace func()
}

// startOutbox is called with the daemon's mu held.
func (e *entry) startOutbox(settings *config.Outbox) *outbox {
	d := e.daemon
	o := &outbox{daemon: d, entry: e, name: settings.Name, isTenant: settings.Entry != "", log: d.log.With("outbox", settings.Name), store: newCondition(d.Connector.Drivers)}
	if o.isTenant {
		o.log = slog.New(tenantHandler{o.log.Handler(), &e.tenantLog, o.name})
	}
	o.pages.read = make(chan struct{}, 1)
	o.lanes.Store(new(map[string]*lane))
	o.stored.Store(new([]evtoutbox.Subscription))
	o.moveTo(settings)
	e.running.Add(1)
	o.stop = d.relaying.start(func(ctx context.Context) {
		defer e.running.Done()
		o.run(ctx)
	})
	return o
}

// moveTo restarts the outbox, if its store or all that runs on it must change. The caller holds the daemon's mu.
func (o *outbox) moveTo(settings *config.Outbox) {
	p := o.plan()
	for was := range o.prepared.Range {
		if !slices.ContainsFunc(p.settings.Subscriptions, func(sub *config.Subscription) bool { return was == sub.Stored() }) {
			o.prepared.Delete(was)
		}
	}
	key := fmt.Sprint(settings.Store.Key(), o.entry.clients, p.measured, len(p.settings.Subscriptions) > 0)
	old := o.address.Load()
	if old != nil && old.key == key {
		return
	}
	place, _ := o.daemon.Connector.Place(settings.Store)
	at := &address{StoreSettings: settings.Store, key: key, place: place}
	at.current, at.replace = context.WithCancel(context.Background())
	o.address.Store(at)
	if old != nil {
		old.replace()
	}
}

func (o *outbox) plan() *plan { return o.entry.plan.Load() }

// checkInterval is the time between two checks of a store that works. Among hundreds it is
// minutes, and until then only an outbox with something to send learns of its trouble.
func (o *outbox) checkInterval() time.Duration {
	const few = 10
	interval := o.plan().checkInterval()
	return max(interval, o.daemon.perOutbox(interval/few))
}

// retryPause is the wait before the store is tried again. It doubles with each failure.
func (o *outbox) retryPause(earlierFailures int) time.Duration {
	longest := min(max(o.daemon.perOutbox(100*time.Millisecond), retryRefused), 30*time.Second)
	return schedule.Doubled(100*time.Millisecond, longest, earlierFailures)
}

// hooks tell the alarms, the metrics and the dashboard what a relay does.
func (o *outbox) hooks() (hooks evtoutbox.Hooks) {
	var tenant string
	if o.isTenant {
		tenant = o.name
	}
	hooks.OnAbandoned = func(_ context.Context, failure evtoutbox.Failure) {
		if o.daemon.applied.Load().alarms != nil {
			o.entry.alarm.Abandoned(tenant, failure)
		}
	}
	if observer := o.telemetry(); observer != nil {
		hooks = observer.Hooks(hooks)
	}
	return o.pageHooks(hooks)
}

// wake has the relays look at once after a repair, since not every store sends a wake-up for that.
func (o *outbox) wake() {
	for _, l := range *o.lanes.Load() {
		if relay := l.running.Load(); relay != nil {
			relay.Wake()
		}
	}
}
