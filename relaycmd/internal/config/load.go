package config

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// Loader holds a command's flags, and the file that they name.
type Loader struct {
	drivers connect.Drivers
	getenv  func(string) string
	top     section
	given   []entry

	// file has no path if there is none, and info is nil unless it can be read again.
	file  file
	saved []byte
	info  os.FileInfo

	// wanted is the value of --outbox.
	wanted string

	// chosen are the outboxes that the command is about.
	chosen []section

	// picked is the value of --outbox, if that names a tenant.
	picked string
}

// NewLoader reads the flags of [AddStoreFlags] or [AddRelayFlags], to which the
// variables have been applied.
func NewLoader(flags *pflag.FlagSet, drivers connect.Drivers, getenv func(string) string) (_ *Loader, err error) {
	l := &Loader{drivers: drivers, getenv: getenv, file: file{valueOf(flags.Lookup("config")), drivers}, wanted: valueOf(flags.Lookup("outbox"))}
	flags.Visit(func(flag *pflag.Flag) { l.given = append(l.given, entry{key: flag.Name, value: valueOf(flag)}) })
	if l.file.path != "" {
		if err := l.read(); err != nil {
			return nil, err
		}
	}
	if err := l.parse(); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Loader) read() (err error) {
	if info, err := os.Stat(l.file.path); err == nil && info.Mode().IsRegular() {
		l.info = info
	}
	l.saved, err = l.file.read()
	return err
}

func (l *Loader) parse() (err error) {
	if l.file.path != "" {
		if l.top, err = l.file.parse(l.saved); err != nil {
			return err
		}
	}
	wanted := l.wanted
	if entry, _, isTenant := strings.Cut(wanted, tenantMark); isTenant {
		l.picked, wanted = wanted, entry
	}
	switch l.chosen = l.top.outboxes; {
	case len(l.chosen) == 0 && wanted != "" && l.picked == "":
		return connect.Misuse("--outbox picks one of the outboxes in the file of --config, and there are none; for a table's name, use --table")
	case len(l.chosen) == 0:
		l.chosen = []section{{place: l.top.place, routes: l.top.routes, subscriptions: l.top.subscriptions}}
	case wanted != "":
		i := slices.Index(l.Names(), wanted)
		if i < 0 {
			return connect.Misuse("--outbox must be one of %s%s", strings.Join(l.Names(), ", "), spelling.Hint(wanted, l.Names()))
		}
		l.chosen = l.chosen[i : i+1]
	}
	return nil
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

// Store is [Loader.Stores] for a command that takes one entry.
func (l *Loader) Store() (*Outbox, error) {
	if len(l.chosen) > 1 {
		return nil, connect.Misuse("the file has several outboxes; add --outbox with one of %s", strings.Join(l.Names(), ", "))
	}
	return l.store(l.chosen[0])
}

// Stores returns each of the command's entries, with its name, its store, and the names and
// topics of its subscriptions. It reads nothing else, so the variables of the destinations
// need not be set. An entry may have a pattern; see [Expand].
func (l *Loader) Stores() (all []*Outbox, _ error) {
	if err := l.refuseShared(flagsOf(l.drivers, new(Outbox).placeFlags)); err != nil {
		return nil, err
	}
	for _, s := range l.chosen {
		o, err := l.store(s)
		if err != nil {
			return nil, err
		}
		all = append(all, o)
	}
	return all, nil
}

func (l *Loader) store(s section) (o *Outbox, err error) {
	o = new(Outbox)
	flags := flagsOf(l.drivers, o.placeFlags)
	flags.BoolVar(&o.Store.NoNotify, "no-notify", false, "")
	if o.Store.Origin, err = l.apply(flags, s.place, l.top.entries, s.entries, l.given); err != nil {
		return nil, err
	}
	l.name(o, s)
	for _, ss := range s.subscriptions {
		sub, flags := &Subscription{Name: ss.name}, NewFlagSet()
		flags.StringVar(&sub.Topic, "topic", "", "")
		if sub.Transport.Origin, err = l.apply(flags, ss.place, ss.entries); err != nil {
			return nil, err
		}
		if err := sub.validateTopic(); err != nil {
			return nil, err
		}
		o.Subscriptions = append(o.Subscriptions, sub)
	}
	return o, nil
}

func (l *Loader) name(o *Outbox, s section) {
	table := o.Store.Table
	if strings.Contains(table, "*") {
		table = ""
	}
	o.Name, o.Listed, o.picked = cmp.Or(s.name, table, "outbox"), s.name != "", l.picked
}

// refuseShared refuses a flag that is one outbox's own, if there are several.
func (l *Loader) refuseShared(flags *pflag.FlagSet) error {
	if own := only(l.given, flags); len(own) > 0 && len(l.chosen) > 1 {
		return connect.Misuse("--%s, or %s, would apply to each of the file's outboxes; unset it, or pick one with --outbox", own[0].key, Variable(own[0].key))
	}
	return nil
}

// Interpolates reports whether the file has a ${NAME} for the variable.
func (l *Loader) Interpolates(variable string) bool {
	return slices.ContainsFunc(l.top.outline(""), func(s setting) bool { return strings.Contains(s.value, "${"+variable+"}") })
}

// RelayName returns that one setting, even if others are refused.
func (l *Loader) RelayName() (name string) {
	flags := NewFlagSet()
	flags.StringVar(&name, "relay-name", "", "")
	_, _ = l.apply(flags, "", l.top.entries, l.given) // It then stays empty.
	return name
}

// Daemon returns every setting of a relay, after the checks that need no server.
func (l *Loader) Daemon() (d *Daemon, err error) {
	d = new(Daemon)
	if d.Origin, err = l.apply(flagsOf(l.drivers, d.flags), l.top.place, l.top.entries, l.given); err != nil {
		return nil, err
	}
	d.Alarm.Transport.Origin = d.Origin
	d.Alarm.Transport.Origin.Prefix = AlarmPrefix
	if err := d.validate(); err != nil {
		return nil, err
	}
	if err := l.refuseShared(flagsOf(l.drivers, new(Outbox).placeFlags, new(Outbox).relayStoreFlags, new(Route).destinationFlags)); err != nil {
		return nil, err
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
	flags := flagsOf(l.drivers, o.placeFlags, o.relayStoreFlags, o.tuningFlags, own.inheritedFlags, own.destinationFlags)
	if o.Store.Origin, err = l.apply(flags, s.place, l.top.entries, s.entries, l.given); err != nil {
		return nil, err
	}
	o.Retry = own.Retry
	if err := o.validate(); err != nil {
		return nil, err
	}
	l.name(o, s)
	o.Relay.PollOnly = o.Store.NoNotify

	inherited := flagsOf(l.drivers, new(Route).inheritedFlags)
	read := func(route *Route, rs section) (err error) {
		route.Transport.Origin, err = l.apply(flagsOf(l.drivers, route.flags), rs.place, only(l.top.entries, inherited), only(s.entries, inherited), rs.entries, only(l.given, inherited))
		return err
	}
	for _, rs := range s.routes {
		route := new(Route)
		if err := read(route, rs); err != nil {
			return nil, err
		}
		if err := o.addRoute(route); err != nil {
			return nil, err
		}
	}
	for _, ss := range s.subscriptions {
		sub := &Subscription{Name: ss.name}
		if err := read(&sub.Route, ss); err != nil {
			return nil, err
		}
		if err := sub.validate(); err != nil {
			return nil, err
		}
		o.Subscriptions = append(o.Subscriptions, sub)
	}
	if len(o.Subscriptions) > 0 && (len(o.Routes) > 0 || own.Transport.IsSet()) {
		return nil, o.Store.Origin.Misuse("an outbox with subscriptions takes no routes, and no %s or other setting of a destination; make each destination a subscription", connect.Flag("transport"))
	}
	if own.Transport.IsSet() {
		own.Transport.Origin = o.Store.Origin
		if slices.ContainsFunc(o.Routes, func(r *Route) bool { return strings.Trim(r.Topic, "*") == "" }) {
			return nil, o.Store.Origin.Misuse(`%s is for topics that match no route, and the route "*" matches all; remove one of them`, connect.Flag("transport"))
		}
		o.Routes = append(o.Routes, own)
	}
	return o, o.Store.Origin.Blame(o.RelayConfig().Validate(), relayFields)
}

// only returns the entries that the flags have a use for.
func only(entries []entry, flags *pflag.FlagSet) []entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return flags.Lookup(e.key) == nil })
}

