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

// addSecretFlags adds a flag, and its -file variant.
func addSecretFlags(flags *pflag.FlagSet, secret *connect.Secret, kind driverkit.FlagKind, name, usage string) {
	flags.Var(secretValue{secret, kind}, name, usage)
	flags.StringVar(&secret.File, name+connect.FileSuffix, "", "read --"+name+" from this `FILE`")
}

// secretValue is a text flag that is stored in a [connect.Secret].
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

// AddURLFlags adds the flag of a store's or a transport's URL, and its -file variant.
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
	own := flagsOf(drivers, new(Outbox).placeFlags)
	own.String("config", "", "read settings from this YAML `FILE`; flags and variables override it")
	own.String("outbox", "", "use only the file's outbox with this `NAME`, or one tenant as NAME:TENANT")
	flags.AddFlagSet(InSection(storeSection, own))
}

const storeSection = "Store flags"

// AddRelayFlags adds every setting of a relay. A [Loader] reads them.
func AddRelayFlags(flags *pflag.FlagSet, drivers connect.Drivers) {
	AddStoreFlags(flags, drivers)
	flags.AddFlagSet(InSection(storeSection, flagsOf(drivers, new(Outbox).relayStoreFlags)))
	flags.AddFlagSet(InSection("Delivery flags", flagsOf(drivers, new(Outbox).tuningFlags, new(Route).inheritedFlags)))
	flags.AddFlagSet(InSection("Destination flags", flagsOf(drivers, new(Route).destinationFlags)))
	flags.AddFlagSet(InSection("Logging, dashboard and alarm flags", flagsOf(drivers, new(Daemon).flags)))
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
	flags.BoolVar(&o.Store.NoNotify, "no-notify", false, "only poll, and do not listen for wake-ups; with --migrate, also drop the wake-up trigger")
	flags.BoolVar(&o.Migrate, "migrate", false, "create or upgrade the outbox before relaying")
	duration.Var(flags, &o.Relay.Lease, "lease", 30*time.Second, "how long a dead relay's messages wait before another relay takes them")
	duration.Var(flags, &o.Relay.PollInterval, "poll", time.Second, "how often to look for messages when no wake-up arrives")
	duration.Var(flags, &o.Relay.PublishTimeout, "publish-timeout", 30*time.Second, "the time limit for one attempt to publish")
	duration.Var(flags, &o.Relay.ShutdownTimeout, "shutdown-timeout", 10*time.Second, "how long to wait for publishes under way after SIGTERM")
	flags.IntVar(&o.Relay.MaxInFlight, "max-in-flight", 0, "the most messages that the relay holds at once (default: 2000, or less with --concurrency)")
	flags.IntVar(&o.Relay.Concurrency, "concurrency", 0, "the most publishes at once, on all routes together; this does not raise a transport's own default (default: as --max-in-flight)")
	duration.Var(flags, &o.Store.Retention, "retention", 0, "how long to keep a published message (default: delete it at once)")
	flags.BoolVar(&o.Relay.SkipAbandoned, "skip-abandoned", false, "deliver a key's later messages even though an earlier one was abandoned")
}

func (r *Retry) flags(flags *pflag.FlagSet) {
	duration.Var(flags, &r.Min, "backoff-min", time.Second, "the wait after a message's first failure; it doubles with each further failure")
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
		flags.StringVar(&s.TLS.CAFile, "tls-ca", "", "trust the certificate authorities in this PEM `FILE`, and not the system's")
		flags.StringVar(&s.TLS.CertFile, "tls-cert", "", "the PEM `FILE` of a client certificate, for mutual TLS")
		flags.StringVar(&s.TLS.KeyFile, "tls-key", "", "the PEM `FILE` of that certificate's key")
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
	addSecretFlags(flags, &d.DashboardToken, driverkit.Secret, "dashboard-token", "the `TOKEN` for signing in to the dashboard; required on an address other than loopback")
	flags.BoolVar(&d.DashboardActions, "dashboard-actions", false, "let the dashboard retry, discard and pause; by default it only reads")
	flags.StringVar(&d.DashboardHosts, "dashboard-hosts", "", "the host `NAMES` by which browsers reach the dashboard, separated by commas (default: this machine's names and addresses)")

	flags.IntVar(&d.Group.MaxInFlight, "total-in-flight", 0, "the most messages held at once, for all outboxes together (default: 16000, or twice one outbox's limit)")
	flags.IntVar(&d.totalMiB, "total-in-flight-mib", 0, "the most MiB of messages held at once, for all outboxes together (default: 64, or more if one outbox needs it)")

	destination := NewFlagSet()
	addDestinationFlags(destination, &d.Alarm.Transport, "", drivers.Transports)
	destination.Lookup("transport").Usage = "send alarms to this `URL`; to configure it, put alarm- before the name of any destination flag"
	destination.VisitAll(func(flag *pflag.Flag) {
		twin := *flag
		twin.Name, twin.Hidden = AlarmPrefix+flag.Name, flag.Name != "transport"
		flags.AddFlag(&twin)
	})
	flags.StringVar(&d.Alarm.Topic, "alarm-topic", "evtoutbox.alarm", "the `TOPIC` of an alarm")
	duration.Var(flags, &d.Alarm.Interval, "alarm-interval", time.Minute, "the least time between two alarms about an outbox's abandoned messages")
	duration.Var(flags, &d.Alarm.OutageAfter, "alarm-outage-after", 5*time.Minute, "raise an alarm when a store or destination has been down this long")
}

// NewFlagSet returns a set that keeps its flags in the order in which they are added.
func NewFlagSet() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	return flags
}

// flagsOf returns a set with what each function adds.
func flagsOf(drivers connect.Drivers, adders ...func(*pflag.FlagSet, connect.Drivers)) *pflag.FlagSet {
	flags := NewFlagSet()
	for _, add := range adders {
		add(flags, drivers)
	}
	return flags
}

func names(flags *pflag.FlagSet) (all []string) {
	flags.VisitAll(func(flag *pflag.Flag) { all = append(all, flag.Name) })
	return all
}

// These are annotations of flags.
const noVariable, helpSection = "no-variable", "section"

// InSection puts all the flags under a heading in the help, and returns them.
func InSection(title string, flags *pflag.FlagSet) *pflag.FlagSet {
	flags.VisitAll(func(flag *pflag.Flag) { _ = flags.SetAnnotation(flag.Name, helpSection, []string{title}) }) // The flag exists.
	return flags
}

// SectionOf returns the flag's heading in the help, or "" for one of the command's own flags.
func SectionOf(flag *pflag.Flag) string { return strings.Join(flag.Annotations[helpSection], "") }

// OmitVariable stops a variable from setting the flag, if there is such a flag. Use it where the
// variable may have been set for something else, and would add to what a command changes.
func OmitVariable(flags *pflag.FlagSet, name string) {
	_ = flags.SetAnnotation(name, noVariable, nil)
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
