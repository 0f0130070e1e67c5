package config

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/connect"
	"github.com/evtoutbox/outbox/internal/spelling"
)

// Loader holds a command's flags, and the file that they name.
type Loader struct {
	getenv func(string) string
	top    section
	given  []entry

	// written is nil unless the file has secrets that can be followed.
	written *writtenSecrets

	// chosen are the outboxes that the command is about.
	chosen []section
}

// NewLoader reads the flags of [AddStoreFlags] or [AddRelayFlags], to which the
// variables have been applied.
func NewLoader(flags *pflag.FlagSet, getenv func(string) string) (_ *Loader, err error) {
	l := &Loader{getenv: getenv}
	flags.Visit(func(flag *pflag.Flag) { l.given = append(l.given, entry{key: flag.Name, value: valueOf(flag)}) })
	if path := valueOf(flags.Lookup("config")); path != "" {
		saved, err := file{path}.read()
		if err != nil {
			return nil, err
		}
		if l.top, err = (file{path}).parse(saved); err != nil {
			return nil, err
		}
		l.written = followSecrets(file{path}, saved, l.top)
	}
	wanted := valueOf(flags.Lookup("outbox"))
	switch l.chosen = l.top.outboxes; {
	case len(l.chosen) == 0 && wanted != "":
		return nil, connect.Misuse("--outbox picks one of the outboxes in the file of --config, and there are none; for a table's name, use --table")
	case len(l.chosen) == 0:
		l.chosen = []section{{place: l.top.place, routes: l.top.routes}}
	case wanted != "":
		i := slices.Index(l.Names(), wanted)
		if i < 0 {
			return nil, connect.Misuse("--outbox must be one of %s%s", strings.Join(l.Names(), ", "), spelling.Hint(wanted, l.Names()))
		}
		l.chosen = l.chosen[i : i+1]
	}
	return l, nil
}

// valueOf trims a flag's value as the file's are trimmed. A blank one stays, so that it
// is refused and not taken for unset.
func valueOf(flag *pflag.Flag) string {
	return cmp.Or(connect.Trim(flag.Value.String()), flag.Value.String())
}

// Names returns the names of the file's outboxes.
func (l *Loader) Names() (all []string) {
	for _, outbox := range l.top.outboxes {
		all = append(all, outbox.name)
	}
	return all
}

// Store returns where the command's one outbox is. It reads nothing else, so the
// variables of the destinations need not be set.
func (l *Loader) Store() (*Outbox, error) {
	if len(l.chosen) > 1 {
		return nil, connect.Misuse("the file has several outboxes; add --outbox with one of %s", strings.Join(l.Names(), ", "))
	}
	o, s := new(Outbox), l.chosen[0]
	flags := flagsOf(o.placeFlags)
	flags.BoolVar(&o.Store.NoNotify, "no-notify", false, "")
	var err error
	o.Origin, err = l.apply(flags, s.place, l.top.entries, s.entries, l.given)
	return o, err
}

// Daemon returns every setting of a relay, once they are valid on their face.
func (l *Loader) Daemon() (d *Daemon, err error) {
	d = new(Daemon)
	if l.written != nil {
		d.FileFault = l.written.fault
	}
	if d.Origin, err = l.apply(flagsOf(d.flags), l.top.place, l.top.entries, l.given); err != nil {
		return nil, err
	}
	if err := d.validate(); err != nil {
		return nil, d.Origin.Explain(err)
	}
	if own := only(l.given, flagsOf(new(Outbox).placeFlags, new(Outbox).wakeFlags, ownDestinationFlags)); len(own) > 0 && len(l.chosen) > 1 {
		return nil, connect.Misuse("--%s, or %s, would apply to each of the file's outboxes; unset it, or pick one with --outbox", own[0].key, Variable(own[0].key))
	}
	for _, s := range l.chosen {
		outbox, err := l.outbox(s)
		if err != nil {
			return nil, err
		}
		d.Outboxes = append(d.Outboxes, outbox)
	}
	return d, nil
}

