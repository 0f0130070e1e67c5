package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

const (
	outboxesKey = "outboxes"
	routesKey   = "routes"

	subscriptionsKey = "subscriptions"
)

// entry is one setting as it was given.
type entry struct {
	key, value string

	// place is its line in the file. It is empty for a flag or a variable.
	place string

	// index counts the file's entries before this one. An anchor gives several one line.
	index int
}

// section is the top of the file, an outbox, a route or a subscription.
type section struct {
	name, place string
	entries     []entry

	outboxes, routes, subscriptions []section
}

// level is what may stand in one kind of section.
type level struct {
	what string
	keys []string
}

// levels has them all. Under outboxes, only tuning is shared from the top: a store
// or a login that was inherited could reach a server that it was not meant for.
type levels struct{ single, several, outbox, route, subscription level }

func newLevels(drivers connect.Drivers) levels {
	o := new(Outbox)
	process := names(flagsOf(drivers, new(Daemon).flags))
	tuning := names(flagsOf(drivers, o.tuningFlags, new(Route).inheritedFlags))
	own := append(names(flagsOf(drivers, o.placeFlags, o.relayStoreFlags, new(Route).destinationFlags)), routesKey, subscriptionsKey)
	return levels{
		single:  level{"the top level", slices.Concat(process, tuning, own, []string{outboxesKey})},
		several: level{"the top level", slices.Concat(process, tuning, []string{outboxesKey})},
		outbox:  level{"an outbox", slices.Concat(tuning, own)},
		route:   level{"a route", names(flagsOf(drivers, new(Route).flags))},

		subscription: level{"a subscription", names(flagsOf(drivers, new(Route).flags))},
	}
}

// Keys returns the keys that each kind of section takes.
func Keys(drivers connect.Drivers) map[string][]string {
	l := newLevels(drivers)
	return map[string][]string{"top": l.single.keys, "top, beside outboxes": l.several.keys, "outbox": l.outbox.keys, "route": l.route.keys, "subscription": l.subscription.keys}
}

// parser checks a file's shape and keys. Values are checked when they are used.
type parser struct {
	file
	levels

	flags   *pflag.FlagSet
	entries *int
}

func (f file) parse(saved []byte) (section, error) {
	p := parser{file: f, levels: newLevels(f.drivers), flags: flagsOf(f.drivers, AddRelayFlags), entries: new(int)}
	root, err := p.decode(saved)
	if err != nil {
		return section{}, err
	}
	top := p.single
	if pairs, err := p.pairs(root, "the file", 0); err != nil {
		return section{}, err
	} else if slices.ContainsFunc(pairs, func(p pair) bool { return spelling.Fold(p.key.Value) == outboxesKey }) {
		top = p.several
	}
	return p.section(root, top)
}

func (p parser) section(node *yaml.Node, at level) (section, error) {
	s := section{place: p.at(node.Line)}
	pairs, err := p.pairs(node, at.what, 0)
	for i := 0; err == nil && i < len(pairs); i++ {
		pair := pairs[i]
		switch key, known := spelling.Match(pair.key.Value, at.keys); {
		case strings.HasPrefix(pair.key.Value, "x-"): // A home for anchors.
		case !known:
			err = p.unknownKey(pair.key, at)
		case key == outboxesKey:
			s.outboxes, err = p.named(pair, outboxesKey, p.outbox, outboxNameFault)
		case key == subscriptionsKey:
			s.subscriptions, err = p.named(pair, subscriptionsKey, p.subscription, subscriptionNameFault)
		case key == routesKey:
			s.routes, err = p.routes(pair)
		default:
			e := entry{key: key, place: p.at(pair.key.Line), index: *p.entries}
			*p.entries++
			if kindOf(p.flags.Lookup(key)) == driverkit.SecretHeaders {
				e.value, err = p.headers(key, pair)
			} else {
				e.value, err = p.text(key, pair, p.takesSeveral(key))
			}
			s.entries = append(s.entries, e)
		}
	}
	return s, err
}

func (p parser) takesSeveral(key string) bool {
	return key == "dashboard-hosts" || kindOf(p.flags.Lookup(key)) == driverkit.SecretList
}

func (p parser) unknownKey(key *yaml.Node, at level) error {
	for _, home := range []level{p.outbox, p.route, p.several} {
		if name, ok := spelling.Match(key.Value, home.keys); ok {
			return p.fault(key, "%s belongs in %s, and here it is in %s; move it, or check its indenting", name, home.what, at.what)
		}
	}
	if strings.ContainsFunc(key.Value, func(r rune) bool { return r > unicode.MaxASCII }) {
		return p.fault(key, "this key has a character that none has, such as a non-breaking space; type the line again")
	}
	hint := spelling.Hint(key.Value, at.keys)
	for _, home := range []level{p.outbox, p.route, p.several} {
		if meant, ok := spelling.Typo(key.Value, home.keys); ok && !slices.Contains(at.keys, meant) {
			hint = "; did you mean " + meant + ", which belongs in " + home.what + "?"
			break
		}
	}
	if meant, ok := spelling.Typo(key.Value, at.keys); ok {
		hint = "; did you mean " + meant + "?"
	}
	hint = cmp.Or(hint, "; the keys are the flags of `evtoutbox relay --help`")
	return p.fault(key, "%s has no key%s%s", at.what, spelling.Quoted(key.Value), hint)
}

// outboxName is safe in a URL, a label and a log.
var outboxName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,63}$`)

func outboxNameFault(name string) string {
	if outboxName.MatchString(name) {
		return ""
	}
	return "an outbox's name is up to 64 letters, digits, dots, dashes and underscores"
}

func subscriptionNameFault(name string) string {
	if (evtoutbox.Subscription{Name: name, Topic: "*"}).Validate() == nil {
		return ""
	}
	return "a subscription's name is up to 32 lower-case letters, digits, dashes and underscores"
}

// named reads sections that each stand under a name.
func (p parser) named(list pair, key string, at level, nameFault func(string) string) ([]section, error) {
	if list.value.Kind != yaml.MappingNode || len(list.value.Content) == 0 {
		return nil, p.fault(list.key, "%s must be followed by each one's name and a colon, with no dash, and its settings indented below", key)
	}
	pairs, err := p.pairs(list.value, key, 0)
	if err != nil {
		return nil, err
	}
	sections := make([]section, len(pairs))
	for i, pair := range pairs {
		if fault := nameFault(pair.key.Value); fault != "" {
			return nil, p.fault(pair.key, "%s", fault)
		}
		if pair.value.Kind != yaml.MappingNode {
			return nil, p.fault(pair.key, "this names %s, so its settings must be indented below it", at.what)
		}
		if sections[i], err = p.section(pair.value, at); err != nil {
			return nil, err
		}
		sections[i].name, sections[i].place = pair.key.Value, p.at(pair.key.Line)
	}
	return sections, nil
}

func (p parser) routes(list pair) (sections []section, err error) {
	if list.value.Kind != yaml.SequenceNode {
		return nil, p.fault(list.key, `routes must be a list, in which each begins with "- topic:"`)
	}
	sections = make([]section, len(list.value.Content))
	for i := 0; err == nil && i < len(sections); i++ {
		sections[i], err = p.section(list.value.Content[i], p.route)
	}
	return sections, err
}
