package config

import (
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/duration"
)

// AlarmPrefix makes the flags of the alarm's destination from those of a transport.
const AlarmPrefix = "alarm-"

// addSecretFlags adds a flag, and its twin that names a file.
func addSecretFlags(flags *pflag.FlagSet, secret *connect.Secret, kind driverkit.FlagKind, name, usage string) {
	flags.Var(secretValue{secret, kind}, name, usage)
	flags.StringVar(&secret.File, name+connect.FileSuffix, "", "read --"+name+" from this `FILE`")
}

// secretValue is a flag of text that leads back to its secret.
type secretValue struct {
	*connect.Secret

	kind driverkit.FlagKind
}

func isSecret(kind driverkit.FlagKind) bool { return kind != driverkit.Text && kind != driverkit.File }

// kindOf takes a nil flag too.
func kindOf(flag *pflag.Flag) driverkit.FlagKind {
	if flag != nil {
		if secret, ok := flag.Value.(secretValue); ok {
			return secret.kind
		}
	}
	return driverkit.Text
}

func (s secretValue) isURL() bool    { return s.kind == driverkit.SecretURL }
func (s secretValue) String() string { return s.Value }
func (secretValue) Type() string     { return "string" }

func (s secretValue) Set(text string) error {
	if s.kind == driverkit.SecretHeaders && s.Value != "" {
		text = s.Value + "\n" + text
	}
	s.Value = text
	return nil
}

// AddURLFlags adds the flag of a store's or a transport's URL, and its twin that names a file.
func AddURLFlags(flags *pflag.FlagSet, address *connect.Address, name, usage string, drivers connect.Family) {
	addSecretFlags(flags, &address.URL, driverkit.SecretURL, name, usage+": "+drivers.Forms())
}

// AddDriverFlags adds those of the drivers' own flags that are, or are not, only for a relay.
func AddDriverFlags(flags *pflag.FlagSet, address *connect.Address, drivers connect.Family, relayOnly bool) {
	for _, flag := range drivers.Flags() {
		switch {
		case flag.RelayOnly != relayOnly:
		case !isSecret(flag.Kind):
			flags.StringVar(&address.Option(flag.Name).Value, flag.Name, "", flag.Usage)
		default:
			addSecretFlags(flags, address.Option(flag.Name), flag.Kind, flag.Name, flag.Usage)
		}
	}
}

// AddStoreFlags adds what it takes to find one outbox, on its own or in a file. A
// [Loader] reads them.
func AddStoreFlags(flags *pflag.FlagSet, drivers connect.Drivers) {
	new(Outbox).placeFlags(flags, drivers)
	flags.String("config", "", "read settings from this YAML `FILE`; flags and variables override it")
	flags.String("outbox", "", "use only the file's outbox of this `NAME`, or NAME:TENANT of a pattern")
}

// AddRelayFlags adds every setting of a relay. A [Loader] reads them.
func AddRelayFlags(flags *pflag.FlagSet, drivers connect.Drivers) {
	AddStoreFlags(flags, drivers)
	flags.AddFlagSet(flagsOf(drivers, new(Outbox).relayStoreFlags, new(Outbox).tuningFlags, new(Route).inheritedFlags, new(Route).destinationFlags, new(Daemon).flags))
}

func (o *Outbox) placeFlags(flags *pflag.FlagSet, drivers connect.Drivers) {
	AddURLFlags(flags, &o.Store.Address, "store", "the database's `URL`", drivers.Stores)
	flags.StringVar(&o.Store.Table, "table", "", "the `NAME` of the table or collection (default: outbox)")
	AddDriverFlags(flags, &o.Store.Address, drivers.Stores, false)
}

func (o *Outbox) relayStoreFlags(flags *pflag.FlagSet, drivers connect.Drivers) {
	AddDriverFlags(flags, &o.Store.Address, drivers.Stores, true)
}

