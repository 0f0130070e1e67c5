package config

import (
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// dashboardAddress is one port above the relay's usual one.
const dashboardAddress = "127.0.0.1:9465"

// AddDashboardFlags adds every setting of a dashboard that does not relay. A [Loader] reads them.
func AddDashboardFlags(flags *pflag.FlagSet, drivers connect.Drivers) {
	AddStoreFlags(flags, drivers)
	new(Daemon).dashboardFlags(flags, drivers)
}

// dashboardFlags are those of a relay's that are about its log and its pages.
func (d *Daemon) dashboardFlags(flags *pflag.FlagSet, drivers connect.Drivers) {
	flagsOf(drivers, d.flags).VisitAll(func(flag *pflag.Flag) {
		if strings.HasPrefix(flag.Name, "dashboard-") || strings.HasPrefix(flag.Name, "log-") {
			flags.AddFlag(flag)
		}
	})
	flags.StringVar(&d.Listen, "listen", dashboardAddress, "serve the dashboard at this `ADDRESS`")
}

// Dashboard is [Loader.Daemon] for a process that only serves the dashboard. As in
// [Loader.Stores], no setting of a destination or an alarm is read.
func (l *Loader) Dashboard() (d *Daemon, err error) {
	d = new(Daemon)
	if d.Origin, err = l.apply(flagsOf(l.drivers, d.dashboardFlags), l.top.place, l.top.entries, l.given); err != nil {
		return nil, err
	}
	if d.Listen == "" {
		return nil, d.Origin.Misuse("%s is empty; give an address such as %s", connect.Flag("listen"), dashboardAddress)
	}
	d.Outboxes, err = l.Stores()
	for _, o := range d.Outboxes {
		// The dashboard finds subscriptions in the store. The poll paces its checks, as it does a relay's.
		o.Subscriptions, o.Store.EitherKind, o.Relay.PollInterval = nil, true, time.Second
	}
	return d, err
}
