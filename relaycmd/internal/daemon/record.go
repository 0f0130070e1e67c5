package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/bridge"
	"github.com/evtoutbox/outbox/internal/identity"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// recorder is an outbox's registry of relays, through one client after another. So the process
// has one record there, whatever restarts within it.
type recorder struct {
	client atomic.Pointer[connect.Store] // Nil between two.
	hurry  atomic.Pointer[func()]        // Nil until a record is kept.
	saved  atomic.Bool
}

// use closes the client before. That stays open after its relays have stopped, so that the record can say why.
func (r *recorder) use(client *connect.Store) {
	if old := r.client.Swap(client); old != nil {
		old.Close()
	}
}

func (r *recorder) changed() {
	if hurry := r.hurry.Load(); hurry != nil {
		(*hurry)()
	}
}

func (r *recorder) registry() (evtoutbox.RelayRegistry, error) {
	if client := r.client.Load(); client != nil {
		if registry, ok := evtoutbox.As[evtoutbox.RelayRegistry](client.Outbox); ok {
			return registry, nil
		}
	}
	return nil, errors.ErrUnsupported
}

func (r *recorder) SaveRelay(ctx context.Context, id string, record []byte, keep time.Duration) error {
	registry, err := r.registry()
	if err == nil {
		err = registry.SaveRelay(ctx, id, record, keep)
	}
	if err == nil {
		r.saved.Store(true)
	}
	return err
}

func (r *recorder) Relays(ctx context.Context) (evtoutbox.StoredRelays, error) {
	registry, err := r.registry()
	if err != nil {
		return evtoutbox.StoredRelays{}, err
	}
	return registry.Relays(ctx)
}

// firstAnswer is how long a store or destination may take over its first check before that is an outage.
const firstAnswer = 5 * time.Second

// keepRecord keeps the outbox's record for the length of the work.
func (o *outbox) keepRecord(ctx context.Context, work func(context.Context)) {
	defer o.record.use(nil)
	if o.daemon.ViewOnly { // It is no relay.
		work(ctx)
		return
	}
	_ = keepSharedRecord(ctx, &o.record, o.log, o.amend, func(ctx context.Context, changed func()) error {
		o.record.hurry.Store(&changed)
		defer time.AfterFunc(firstAnswer, func() {
			if len(o.problems()) > 0 {
				changed()
			}
		}).Stop()
		work(ctx)
		if failure := o.daemon.failure.Load(); failure != nil {
			return o.daemon.Connector.Secrets.Error(cmp.Or(o.plan().fault(), o.store.fault(), *failure))
		}
		return nil
	})
}

// tellRecords is for a destination that has failed, or is back.
func (d *destination) tellRecords() {
	for _, o := range d.daemon.served(nil) {
		if slices.ContainsFunc(o.plan().targets, func(t target) bool { return t.destination == d }) {
			o.record.changed()
		}
	}
}

func relayName(given string) string { return cmp.Or(given, identity.Process()) }

// amend adds what the relays cannot know, which is the lanes that do not run and what the checks
// have found. It also masks the secrets, since a store's errors reach a relay as they are.
func (o *outbox) amend(record *evtoutbox.RelayRecord) {
	p, lanes, running := o.plan(), *o.lanes.Load(), slices.Clone(record.Routes)
	record.Name, record.Copies = relayName(o.daemon.applied.Load().settings.RelayName), len(p.settings.Subscriptions) > 0

	ofStore := o.store.problem(storePart)
	addOutage(record, evtoutbox.Outage{Scope: evtoutbox.OutageOfStore}, ofStore)
	for _, t := range p.targets {
		checked := t.destination.condition.problem(t.name())
		if l := lanes[t.lane()]; l != nil {
			checked = cmp.Or(l.condition.problem(t.name()), checked)
		}
		if !slices.ContainsFunc(running, func(r evtoutbox.RouteRecord) bool { return r.Subscription == t.lane() }) {
			route := evtoutbox.RouteRecord{Subscription: t.lane(), Topic: t.Topic}
			if ofStore == nil && (checked == nil || checked.isUnchecked) {
				route.Rate = t.Rate // It is about to start. One that cannot must take no part from the others.
			}
			record.Routes = append(record.Routes, route)
		}
		delivers := func(r evtoutbox.RouteRecord) bool {
			return r.Subscription == t.lane() && r.Topic == t.Topic && r.LastSuccess.After(checked.since) && time.Since(r.LastSuccess) < checkTimeout
		}
		if checked != nil && !slices.ContainsFunc(running, delivers) {
			addOutage(record, evtoutbox.Outage{Scope: evtoutbox.OutageOfRoute, Subscription: t.lane(), Route: t.Topic, Topic: t.Topic}, checked)
		}
	}

	for i, outage := range record.Outages {
		if outage.Err != nil {
			outage.Error = outage.Err.Error() // The other text may have been cut inside a secret.
		}
		record.Outages[i].Error = o.daemon.printable(outage.Error)
	}
}

// addOutage adds a check's problem, if there is one. Where the relays have met that trouble
// too, their outages stand, unless it is a mistake, for which the check has the remedy.
func addOutage(record *evtoutbox.RelayRecord, outage evtoutbox.Outage, checked *problem) {
	if checked == nil || checked.isUnchecked && time.Since(checked.since) < firstAnswer {
		return
	}
	ofSamePart := func(seen evtoutbox.Outage) bool {
		return seen.Subscription == outage.Subscription && seen.Route == outage.Route
	}
	if !checked.isMistake && slices.ContainsFunc(record.Outages, ofSamePart) {
		return
	}
	outage.Began, outage.Error = checked.since, checked.part+": "+checked.cause
	record.Outages = append(slices.DeleteFunc(record.Outages, ofSamePart), outage)
}

// keepSharedRecord calls work, and saves one record for all the relays that run under its context.
//
//nolint:forcetypeassert // Package evtoutbox has set it by now.
var keepSharedRecord = bridge.KeepRecord.(func(
	ctx context.Context, registry evtoutbox.RelayRegistry, log *slog.Logger,
	amend func(*evtoutbox.RelayRecord), work func(ctx context.Context, changed func()) error,
) error)
