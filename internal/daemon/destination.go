package daemon

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/connect"
	"github.com/evtoutbox/outbox/observe/telemetry"
)

// destination is a transport that checks itself. It hides its Check from the relay,
// which would stop every route for one route's mistake. To the relay that mistake is
// an outage, so the messages wait and use no retries.
type destination struct {
	daemon    *daemon
	role      string
	settings  connect.TransportSettings
	explain   func(error) error
	log       *slog.Logger
	telemetry *telemetry.Telemetry // May be nil.

	link      atomic.Pointer[link] // Nil only while the condition is fatal.
	address   atomic.Pointer[string]
	condition *condition
	outages   outages

	// checked is closed once the first check is over.
	checked chan struct{}
}

// link is an open transport.
type link struct {
	*connect.Transport

	publisher func() evtoutbox.Transport
}

func (d *daemon) newDestination(role string, settings connect.TransportSettings, explain func(error) error, log *slog.Logger) *destination {
	return &destination{
		daemon: d, role: role, settings: settings, explain: explain, log: log,
		condition: newCondition(), checked: make(chan struct{}), outages: outages{memory: time.Minute},
	}
}

// name has no secret.
func (d *destination) name() string {
	if address := d.address.Load(); address != nil {
		return d.role + " " + *address
	}
	return d.role
}

func (d *destination) open() error {
	transport, err := d.daemon.Connector.OpenTransport(d.settings)
	if err != nil {
		return d.explain(err)
	}
	d.address.Store(&transport.Name)
	d.link.Store(&link{Transport: transport, publisher: sync.OnceValue(func() evtoutbox.Transport {
		if d.telemetry == nil {
			return transport
		}
		return d.telemetry.WrapTransport(transport.System, transport)
	})})
	return nil
}

func (d *destination) openFirst() error {
	err := d.open()
	if err != nil {
		d.condition.set(err, true)
	}
	return err
}

func (d *destination) close() {
	if open := d.link.Swap(nil); open != nil {
		open.Close()
	}
}

// Publish implements [evtoutbox.Transport].
func (d *destination) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	select {
	case <-d.checked:
	case <-ctx.Done():
		return evtoutbox.Unavailable(errUnchecked)
	}
	if fault := d.condition.fault(); fault != nil {
		return evtoutbox.Unavailable(d.daemon.Connector.Secrets.Error(fault))
	}
	err := d.link.Load().publisher().Publish(ctx, msg)
	d.outages.note(msg.Topic, err)
	return err
}

// watch checks the destination until the context ends. One whose first check shows a
// mistake is opened afresh each time, so that a mended secret file is read again.
func (d *destination) watch(ctx context.Context, interval time.Duration) {
	finishFirst := sync.OnceFunc(func() { close(d.checked) })
	defer finishFirst()
	for onTrial := true; ; {
		open, err := d.check(ctx)
		if ctx.Err() != nil {
			return
		}
		onTrial = onTrial && (open == nil || isMistake(err))
		d.condition.set(err, onTrial)
		d.condition.logTo(ctx, d.log.With("destination", d.name()), "a destination is not reachable", "a destination is not set up right; its messages wait")
		var broken <-chan error
		if onTrial {
			d.daemon.noteFault()
			d.close()
		} else {
			broken = open.Broken
		}
		finishFirst()

		var again <-chan time.Time
		if onTrial || d.daemon.isWatched() {
			again = time.After(interval)
		}
		select {
		case <-again:
		case err := <-broken:
			d.condition.set(err, true)
			d.daemon.noteFault()
			return
		case <-ctx.Done():
			return
		}
	}
}

func (d *destination) check(ctx context.Context) (*link, error) {
	if d.link.Load() == nil {
		if err := d.open(); err != nil {
			return nil, err
		}
	}
	open := d.link.Load()
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return open, d.explain(open.Check(ctx))
}

func (d *destination) problem() *problem {
	checked, seen := d.condition.problem(d.name()), d.outages.problem(d.name())
	if checked == nil || seen != nil && seen.since.Before(checked.since) {
		return seen
	}
	return checked
}

// outages are the topics whose latest publish found the destination unavailable.
type outages struct {
	// memory is how long one is believed without a further probe. Probes stop when
	// the messages are discarded, paused, or delivered by another relay.
	memory time.Duration

	any    atomic.Bool // Spares a healthy destination the lock.
	mu     sync.Mutex
	topics map[string]outage
}

type outage struct {
	cause         string
	since, expiry time.Time
}

func (o *outages) note(topic string, err error) {
	const maxTopics = 1000
	down := errors.Is(err, evtoutbox.ErrUnavailable) && !errors.Is(err, evtoutbox.ErrPermanent)
	if !down && !o.any.Load() {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch known, found := o.topics[topic]; {
	case !down:
		delete(o.topics, topic)
	case found || len(o.topics) < maxTopics:
		if !found {
			known.since = time.Now()
		}
		known.cause, known.expiry = err.Error(), time.Now().Add(o.memory)
		if asked, ok := errors.AsType[*evtoutbox.RetryAfterError](err); ok {
			known.expiry = known.expiry.Add(max(asked.Delay, 0))
		}
		if o.topics == nil {
			o.topics = map[string]outage{}
		}
		o.topics[topic] = known
	}
	o.any.Store(len(o.topics) > 0)
}

// problem returns the oldest outage, or nil.
func (o *outages) problem(part string) (oldest *problem) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for topic, known := range o.topics {
		if time.Now().After(known.expiry) {
			delete(o.topics, topic)
		} else if oldest == nil || known.since.Before(oldest.since) {
			oldest = &problem{part: part, cause: "unavailable for the topic " + topic + ": " + known.cause, since: known.since}
		}
	}
	return oldest
}