func (o *Outbox) tuningFlags(flags *pflag.FlagSet, _ connect.Drivers) {
	flags.BoolVar(&o.Store.NoNotify, "no-notify", false, "only poll; with --migrate, also drop the store's wake-up trigger")
	flags.BoolVar(&o.Migrate, "migrate", false, "create or update the outbox first")
	duration.Var(flags, &o.Relay.Lease, "lease", 30*time.Second, "how long a claim outlives a relay that has died")
	duration.Var(flags, &o.Relay.PollInterval, "poll", time.Second, "how often to look for messages without being woken")
	duration.Var(flags, &o.Relay.PublishTimeout, "publish-timeout", 30*time.Second, "the limit on one attempt")
	duration.Var(flags, &o.Relay.ShutdownTimeout, "shutdown-timeout", 10*time.Second, "how long publishes may go on after SIGTERM")
	flags.IntVar(&o.Relay.MaxInFlight, "max-in-flight", 0, "the most messages held at once (default: 2000, or less with --concurrency)")
	flags.IntVar(&o.Relay.Concurrency, "concurrency", 0, "the most publishes at once, on all routes together (default: as --max-in-flight)")
	duration.Var(flags, &o.Store.Retention, "retention", 0, "how long to keep a published message (default: delete it at once)")
	flags.BoolVar(&o.Relay.SkipAbandoned, "skip-abandoned", false, "let a key move on past an abandoned message")
}

func (r *Retry) flags(flags *pflag.FlagSet) {
	duration.Var(flags, &r.Min, "backoff-min", time.Second, "the wait after a first failure; it doubles with each one")
	duration.Var(flags, &r.Max, "backoff-max", 15*time.Minute, "the longest wait after a failure")
	flags.IntVar(&r.MaxFailures, "max-failures", 20, "abandon a message after this many failures; outages do not count")
}

func (r *Route) flags(flags *pflag.FlagSet, drivers connect.Drivers) {
	flags.StringVar(&r.Topic, "topic", "", "")
	flags.IntVar(&r.MaxInFlight, "max-in-flight", 0, "")
	flags.IntVar(&r.Concurrency, "concurrency", 0, "")
	r.inheritedFlags(flags, drivers)
	r.destinationFlags(flags, drivers)
}

// inheritedFlags are what a route takes from its outbox, unless it has its own.
func (r *Route) inheritedFlags(flags *pflag.FlagSet, _ connect.Drivers) {
	flags.Var(&rateValue{perSecond: &r.Rate}, "rate", "the highest `RATE` of publishes on each route, for all relays together, such as 20/s or 600/m (default: unlimited)")
	r.Retry.flags(flags)
}

func (r *Route) destinationFlags(flags *pflag.FlagSet, drivers connect.Drivers) {
	addDestinationFlags(flags, &r.Transport, "the destination's `URL`", drivers.Transports)
}

// AddTransportFlags adds what it takes to reach one of the drivers' destinations.
func AddTransportFlags(flags *pflag.FlagSet, s *connect.TransportSettings, usage string, drivers connect.Family) {
	AddURLFlags(flags, &s.Address, "transport", usage, drivers)
	if drivers.TakesTLS() {
		flags.BoolVar(&s.TLS.Enabled, "tls", false, "require TLS of the destination; the other --tls flags imply it")
		flags.StringVar(&s.TLS.CAFile, "tls-ca", "", "trust the authorities in this PEM `FILE`, and not the system's")
		flags.StringVar(&s.TLS.CertFile, "tls-cert", "", "the PEM `FILE` of a client certificate, for mutual TLS")
		flags.StringVar(&s.TLS.KeyFile, "tls-key", "", "the PEM `FILE` of its key")
		flags.StringVar(&s.TLS.ServerName, "tls-server-name", "", "the `NAME` to expect in the server's certificate")
	}
	AddDriverFlags(flags, &s.Address, drivers, false)
}

