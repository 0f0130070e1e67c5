package daemon

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/observe/telemetry"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// destination is a transport that checks itself, and replaces its own client. It reports
// a mistake in its set-up as an outage, since a relay would otherwise stop all its routes.
// The messages then wait, and use no retries. All routes and
// subscriptions with the same settings share one.
type destination struct {
	daemon   *daemon
	settings connect.TransportSettings

	// log names those who use it.
	log atomic.Pointer[slog.Logger]

	// stopWatching is nil until it is watched.
	stopWatching func()

	link      atomic.Pointer[link] // Nil only while the condition is fatal, and once it is retired.
	address   atomic.Pointer[string]
	condition *condition
	follower  follower

	// checked is closed once the first check is over.
	checked     chan struct{}
	markChecked func()

	// stale is notified when the link may need replacing, and renewed when it was replaced.
	stale, renewed chan struct{}

	// limits are those of the latest link, and outlive it.
	limits atomic.Pointer[limits]
}

// link is an open transport.
type link struct {
	*connect.Transport

	files     connect.Files // What it was opened with.
	publisher evtoutbox.Transport

	unusable     atomic.Bool
	firstRefusal atomic.Pointer[time.Time]

	// inUse is held for reading by each call, and for good when the link is retired.
	inUse sync.RWMutex
}

func (d *daemon) newDestination(settings connect.TransportSettings) *destination {
	dest := &destination{
		daemon: d, settings: settings, condition: newCondition(d.Connector.Drivers),
		checked: make(chan struct{}), stale: make(chan struct{}, 1), renewed: make(chan struct{}, 1),
	}
	dest.follower = follower{daemon: d, read: func() connect.Files { return d.Connector.TransportFiles(settings) }}
	dest.log.Store(d.log)
	dest.markChecked = sync.OnceFunc(func() { close(dest.checked) })
	return dest
}

// name adds the address to what a user calls it. It has no secret.
func (d *destination) name(role string) string {
	if address := d.address.Load(); address != nil {
		return role + " " + *address
	}
	return role
}

func (d *destination) logger() *slog.Logger {
	return d.log.Load().With("destination", strings.TrimSpace(d.name("")))
}

func (d *destination) newLink(files connect.Files) (*link, error) {
	transport, err := d.daemon.Connector.OpenTransport(d.settings)
	if err != nil {
		return nil, err
	}
	return &link{Transport: transport, files: files, publisher: transport}, nil
}

// retire closes the link when its calls have ended.
func (l *link) retire() {
	go func() {
		l.inUse.Lock()
		l.Close()
	}()
}

// use makes the link the current one. The one before is closed when its calls have ended.
func (d *destination) use(fresh *link) {
	d.address.Store(&fresh.Name)
	d.takeLimits(fresh.Transport)
	if old := d.link.Swap(fresh); old != nil {
		old.retire()
		notify(d.renewed)
	}
}

// acquire returns the current link, whose inUse the caller must unlock, or nil if there is none.
func (d *destination) acquire() *link {
	for {
		if open := d.link.Load(); open == nil || open.inUse.TryRLock() {
			return open
		}
	}
}