// apply sets the flags from layers of entries, of which each overrides those before.
func (l *Loader) apply(flags *pflag.FlagSet, place string, layers ...[]entry) (connect.Origin, error) {
	var final []entry
	for _, layer := range layers {
		layer = only(layer, flags)
		// A secret in either form overrides both forms.
		final = slices.DeleteFunc(final, func(e entry) bool {
			return slices.ContainsFunc(layer, func(over entry) bool {
				return strings.TrimSuffix(over.key, connect.FileSuffix) == strings.TrimSuffix(e.key, connect.FileSuffix)
			})
		})
		final = append(final, layer...)
	}
	origin := connect.Origin{Section: place, Places: map[string]string{}}
	for _, e := range final {
		origin.Places[e.key] = e.place
		written := e.value
		if e.place != "" {
			var fault string
			if e.value, fault = expand(e.value, l.getenv); fault != "" {
				return origin, connect.Misuse("%s: %s %s", e.place, e.key, fault)
			}
		}
		flag := flags.Lookup(e.key)
		if kindOf(flag) == driverkit.SecretHeaders && strings.Count(e.value, "\n") > strings.Count(written, "\n") {
			return origin, origin.Misuse("%s has a variable with more than one line, which would add a header; give each its own", connect.Flag(e.key))
		}
		if !Set(flags, flag, e.value) {
			return origin, origin.Misuse("%s must be %s", connect.Flag(e.key), Expectation(flag, e.value))
		}
		if secret, ok := flag.Value.(secretValue); ok && e.place != "" {
			secret.Written = l.info != nil && secret.isWritten(written)
		}
	}
	return origin, nil
}