func (l *Loader) outbox(s section) (o *Outbox, err error) {
	o, own := new(Outbox), &Route{Topic: "*"}
	flags := flagsOf(o.placeFlags, o.wakeFlags, o.tuningFlags, own.inheritedFlags)
	destinationFlags(flags, &own.Transport)
	if o.Origin, err = l.apply(flags, s.place, l.top.entries, s.entries, l.given); err != nil {
		return nil, err
	}
	o.Retry = own.Retry
	if err := o.validate(); err != nil {
		return nil, o.Origin.Explain(err)
	}
	o.Name, o.Relay.PollOnly = cmp.Or(s.name, o.Store.Table, "outbox"), o.Store.NoNotify

	inherited := flagsOf(new(Route).inheritedFlags)
	for _, rs := range s.routes {
		route := new(Route)
		route.Origin, err = l.apply(flagsOf(route.flags), rs.place, only(l.top.entries, inherited), only(s.entries, inherited), rs.entries, only(l.given, inherited))
		if err != nil {
			return nil, err
		}
		if err := o.addRoute(route); err != nil {
			return nil, route.Origin.Explain(err)
		}
	}
	if own.Transport != (connect.TransportSettings{}) {
		own.Origin = o.Origin
		if slices.ContainsFunc(o.Routes, func(r *Route) bool { return strings.Trim(r.Topic, "*") == "" }) {
			return nil, o.Origin.Explain(connect.Misuse(`--transport is for topics that match no route, and the route "*" matches all; remove one of them`))
		}
		o.Routes = append(o.Routes, own)
	}
	return o, o.Origin.Explain(tryRoutes(o.Routes, o.Relay, "--max-in-flight"))
}

func (o *Outbox) addRoute(route *Route) error {
	o.Routes = append(o.Routes, route)
	if route.Topic == "" {
		return connect.Misuse(`the route has no topic; give a pattern such as "orders.*"`)
	}
	return cmp.Or(
		route.Retry.validate(),
		atLeast("--concurrency", route.Concurrency, 0),
		atLeast("--max-in-flight", route.MaxInFlight, 0),
		tryRoutes(o.Routes, evtoutbox.Config{MaxInFlight: math.MaxInt}, "--topic"),
	)
}

// tryRoutes has the relay judge the routes, so that its rules are written once.
func tryRoutes(routes []*Route, cfg evtoutbox.Config, blamed string) error {
	if len(routes) == 0 {
		return nil
	}
	unused := evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return evtoutbox.ErrSetup })
	for _, route := range routes {
		cfg.Routes = append(cfg.Routes, evtoutbox.Route{Topic: route.Topic, Transport: unused, MaxInFlight: route.MaxInFlight})
	}
	if _, err := evtoutbox.NewRelay(struct{ evtoutbox.Store }{}, nil, cfg); err != nil {
		return connect.Misuse("%s: %s", blamed, strings.NewReplacer(evtoutbox.ErrSetup.Error()+": ", "", "MaxInFlight", "it").Replace(err.Error()))
	}
	return nil
}

// only returns the entries that the flags have a use for.
func only(entries []entry, flags *pflag.FlagSet) []entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return flags.Lookup(e.key) == nil })
}

// apply sets the flags from layers of entries, of which each overrides those before.
func (l *Loader) apply(flags *pflag.FlagSet, place string, layers ...[]entry) (Origin, error) {
	var final []entry
	for _, layer := range layers {
		layer = only(layer, flags)
		// A secret in either form overrides both forms.
		final = slices.DeleteFunc(final, func(e entry) bool {
			return slices.ContainsFunc(layer, func(over entry) bool {
				return strings.TrimSuffix(over.key, FileSuffix) == strings.TrimSuffix(e.key, FileSuffix)
			})
		})
		final = append(final, layer...)
	}
	origin := Origin{section: place, places: map[string]string{}}
	for _, e := range final {
		origin.places[e.key] = e.place
		if e.place != "" {
			var fault string
			if e.value, fault = expand(e.value, l.getenv); fault != "" {
				return origin, connect.Misuse("%s: %s %s", e.place, e.key, fault)
			}
		}
		flag := flags.Lookup(e.key)
		if !Set(flags, flag, e.value) {
			return origin, origin.Explain(connect.Misuse("--%s must be %s", e.key, Expectation(flag, e.value)))
		}
		if secret, ok := flag.Value.(secretValue); ok && e.place != "" {
			secret.Latest = l.written.source(e.index)
		}
	}
	return origin, nil
}
