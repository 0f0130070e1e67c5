package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/alarm"
)

var errNoAlarms = errors.New("the settings no longer have a destination for alarms")

// sendAlarm notes how it went, since no relay watches the alarm's destination.
func (d *daemon) sendAlarm(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	err := evtoutbox.Permanent(errNoAlarms)
	if dest := d.applied.Load().alarms; dest != nil {
		err = dest.publish(ctx, msg, nil)
	}
	if err == nil || errors.Is(err, evtoutbox.ErrPermanent) {
		d.unsentAlarm.Store(nil)
	} else {
		d.unsentAlarm.Store(&err)
	}
	return err
}

func (d *daemon) alarmProblem() *problem {
	dest := d.applied.Load().alarms
	if dest == nil {
		return nil
	}
	p := dest.condition.problem(dest.name(alarmRole))
	if err := d.unsentAlarm.Load(); p == nil && err != nil {
		p = &problem{part: dest.name(alarmRole), summary: "an alarm cannot go: " + summarize(d.Connector.Drivers, *err)}
	}
	return p
}

// watchOutages raises one alarm for each part that has been down for long, however many topics it
// has, and another when it is back. Changes in single tenants are gathered, and sent
// at most once in each interval.
func (e *entry) watchOutages(ctx context.Context) {
	var (
		ofWhole, ofTenants raisedAlarms
		lastOfTenants      time.Time
	)
	for {
		now := e.daemon.applied.Load()
		settings := now.settings.Alarm
		if !sleep.For(ctx, min(max(settings.OutageAfter/4, 10*time.Millisecond), time.Second)) {
			return
		}
		if now.alarms == nil {
			continue
		}
		whole, tenants := e.problems()
		ofWhole.update(e, whole, settings.OutageAfter)
		// A problem of the whole entry hides its tenants' problems, which must not be reported as recovered.
		if time.Since(lastOfTenants) >= settings.Interval && ofTenants.update(e, ofTenants.keepHidden(tenants, whole), settings.OutageAfter) {
			lastOfTenants = time.Now()
		}
	}
}

// raisedAlarms are the problems that people have been told of.
type raisedAlarms []problem

func (p problem) isAlso(other problem) bool { return p.outbox == other.outbox && p.part == other.part }

func (r *raisedAlarms) keepHidden(visible, hiding []problem) []problem {
	for _, p := range *r {
		if slices.ContainsFunc(hiding, func(shared problem) bool { return shared.part == p.part }) {
			visible = append(visible, p)
		}
	}
	return visible
}

// update raises an alarm for each change, and reports whether there was any.
func (r *raisedAlarms) update(e *entry, open []problem, after time.Duration) bool {
	var begun, ended []problem
	*r = slices.DeleteFunc(*r, func(p problem) bool {
		over := !slices.ContainsFunc(open, p.isAlso)
		if over {
			ended = append(ended, p)
		}
		return over
	})
	for _, p := range open {
		if time.Since(p.since) >= after && !slices.ContainsFunc(*r, p.isAlso) {
			*r, begun = append(*r, p), append(begun, p)
		}
	}
	for _, trouble := range e.byPart(begun) {
		e.alarm.Outage(trouble)
	}
	for _, trouble := range e.byPart(ended) {
		e.alarm.Recovered(trouble)
	}
	return len(begun)+len(ended) > 0
}

func (e *entry) byPart(problems []problem) (troubles []alarm.Trouble) {
	for _, p := range problems {
		i := slices.IndexFunc(troubles, func(t alarm.Trouble) bool { return t.Part == p.part })
		if i < 0 {
			i = len(troubles)
			troubles = append(troubles, alarm.Trouble{Part: p.part, Subscription: p.subscription, Cause: e.daemon.printable(p.cause), Since: p.since})
		}
		if p.outbox != e.name {
			troubles[i].Tenants = append(troubles[i].Tenants, p.outbox)
		}
	}
	return troubles
}