func addDestinationFlags(flags *pflag.FlagSet, s *connect.TransportSettings, usage string, drivers connect.Family) {
	AddTransportFlags(flags, s, usage, drivers)
	AddDriverFlags(flags, &s.Address, drivers, true)
	flags.StringVar(&s.CloudEvents.Source, "cloudevents-source", "", "send CloudEvents from this source, a `URI` such as /shop")
	flags.StringVar(&s.CloudEvents.TypePrefix, "cloudevents-type-prefix", "", "`TEXT` to put before each topic to make the event's type")
	flags.StringVar(&s.CloudEvents.ContentType, "cloudevents-content-type", "", "the media `TYPE` of a payload with no Content-Type header (default: application/json)")
}

func (d *Daemon) flags(flags *pflag.FlagSet, drivers connect.Drivers) {
	flags.StringVar(&d.RelayName, "relay-name", "", "the `NAME` under which status and the dashboard show this relay (default: HOST:PID)")
	d.LogFormat, d.LogLevel = "text", "info"
	flags.Var(&choice{&d.LogFormat, []string{"text", "json"}}, "log-format", "the `FORMAT` of the log: text or json")
	flags.Var(&choice{&d.LogLevel, []string{"debug", "info", "warn", "error"}}, "log-level", "the lowest `LEVEL` to log: debug, info, warn or error")

	flags.StringVar(&d.Listen, "listen", "", "serve metrics, health and the dashboard at this `ADDRESS`, such as 127.0.0.1:9464")
	addSecretFlags(flags, &d.DashboardToken, driverkit.Secret, "dashboard-token", "the `TOKEN` that the dashboard asks for; required beyond loopback")
	flags.BoolVar(&d.DashboardActions, "dashboard-actions", false, "let the dashboard change messages")
	flags.StringVar(&d.DashboardHosts, "dashboard-hosts", "", "the host `NAMES` by which the dashboard is reached, between commas")

	flags.IntVar(&d.Group.MaxInFlight, "total-in-flight", 0, "the most messages held at once, for all outboxes together (default: 16000)")
	flags.IntVar(&d.totalMiB, "total-in-flight-mib", 0, "the most MiB that those may have (default: 64)")

	destination := newFlagSet()
	addDestinationFlags(destination, &d.Alarm.Transport, "", drivers.Transports)
	destination.Lookup("transport").Usage = "send alarms to this `URL`; each flag of a destination has an --alarm- twin"
	destination.VisitAll(func(flag *pflag.Flag) {
		twin := *flag
		twin.Name, twin.Hidden = AlarmPrefix+flag.Name, flag.Name != "transport"
		flags.AddFlag(&twin)
	})
	flags.StringVar(&d.Alarm.Topic, "alarm-topic", "evtoutbox.alarm", "the `TOPIC` of an alarm")
	duration.Var(flags, &d.Alarm.Interval, "alarm-interval", time.Minute, "the least time between two alarms about an outbox's abandoned messages")
	duration.Var(flags, &d.Alarm.OutageAfter, "alarm-outage-after", 5*time.Minute, "raise an alarm when a store or destination has been down this long")
}

func newFlagSet() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	return flags
}

// flagsOf returns a set with what each function adds.
func flagsOf(drivers connect.Drivers, adders ...func(*pflag.FlagSet, connect.Drivers)) *pflag.FlagSet {
	flags := newFlagSet()
	for _, add := range adders {
		add(flags, drivers)
	}
	return flags
}

func names(flags *pflag.FlagSet) (all []string) {
	flags.VisitAll(func(flag *pflag.Flag) { all = append(all, flag.Name) })
	return all
}

const noVariable = "no-variable"

// OmitVariable is for a flag whose variable is likely to have been set for something else.
func OmitVariable(flags *pflag.FlagSet, name string) {
	flags.Lookup(name).Annotations = map[string][]string{noVariable: nil}
}

// HasVariable reports whether a variable can set the flag.
func HasVariable(flag *pflag.Flag) bool {
	_, omitted := flag.Annotations[noVariable]
	return !omitted
}

// Variable returns the name of a flag's variable.
func Variable(flag string) string {
	return "EVTOUTBOX_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}
