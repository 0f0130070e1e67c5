package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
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
// delivers. Its error is for settings that are wrong on their face.
func Check(ctx context.Context, cfg Config) ([]Finding, error) {
	d, err := prepare(cfg)
	if err != nil {
		return nil, err
	}
	defer d.close()
	ctx, cancel := context.WithTimeout(ctx, 2*checkTimeout)
	defer cancel()
	var steps []func() []Finding
	for _, o := range d.outboxes {
		steps = append(steps, func() []Finding { return o.examine(ctx) })
		for _, dest := range o.destinations {
			steps = append(steps, func() []Finding { return dest.examine(ctx, o.settings.Name) })
		}
	}
	if d.alarms != nil {
		steps = append(steps, func() []Finding { return d.alarms.examine(ctx, "") })
	}
	findings := slices.Concat(together(steps)...)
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

func (o *outbox) examine(ctx context.Context) (findings []Finding) {
	name := o.settings.Name
	store, err := o.openStore(o.settings.Store, connect.AsFound)
	if err == nil {
		defer store.Close()
		if _, err = store.IsInbox(ctx); err == nil {
			err = store.CheckOutbox(ctx)
		}
	}
	wakeUps := Finding{name, "wake-ups", Skipped, "there is no store to try them on"}
	switch missing := errors.Is(err, connect.ErrNotMigrated) || errors.Is(err, fs.ErrNotExist); {
	case missing && o.settings.Migrate:
		findings = []Finding{{name, "store", Skipped, "the outbox is not there yet, and the relay will create it"}, wakeUps}
	case err != nil && store != nil && o.settings.Migrate && store.IsOutdated(ctx):
		findings = []Finding{{name, "store", Skipped, "the outbox has an older format, and the relay will migrate it"}, wakeUps}
	case err != nil:
		findings = []Finding{o.daemon.finding(name, "store", err, ""), wakeUps}
	default:
		switch listener, canListen := evtoutbox.As[evtoutbox.Listener](store.Outbox); {
		case o.settings.Relay.PollOnly:
			wakeUps.Detail = "they are turned off, so the relay polls"
		case !canListen:
			wakeUps.Detail = "this store has none, so the relay polls"
		default:
			wakeUps = o.daemon.finding(name, "wake-ups", tryWakeUps(ctx, listener), "the store's listener works")
		}
		usable := o.daemon.finding(name, "store", nil, fmt.Sprintf("%q in %s is usable", store.Table, store.Name))
		if _, ok := evtoutbox.As[storekit.Formatted](store.Outbox); ok {
			usable.Detail += ", in a format that this release knows"
		}
		findings = slices.Concat(withWarnings(ctx, usable, store.Outbox), []Finding{wakeUps}, o.storedFailures(ctx, store))
	}
	if len(o.destinations) == 0 {
		findings = append(findings, Finding{name, "destination", Skipped, "none is given, and a relay needs one"})
	}
	return findings
}

// storedFailures warns of each route that has retrying messages. They cannot fail the
// check: a success leaves no record to set against them, and they may come of the very
// settings that are being replaced.
func (o *outbox) storedFailures(ctx context.Context, store *connect.Store) (findings []Finding) {
	if len(o.destinations) == 0 {
		return nil
	}
	unread := func(err error) []Finding {
		return append(findings, Finding{o.settings.Name, "stored failures", Skipped, "they could not be read: " + err.Error()})
	}
	admin, err := evtoutbox.NewAdmin(store.Outbox, evtoutbox.AdminConfig{Logger: o.log})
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
		part := o.partFor(topic.Value)
		if warned[part] {
			continue
		}
		warned[part], retrying.Topic = true, topic.Value
		commonest, err := admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: retrying, By: evtoutbox.GroupByError, Limit: 1, Estimate: true})
		if err != nil {
			return unread(err)
		}
		for _, group := range commonest {
			findings = append(findings, Finding{o.settings.Name, part, Warning, fmt.Sprintf("the topic %s has %s retrying; the commonest error: %s",
				topic.Value, display.Count(topic.ByStatus[evtoutbox.StatusRetrying], "message"), group.Value)})
		}
	}
	return findings
}

// partFor names the destination of a topic.
func (o *outbox) partFor(topic string) string {
	for i, route := range o.settings.Routes {
		if (evtoutbox.TopicPattern{Pattern: route.Topic}).Matches(topic) {
			return o.destinations[i].name()
		}
	}
	return "no route"
}

// tryWakeUps relies on a listener's first call, which comes once it can hear.
func tryWakeUps(ctx context.Context, listener evtoutbox.Listener) error {
	heard := errors.New("heard")
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if err := listener.Listen(ctx, func() { stop(heard) }); !errors.Is(context.Cause(ctx), heard) {
		return err
	}
	return nil
}

func (d *destination) examine(ctx context.Context, outbox string) []Finding {
	if err := d.condition.fault(); err != nil {
		return []Finding{d.daemon.finding(outbox, d.name(), err, "")}
	}
	open := d.link.Load()
	if _, hasCheck := evtoutbox.As[evtoutbox.Checker](open.Opened.Transport); !hasCheck && !open.OnlyDials() {
		return []Finding{{outbox, d.name(), Skipped, "not contacted, since its transport has no method Check"}}
	}
	err, whenWell := open.Probe(ctx), "it accepts this client"
	if open.OnlyDials() {
		whenWell = "it accepts a connection; no request was sent, so its path, login and replies are untried, and only a relay's /readyz can vouch for them"
	}
	if errors.Is(err, driverkit.ErrNotContacted) {
		return []Finding{{outbox, d.name(), Skipped, err.Error()}}
	}
	return withWarnings(ctx, d.daemon.finding(outbox, d.name(), err, whenWell), open.Transport)
}

// withWarnings follows a check that passed with the weaknesses of its server.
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
