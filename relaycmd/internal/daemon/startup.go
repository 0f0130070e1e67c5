package daemon

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// fleetTimeout keeps an answer within a probe's usual time limit.
const fleetTimeout = 3 * time.Second

// serveStartup says whether this relay can safely replace those that are running. A wrong
// address must stop a rollout, and a destination's outage must not. One relay cannot tell
// them apart, so it looks at whether the others have the same trouble.
func (d *daemon) serveStartup(w http.ResponseWriter, r *http.Request) {
	if !d.hasStarted.Load() {
		ctx, cancel := context.WithTimeout(r.Context(), fleetTimeout)
		defer cancel()
		if lines := d.startupProblems(ctx); len(lines) > 0 {
			writeText(w, http.StatusServiceUnavailable, "not started\n"+strings.Join(lines, "\n"))
			return
		}
		d.hasStarted.Store(true)
	}
	writeText(w, http.StatusOK, "started")
}

// startupProblems returns a line for the first problem of each entry that is this relay's own.
func (d *daemon) startupProblems(ctx context.Context) (lines []string) {
	for _, plan := range d.applied.Load().plans {
		problems, ofTenants := plan.entry.problems()
		if plan.entry.isReady(problems, ofTenants) {
			continue
		}
		if len(problems) == 0 { // Every tenant fails, so the first stands for them all.
			problems = ofTenants[:1]
		}
		if i := slices.IndexFunc(problems, func(p problem) bool { return !d.isSharedOutage(ctx, plan, p) }); i >= 0 {
			lines = append(lines, d.printable(fmt.Sprintf("outbox %s: %s: %s", problems[i].outbox, problems[i].part, problems[i].summary)))
		}
	}
	if p := d.alarmProblem(); p != nil && (p.isMistake || p.isUnchecked) {
		lines = append(lines, d.printable(p.part+": "+p.summary))
	}
	return lines
}

// isSharedOutage reports whether the problem is a destination that no live relay can use.
func (d *daemon) isSharedOutage(ctx context.Context, plan *plan, p problem) bool {
	i := slices.IndexFunc(plan.targets, func(t target) bool { return t.name() == p.part })
	if i < 0 || p.isMistake || p.isUnchecked {
		return false
	}
	t, outboxes := plan.targets[i], d.served(plan.entry)
	if len(outboxes) == 0 {
		return true // A pattern with no tenant has nothing to deliver.
	}
	own := max(slices.IndexFunc(outboxes, func(o *outbox) bool { return o.name == p.outbox }), 0)
	fleet, err := outboxes[own].fleet(ctx)
	isTarget := func(subscription, route string) bool {
		return subscription == t.lane() && (t.subscription != nil || route == t.Topic)
	}
	return err == nil && !slices.ContainsFunc(fleet.Live, func(r evtoutbox.RelayRecord) bool {
		return slices.ContainsFunc(r.Routes, func(route evtoutbox.RouteRecord) bool { return isTarget(route.Subscription, route.Topic) }) &&
			!slices.ContainsFunc(r.Outages, func(o evtoutbox.Outage) bool { return isTarget(o.Subscription, o.Route) })
	})
}

func (o *outbox) fleet(ctx context.Context) (evtoutbox.Fleet, error) {
	store, err := o.shownClient(ctx)
	if err != nil {
		return evtoutbox.Fleet{}, err
	}
	admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: o.log})
	if err != nil {
		return evtoutbox.Fleet{}, err
	}
	return admin.Fleet(ctx)
}
