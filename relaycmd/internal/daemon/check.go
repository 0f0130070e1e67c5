package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
	"github.com/evtoutbox/outbox/storekit"
)

// Verdict is the outcome of one check.
type Verdict string

// The verdicts.
const (
	Passed  Verdict = "ok"
	Warning Verdict = "warning"
	Failed  Verdict = "failed"
	Skipped Verdict = "skipped"
)

// Finding is what [Check] learned of one part.
type Finding struct {
	Outbox  string  `json:"outbox,omitempty"`
	Part    string  `json:"part"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
}

// Check tries each store and destination as a relay would, and neither migrates nor
// delivers. It returns an error only for invalid settings.
func Check(ctx context.Context, cfg Config) ([]Finding, error) {
	d := newDaemon(cfg)
	defer d.closeDestinations()
	settings, err := d.newDraft(cfg.Settings)
	if err != nil {
		return nil, err
	}
	tenants := d.findTenants(ctx, settings)
	var steps []func() []Finding
	probes := map[*destination]func() []Finding{}
	examine := func(dest *destination, outbox, part string) {
		if probes[dest] == nil {
			probes[dest] = sync.OnceValue(func() []Finding { return dest.examine(ctx) })
		}
		probe := probes[dest]
		steps = append(steps, func() []Finding {
			findings := slices.Clone(probe())
			for i := range findings {
				findings[i].Outbox, findings[i].Part = outbox, part
			}
			return findings
		})
	}
	for _, p := range settings.plans {
		steps = append(steps, func() []Finding {
			if p.isPattern {
				return d.examineTenants(ctx, p, tenants[p])
			}
			return d.examine(ctx, p, p.settings, true)
		})
		for _, t := range p.targets {
			examine(t.destination, p.settings.Name, t.name())
		}
	}
	if settings.alarms != nil {
		examine(settings.alarms, "", settings.alarms.name(alarmRole))
	}
	findings := slices.Concat(inParallel(steps)...)
	for i := range findings {
		findings[i].Detail = d.printable(findings[i].Detail)
	}
	return findings, nil
}

func (d *daemon) finding(outbox, part string, err error, whenWell string) Finding {
	switch {
	case err == nil:
		return Finding{outbox, part, Passed, whenWell}
	case !isMistake(err) && !d.Connector.Classify(err).ReadOnly:
		err = fmt.Errorf("%w; check the address, and that the server is up and can be reached from here", err)
	}
	return Finding{outbox, part, Failed, err.Error()}
}

// examine checks one outbox of the plan.
func (d *daemon) examine(ctx context.Context, p *plan, settings *config.Outbox, withWakeUps bool) (findings []Finding) {
	ctx, cancel := context.WithTimeout(ctx, 2*checkTimeout)
	defer cancel()
	name := settings.Name
	store, err := d.Connector.OpenStore(settings.Store, connect.AsFound)
	if err == nil {
		defer store.Close()
		err = checkFormat(ctx, store)
	}
	wakeUps := Finding{name, "wake-ups", Skipped, "there is no store to try them on"}
	switch {
	case isAbsent(err) && settings.Migrate:
		findings = []Finding{{name, "store", Skipped, "the outbox is not there yet, and the relay will create it"}, wakeUps}
	case err != nil && store != nil && settings.Migrate && store.IsOutdated(ctx):
		findings = []Finding{{name, "store", Skipped, "the outbox has an older format, and the relay will migrate it"}, wakeUps}
	case err != nil:
		findings = []Finding{d.finding(name, "store", err, ""), wakeUps}
	default:
		switch listener, canListen := evtoutbox.As[evtoutbox.Listener](store.Outbox); {
		case !withWakeUps:
		case settings.Relay.PollOnly:
			wakeUps.Detail = "they are turned off, so the relay polls"
		case !canListen:
			wakeUps.Detail = "this store has none, so the relay polls"
		default:
			wakeUps = d.finding(name, "wake-ups", tryWakeUps(ctx, listener), "the store's listener works")
		}
		usable := d.finding(name, "store", nil, fmt.Sprintf("%q in %s is usable", store.Table, store.Name))
		if _, ok := evtoutbox.As[storekit.Formatted](store.Outbox); ok {
			usable.Detail += ", in a format that this release knows"
		}
		findings = slices.Concat(withWarnings(ctx, usable, store.Outbox), []Finding{wakeUps}, d.examineMessages(ctx, p, name, store), d.examineRelays(ctx, name, store.Outbox))
	}
	if len(p.targets) == 0 {
		findings = append(findings, Finding{name, "destination", Skipped, "none is given, and a relay needs one"})
	}
	return findings
}

// storedFailures warns of each route that has retrying messages, in the outbox or in a subscription's
// queue. They do not fail the check, since the store does not show how many messages succeed, and
// the cause may be the settings that are about to be replaced.
func (d *daemon) storedFailures(ctx context.Context, name string, store evtoutbox.Store, targets []target) (findings []Finding) {
	unread := func(err error) []Finding {
		return append(findings, Finding{name, "stored failures", Skipped, "they could not be read: " + err.Error()})
	}
	admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: d.log})
	if err != nil {
		return unread(err)
	}
	retrying := evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusRetrying}}
	topics, err := admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: retrying, By: evtoutbox.GroupByTopic, Limit: 1000, Estimate: true})
	if err != nil {
		return unread(err)
	}
	warned := map[string]bool{}
	for _, topic := range topics { // The largest comes first.
		part := partFor(targets, topic.Value)
		if warned[part] {
			continue
		}
		warned[part], retrying.Topic = true, topic.Value
		commonest, err := admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: retrying, By: evtoutbox.GroupByError, Limit: 1, Estimate: true})
		if err != nil {
			return unread(err)
		}
		for _, group := range commonest {
			findings = append(findings, Finding{name, part, Warning, fmt.Sprintf("the topic %s has %s retrying; the commonest error: %s",
				topic.Value, display.Count(topic.ByStatus[evtoutbox.StatusRetrying], "message"), group.Value)})
		}
	}
	return findings
}

// partFor names the destination of a topic.
func partFor(targets []target, topic string) string {
	for _, t := range targets {
		if t.subscription != nil || (evtoutbox.TopicPattern{Pattern: t.Topic}).Matches(topic) {
			return t.name()
		}
	}
	return "no route"
}

// tryWakeUps relies on a listener's first call, which comes once it is listening.
func tryWakeUps(ctx context.Context, listener evtoutbox.Listener) error {
	heard := errors.New("heard")
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if err := listener.Listen(ctx, func() { stop(heard) }); !errors.Is(context.Cause(ctx), heard) {
		return err
	}
	return nil
}

// examine leaves the outbox and the part for its users to fill in.
func (d *destination) examine(ctx context.Context) []Finding {
	ctx, cancel := context.WithTimeout(ctx, 2*checkTimeout)
	defer cancel()
	if err := d.condition.fault(); err != nil {
		return []Finding{d.daemon.finding("", "", err, "")}
	}
	open := d.link.Load()
	if _, hasCheck := evtoutbox.As[evtoutbox.Checker](open.Opened.Transport); !hasCheck && !open.OnlyDials() {
		return []Finding{{"", "", Skipped, "not contacted, since its transport has no method Check"}}
	}
	err, whenWell := open.Probe(ctx), "it accepts this client"
	if open.OnlyDials() {
		whenWell = "it accepts a connection; no request was sent, so its path, login and replies are untried; a running relay's /readyz covers them"
	}
	if errors.Is(err, driverkit.ErrNotContacted) {
		return []Finding{{"", "", Skipped, err.Error()}}
	}
	var doubts []Finding
	if verify := open.Opened.Verify; err == nil && verify != nil {
		if doubt := verify(ctx); errors.Is(doubt, evtoutbox.ErrSetup) {
			err = doubt
		} else if doubt != nil {
			doubts = []Finding{{"", "", Warning, doubt.Error()}}
		}
	}
	return append(withWarnings(ctx, d.daemon.finding("", "", err, whenWell), open.Transport), doubts...)
}

// withWarnings adds the server's warnings to a check that passed.
func withWarnings(ctx context.Context, checked Finding, storeOrTransport any) []Finding {
	findings := []Finding{checked}
	if checked.Verdict == Passed {
		for _, warning := range warningsOf(ctx, storeOrTransport) {
			findings = append(findings, Finding{checked.Outbox, checked.Part, Warning, warning})
		}
	}
	return findings
}

func warningsOf(ctx context.Context, storeOrTransport any) []string {
	warner, ok := evtoutbox.As[evtoutbox.Warner](storeOrTransport)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return warner.Warnings(ctx)
}