func (d *destination) open() error {
	fresh, err := d.newLink(d.follower.read())
	if err == nil {
		d.use(fresh)
	}
	return err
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

// publish is [evtoutbox.Transport.Publish]. The telemetry may be nil.
func (d *destination) publish(ctx context.Context, msg evtoutbox.ClaimedMessage, observer *telemetry.Telemetry) error {
	select {
	case <-d.checked:
	default:
		return evtoutbox.Unavailable(errUnchecked)
	}
	if fault := d.condition.fault(); fault != nil {
		return d.asOutage(fault)
	}
	open := d.acquire()
	if open == nil {
		return evtoutbox.Unavailable(errUnchecked)
	}
	defer open.inUse.RUnlock()
	publisher := open.publisher
	if observer != nil {
		publisher = observer.WrapTransport(open.System, publisher)
	}
	err := publisher.Publish(ctx, msg)
	switch {
	case errors.Is(err, evtoutbox.ErrClientUnusable):
		d.report(ctx, open, err)
		err = d.asOutage(err)
	case err != nil && d.daemon.Connector.Classify(err).Unauthorized && d.isRotating(open):
		notify(d.stale)
		err = d.asOutage(err)
	}
	return err
}

// isRotating reports whether a refused login may be due to a secret that is being replaced. That counts
// as an outage, which the relay probes, so delivery resumes at once and not after a long backoff.
func (d *destination) isRotating(l *link) bool {
	// The file and the server seldom change at one moment. Kubernetes takes over a minute.
	const longestRotation = 2 * time.Minute
	if len(l.files) == 0 && !d.settings.HasWrittenSecret() {
		return false
	}
	l.firstRefusal.CompareAndSwap(nil, new(time.Now()))
	return time.Since(*l.firstRefusal.Load()) < longestRotation
}

func (d *destination) asOutage(err error) error {
	return &outageError{d.daemon.Connector.Secrets.Error(err)}
}

// outageError does not unwrap, or the relay would classify it by its cause and not as an outage.
type outageError struct{ cause error }

func (e *outageError) Error() string      { return e.cause.Error() }
func (*outageError) Is(target error) bool { return target == evtoutbox.ErrUnavailable }

// watch checks the destination, and renews its client, until the context ends.
func (d *destination) watch(ctx context.Context, interval time.Duration) {
	passed, ok := d.awaitSetUp(ctx, interval)
	if !ok {
		return
	}
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	renewing.Go(func() { d.keepRenewing(ctx, min(interval, filePoll)) })

	for warned := false; ; passed = d.check(ctx) {
		if passed && !warned {
			d.logWarnings(ctx)
			warned = true
		}
		var again <-chan time.Time
		reloaded := d.daemon.changes.next()
		if !warned || d.daemon.isWatched() {
			again, reloaded = time.After(interval), nil
		}
		select {
		case <-again:
		case <-reloaded:
		case <-d.renewed:
		case err := <-d.link.Load().Broken:
			stop()
			renewing.Wait()
			d.condition.set(err, true)
			notify(d.daemon.broken)
			return
		case <-ctx.Done():
			return
		}
	}
}

// awaitSetUp opens the destination afresh until a check shows no mistake. It reports
// whether that check passed, and false as well if the context has ended.
func (d *destination) awaitSetUp(ctx context.Context, interval time.Duration) (passed, ok bool) {
	defer d.markChecked()
	for {
		var err error
		if d.link.Load() == nil {
			err = d.open()
		}
		opened := err == nil
		if opened {
			err = try(ctx, d.link.Load().Check)
		}
		mistaken := !opened || isMistake(err)
		if ctx.Err() != nil {
			return false, false
		}
		if d.setCondition(ctx, err, mistaken); !mistaken {
			return err == nil, true
		}
		d.daemon.noteFault()
		d.close()
		if d.markChecked(); !sleep.For(ctx, interval) {
			return false, false
		}
	}
}

func try(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return check(ctx)
}

func (d *destination) check(ctx context.Context) (passed bool) {
	open := d.acquire()
	defer open.inUse.RUnlock()
	err := try(ctx, open.Check)
	d.report(ctx, open, err)
	return err == nil
}

// report records the result of a call, unless its link has been replaced or is known to be unusable.
func (d *destination) report(ctx context.Context, open *link, err error) {
	if open != d.link.Load() || open.unusable.Load() {
		return
	}
	if errors.Is(err, evtoutbox.ErrClientUnusable) {
		d.setCondition(ctx, err, false)
		open.unusable.Store(true)
		notify(d.stale)
	} else if ctx.Err() == nil {
		d.setCondition(ctx, err, false)
	}
}

func (d *destination) setCondition(ctx context.Context, err error, fatal bool) {
	if d.condition.set(err, fatal) {
		d.tellRecords()
	}
	whenMistaken := "a destination is not set up right; its messages wait"
	if !fatal && errors.Is(err, evtoutbox.ErrClientUnusable) {
		whenMistaken = "a destination's client has failed; making a new one"
	}
	d.daemon.logCondition(ctx, d.condition, d.logger(), "a destination is not reachable", whenMistaken)
}

func (d *destination) logWarnings(ctx context.Context) {
	open := d.acquire()
	defer open.inUse.RUnlock()
	for _, warning := range warningsOf(ctx, open.Transport) {
		d.logger().WarnContext(ctx, "a server is set up so that it could lose messages", "warning", d.daemon.printable(warning))
	}
}

// keepRenewing replaces a client that has become unusable, or whose files have changed.
func (d *destination) keepRenewing(ctx context.Context, interval time.Duration) {
	for {
		var poll <-chan time.Time
		if open := d.link.Load(); len(open.files) > 0 || open.unusable.Load() {
			poll = time.After(interval)
		}
		select {
		case <-poll:
		case <-d.stale:
		case <-ctx.Done():
			return
		}
		if open := d.link.Load(); !open.unusable.Load() {
			d.follower.log = d.logger()
			d.follower.step(ctx, open.files, func(files connect.Files) error { return d.adopt(ctx, files) })
			continue
		}
		if err := d.open(); err != nil {
			d.setCondition(ctx, err, false)
		}
		sleep.For(ctx, interval) // The new client may fail as the old one did.
	}
}

// adopt swaps in a client made from the new files, if its server takes it.
func (d *destination) adopt(ctx context.Context, files connect.Files) error {
	fresh, err := d.newLink(files)
	if err != nil {
		return err
	}
	if err = fresh.checkAsReplacement(ctx); err == nil {
		err = d.follower.confirm(files)
	}
	if err != nil {
		fresh.Close()
		return err
	}
	d.use(fresh)
	return nil
}

// checkAsReplacement returns an error if the link should not replace one that works.
func (l *link) checkAsReplacement(ctx context.Context) error {
	// A webhook that is down does not show that the new token is wrong, so accept the token.
	if err := try(ctx, l.Probe); !l.OnlyDials() || isMistake(err) {
		return err
	}
	return nil
}
