package daemon

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// This file has the checks of patterns and subscriptions.

// search is what a pattern has found.
type search struct {
	tenants []*config.Outbox
	err     error

	// yielded counts the tenants that belong to another entry.
	yielded int
}

func (d *daemon) findTenants(ctx context.Context, settings *draft) map[*plan]search {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var steps []func() search
	for _, p := range settings.plans {
		steps = append(steps, func() (s search) {
			s.tenants, s.err = p.settings.Expand(ctx, d.Connector)
			return s
		})
	}
	var all []*config.Outbox
	searches := inParallel(steps)
	for _, s := range searches {
		all = append(all, s.tenants...)
	}
	owners, byPlan := config.Owners(d.Connector, all), map[*plan]search{}
	for i, s := range searches {
		own := slices.DeleteFunc(slices.Clone(s.tenants), func(o *config.Outbox) bool { return owners[o] != o })
		byPlan[settings.plans[i]] = search{own, s.err, len(s.tenants) - len(own)}
	}
	return byPlan
}

// examineTenants sums up those that are in order, and lists what the others lack.
func (d *daemon) examineTenants(ctx context.Context, p *plan, found search) []Finding {
	name := p.settings.Name
	if found.err != nil {
		return []Finding{d.finding(name, "tenants", found.err, "")}
	}
	// A shared pool closes with its last user.
	if finder, err := d.Connector.NewFinder(p.settings.Store); err == nil {
		defer finder.Close()
	}
	var (
		steps []func() []Finding
		turns = make(chan struct{}, 4)

		inOrder, unserved atomic.Int64
	)
	first := slices.IndexFunc(found.tenants, func(o *config.Outbox) bool { return !o.Missing })
	for i, tenant := range found.tenants {
		steps = append(steps, func() []Finding {
			if tenant.Missing && !tenant.Migrate {
				return []Finding{{tenant.Name, storePart, Warning, "it has no outbox, so the relay skips it; " + subscribeRemedy}}
			}
			turns <- struct{}{}
			defer func() { <-turns }()
			// Wake-ups are tried once, since each try may take seconds.
			findings := slices.DeleteFunc(d.examine(ctx, p, tenant, i == first), func(f Finding) bool {
				if f.Detail == noRelayYet { // Before the first deploy, every tenant would have this line.
					unserved.Add(1)
					return true
				}
				return f.Part == "destination" || f.Part == "wake-ups" && i != first || f.Part != "wake-ups" && f.Verdict == Passed
			})
			if !slices.ContainsFunc(findings, func(f Finding) bool { return f.Part != "wake-ups" }) {
				inOrder.Add(1)
			}
			return findings
		})
	}
	findings := slices.Concat(inParallel(steps)...)
	summary := Finding{name, "tenants", Passed, fmt.Sprintf("the pattern finds %s, with nothing to report of %d", display.Count(len(found.tenants), "tenant"), inOrder.Load())}
	if len(found.tenants) == 0 {
		summary.Verdict, summary.Detail = Warning, "the pattern finds no tenant to serve; the relay will wait for one"
	}
	if found.yielded > 0 {
		summary.Detail += fmt.Sprintf("; it leaves %d more to other outboxes of the file", found.yielded)
	}
	if n := int(unserved.Load()); n > 0 {
		findings = append(findings, Finding{name, relaysPart, Warning, "for " + display.Count(n, "tenant") + ", " + noRelayYet})
	}
	return append([]Finding{summary}, findings...)
}

// examineMessages compares a usable outbox's subscriptions with the plan's, and looks for failures.
func (d *daemon) examineMessages(ctx context.Context, p *plan, name string, store *connect.Store) (findings []Finding) {
	stored, err := storedSubscriptions(ctx, store)
	outbox, canSubscribe := evtoutbox.As[evtoutbox.SubscriptionStore](store.Outbox)
	switch {
	case err != nil:
		return []Finding{d.finding(name, "subscriptions", err, "")}
	case len(p.settings.Subscriptions) > 0 && !canSubscribe:
		return []Finding{d.finding(name, "subscriptions", errNoSubscriptions, "")}
	case len(p.settings.Routes) > 0 && len(stored) > 0:
		return []Finding{d.finding(name, "subscriptions", errSubscribed, "")}
	case len(p.settings.Routes) > 0:
		return d.storedFailures(ctx, name, store.Outbox, p.targets)
	}
	for _, t := range p.targets {
		findings = append(findings, d.examineSubscription(ctx, p, name, t, store, stored))
		if _, found := findStored(stored, t.lane()); !found {
			continue
		}
		if queue, err := outbox.QueueOf(t.lane()); err == nil {
			findings = append(findings, d.storedFailures(ctx, name, queue, []target{t})...)
		}
	}
	if len(p.targets) > 0 {
		findings = append(findings, d.storedFailures(ctx, name, store.Outbox, nil)...)
	}
	for _, sub := range stored {
		if !isListed(p.settings, sub.Name) {
			findings = append(findings, Finding{name, "subscription " + evtoutbox.CleanErrorText(sub.Name), Warning,
				"it is stored, and not in these settings; unless another relay serves it, its copies pile up until `evtoutbox unsubscribe`"})
		}
	}
	return findings
}

func (d *daemon) examineSubscription(ctx context.Context, p *plan, name string, t target, store *connect.Store, all []evtoutbox.Subscription) Finding {
	stored, _ := findStored(all, t.lane())
	err := checkStored(t.subscription, all)
	if err != nil && p.settings.Migrate && canStore(t.subscription, all) {
		return Finding{name, t.role, Skipped, "it is not yet stored with this topic, and the relay will store it"}
	}
	if err == nil {
		err = checkQueue(ctx, store, t.lane())
	}
	if err == nil && stored.Topic != t.Topic {
		return Finding{name, t.role, Warning, fmt.Sprintf("it is stored with the wider topic %q, so the relay will fail the other copies; run `evtoutbox migrate --config FILE`", stored.Topic)}
	}
	return d.finding(name, t.role, err, "it is stored, and its queue is usable")
}
