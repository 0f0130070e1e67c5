package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// problem is what is wrong with one store or destination.
type problem struct {
	part  string
	since time.Time

	// The cause may quote a server, and the summary never does.
	cause, summary string
	isMistake      bool
}

// outages are the relay's, the oldest first.
func (o *outbox) outages() []evtoutbox.Outage {
	if relay := o.running.Load(); relay != nil {
		return relay.Outages()
	}
	return nil
}

// problems has one for each part that fails its check or is in an outage. Readiness,
// its gauge and the alarms all come from here.
func (o *outbox) problems() (all []problem) {
	byRoute := map[string][]evtoutbox.Outage{} // The store's route is empty.
	for _, outage := range o.outages() {
		byRoute[outage.Route] = append(byRoute[outage.Route], outage)
	}
	add := func(part string, checked *condition, route string) {
		if p := combine(checked.problem(part), o.outageProblem(part, byRoute[route])); p != nil {
			all = append(all, *p)
		}
	}
	add("store", o.store, "")
	for i, dest := range o.destinations {
		add(dest.name(), dest.condition, o.settings.Routes[i].Topic)
	}
	return all
}

// combine prefers the check's words for a mistake, since they have the remedy.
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

// sendAlarm notes how it went, since no relay watches the alarm's destination.
func (d *daemon) sendAlarm(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	err := d.alarms.Publish(ctx, msg)
	if err == nil || errors.Is(err, evtoutbox.ErrPermanent) {
		d.unsentAlarm.Store(nil)
	} else {
		d.unsentAlarm.Store(&err)
	}
	return err
}

func (d *daemon) alarmProblem() *problem {
	if d.alarms == nil {
		return nil
	}
	p := d.alarms.condition.problem(d.alarms.name())
	if err := d.unsentAlarm.Load(); p == nil && err != nil {
		p = &problem{part: d.alarms.name(), summary: "an alarm cannot go: " + summarize(d.Connector.Drivers, *err)}
	}
	return p
}

// serveReadiness answers from what is already known, so a probe costs the servers
// nothing. It needs no token, so it quotes no server.
func (d *daemon) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	var lines []string
	for _, o := range d.outboxes {
		for _, p := range o.problems() {
			lines = append(lines, d.printable(fmt.Sprintf("outbox %s: %s: %s", o.settings.Name, p.part, p.summary)))
		}
	}
	if p := d.alarmProblem(); p != nil {
		lines = append(lines, d.printable(p.part+": "+p.summary))
	}
	if len(lines) > 0 {
		writeText(w, http.StatusServiceUnavailable, "not ready\n"+strings.Join(lines, "\n"))
		return
	}
	writeText(w, http.StatusOK, "ready")
}

// watchOutages raises one alarm for each part that has been down for long, however
// many topics it has, and another when it is back.
func (o *outbox) watchOutages(ctx context.Context) {
	after := o.daemon.Settings.Alarm.OutageAfter
	raised := map[string]time.Time{}
	for sleep.For(ctx, min(max(after/4, 10*time.Millisecond), time.Second)) {
		down := map[string]bool{}
		for _, p := range o.problems() {
			down[p.part] = true
			if _, known := raised[p.part]; !known && time.Since(p.since) >= after {
				raised[p.part] = p.since
				o.alarm.Outage(p.part, o.daemon.printable(p.cause), p.since)
			}
		}
		for part, since := range raised {
			if !down[part] {
				delete(raised, part)
				o.alarm.Recovered(part, since)
			}
		}
	}
}
