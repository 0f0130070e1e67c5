package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/telemetry"
	"github.com/evtoutbox/outbox/relaycmd/internal/alarm"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// outbox is one store and its relay.
type outbox struct {
	daemon   *daemon
	settings *config.Outbox
	log      *slog.Logger

	openStore func(connect.StoreSettings, connect.Access) (*connect.Store, error)

	store        *condition
	destinations []*destination // One for each of the settings' routes.
	pages        pages

	// running is nil while there is no relay.
	running atomic.Pointer[evtoutbox.Relay]

	// limitsChanged rings when a destination's limits are not those that the relay has read.
	limitsChanged chan struct{}

	// hasWorked says that the store has once been found in order.
	hasWorked atomic.Bool

	// Either of these may be nil.
	alarm     *alarm.Raiser
	telemetry *telemetry.Telemetry
}

func (d *daemon) newOutbox(settings *config.Outbox) *outbox {
	o := &outbox{daemon: d, settings: settings, log: d.log.With("outbox", settings.Name), openStore: d.Connector.OpenStore}
	o.store, o.limitsChanged = newCondition(d.Connector.Drivers), make(chan struct{}, 1)
	for _, route := range settings.Routes {
		role := "destination"
		if len(settings.Routes) > 1 || route.Topic != "*" {
			role = fmt.Sprintf("route %q", route.Topic)
		}
		dest := d.newDestination(role, route.Transport, o.log)
		dest.limitsChanged = o.limitsChanged
		o.destinations = append(o.destinations, dest)
	}
	return o
}

// trySettings finds misuse, and changes nothing.
func (o *outbox) trySettings() error {
	store, err := o.openStore(o.settings.Store, connect.AsFound)
	if err == nil {
		store.Close()
	}
	return err
}

func (o *outbox) observe(observers *observers) (err error) {
	if settings := o.daemon.Settings.Alarm; o.daemon.alarms != nil {
		o.alarm = alarm.New(alarm.Config{Outbox: o.settings.Name, Transport: evtoutbox.TransportFunc(o.daemon.sendAlarm), Topic: settings.Topic, Interval: settings.Interval, Log: o.log})
	}
	o.telemetry, err = observers.telemetry(o.settings.Name, o.daemon.log)
	for _, dest := range o.destinations {
		dest.telemetry = o.telemetry
	}
	return err
}

// checkInterval keeps the checks a small part of an idle relay's cost.
func (o *outbox) checkInterval() time.Duration {
	return min(max(5*o.settings.Relay.PollInterval, 100*time.Millisecond), 30*time.Second)
}

// fault returns the mistakes that leave the outbox unable to deliver anything.
func (o *outbox) fault() error {
	var faults []error
	for _, dest := range o.destinations {
		fault := dest.condition.fault()
		if fault == nil {
			return o.store.fault()
		}
		if len(o.destinations) > 1 {
			fault = fmt.Errorf("%s: %w", dest.name(), fault)
		}
		faults = append(faults, fault)
	}
	return errors.Join(faults...)
}

func (o *outbox) relayConfig() evtoutbox.Config {
	cfg := o.settings.RelayConfig()
	cfg.Logger = o.log
	for i, dest := range o.destinations {
		cfg.Routes[i].Transport = dest
	}
	if o.alarm != nil {
		cfg.Hooks.OnAbandoned = o.alarm.Abandoned
	}
	if o.telemetry != nil {
		cfg.Hooks = o.telemetry.Hooks(cfg.Hooks)
	}
	return cfg
}

func (o *outbox) addresses() string {
	var all []string
	for _, dest := range o.destinations {
		if address := dest.address.Load(); address != nil {
			all = append(all, *address)
		}
	}
	return strings.Join(all, " ")
}
