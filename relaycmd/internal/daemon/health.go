package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// problem is what is wrong with one store or destination.
type problem struct {
	outbox, part, subscription string

	since time.Time

	// The cause may quote a server, and the summary never does.
	cause, summary string

	isMistake, isUnchecked bool
}

// outages are the relays', the oldest first.
func (o *outbox) outages() (all []evtoutbox.Outage) {
	for _, l := range *o.lanes.Load() {
		if relay := l.running.Load(); relay != nil {
			all = append(all, relay.Outages()...)
		}
	}
	slices.SortStableFunc(all, func(a, b evtoutbox.Outage) int { return a.Began.Compare(b.Began) })
	return all
}

const storePart = "store"

// problems has one for each part that fails its check or is in an outage. Readiness,
// its gauge and the alarms all come from here.
func (o *outbox) problems() (all []problem) {
	outages, lanes := o.outages(), *o.lanes.Load()
	add := func(part, subscription string, checked *problem, belongs func(evtoutbox.Outage) bool) {
		own := slices.DeleteFunc(slices.Clone(outages), func(outage evtoutbox.Outage) bool { return !belongs(outage) })
		if p := combine(checked, o.outageProblem(part, own)); p != nil {
			p.outbox, p.subscription = o.name, subscription
			all = append(all, *p)
		}
	}
	add(storePart, "", o.store.problem(storePart), func(outage evtoutbox.Outage) bool { return outage.Scope == evtoutbox.OutageOfStore })
	for _, t := range o.plan().targets {
		checked := t.destination.condition.problem(t.name())
		if l := lanes[t.lane()]; l != nil {
			checked = cmp.Or(l.condition.problem(t.name()), checked)
		}
		add(t.name(), t.lane(), checked, func(outage evtoutbox.Outage) bool {
			// The topic is not compared for a subscription, whose relay may still have the one before.
			return outage.Scope != evtoutbox.OutageOfStore && outage.Subscription == t.lane() && (t.subscription != nil || outage.Route == t.Topic)
		})
	}
	return all
}

// problems returns what concerns the whole entry, and apart from that, what concerns single tenants.
func (e *entry) problems() (whole, ofTenants []problem) {
	outboxes, finding := e.daemon.served(e), e.pattern.Load()
	if finding == nil {
		for _, o := range outboxes {
			whole = append(whole, o.problems()...)
		}
		return whole, nil
	}
	add := func(p *problem, subscription string) {
		if p != nil {
			p.outbox, p.subscription = e.name, subscription
			whole = append(whole, *p)
		}
	}
	add(finding.condition.problem(storePart), "")
	for _, t := range e.plan.Load().targets {
		add(t.destination.condition.problem(t.name()), t.lane())
	}
	for _, o := range outboxes {
		ofTenants = append(ofTenants, slices.DeleteFunc(o.problems(), func(p problem) bool {
			return slices.ContainsFunc(whole, func(shared problem) bool { return shared.part == p.part })
		})...)
	}
	return whole, ofTenants
}

// isReady ignores tenants' problems, unless there are several tenants and all of them fail.
func (e *entry) isReady(whole, ofTenants []problem) bool {
	failing := len(slices.CompactFunc(slices.Clone(ofTenants), func(a, b problem) bool { return a.outbox == b.outbox }))
	return len(whole) == 0 && (failing < 2 || failing < len(e.daemon.served(e)))
}

// combine prefers the check's text for a mistake in set-up, since that text has the fix.
func combine(checked, seen *problem) *problem {
	if checked == nil || seen == nil {
		return cmp.Or(checked, seen)
	}
	both := *seen
	if checked.isMistake {
		both = *checked
	}
	both.since = slices.MinFunc([]time.Time{checked.since, seen.since}, time.Time.Compare)
	return &both
}

// outageProblem describes the widest of one part's outages, which come oldest first.
func (o *outbox) outageProblem(part string, outages []evtoutbox.Outage) *problem {
	if len(outages) == 0 {
		return nil
	}
	widest := outages[max(slices.IndexFunc(outages, func(o evtoutbox.Outage) bool { return o.Scope != evtoutbox.OutageOfTopic }), 0)]
	var lead string
	switch {
	case widest.Scope == evtoutbox.OutageOfStore:
		lead = "messages cannot be claimed or settled: "
	case widest.Scope == evtoutbox.OutageOfRoute:
		lead = "nothing can go on any topic: "
	case len(outages) > 1:
		lead = fmt.Sprintf("nothing can go on the topic %s and %s: ", widest.Topic, display.Count(len(outages)-1, "other"))
	default:
		lead = fmt.Sprintf("nothing can go on the topic %s: ", widest.Topic)
	}
	return &problem{part: part, since: outages[0].Began, cause: lead + widest.Error, summary: lead + summarize(o.daemon.Connector.Drivers, widest.Err)}
}

// summarize is [connect.Drivers.Summary], with the daemon's own errors.
func summarize(drivers connect.Drivers, err error) string {
	if made, ok := errors.AsType[*outageError](err); ok {
		err = made.cause
	}
	if errors.Is(err, errUnchecked) {
		return errUnchecked.Error()
	}
	return drivers.Summary(err)
}

// serveReadiness answers from what is already known, so a probe costs the servers
// nothing. It needs no token, so it quotes no server.
func (d *daemon) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	const tenantsListed = 10
	ready, lines := true, []string{"ready"}
	for _, plan := range d.applied.Load().plans {
		whole, ofTenants := plan.entry.problems()
		ready = ready && plan.entry.isReady(whole, ofTenants)
		for _, p := range slices.Concat(whole, ofTenants[:min(len(ofTenants), tenantsListed)]) {
			lines = append(lines, d.printable(fmt.Sprintf("outbox %s: %s: %s", p.outbox, p.part, p.summary)))
		}
		if more := len(ofTenants) - tenantsListed; more > 0 {
			lines = append(lines, fmt.Sprintf("outbox %s: and %d more, which evtoutbox_ready names", plan.entry.name, more))
		}
	}
	if p := d.alarmProblem(); p != nil {
		ready, lines = false, append(lines, d.printable(p.part+": "+p.summary))
	}
	if !ready {
		writeText(w, http.StatusServiceUnavailable, "not "+strings.Join(lines, "\n"))
		return
	}
	writeText(w, http.StatusOK, strings.Join(lines, "\n"))
}
