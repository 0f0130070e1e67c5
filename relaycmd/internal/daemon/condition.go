package daemon

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func isMistake(err error) bool {
	return errors.Is(err, evtoutbox.ErrSetup) || errors.Is(err, connect.ErrMisuse)
}

var errUnchecked = errors.New("it has not answered yet")

// condition is what the latest check of a store or destination found.
type condition struct {
	drivers connect.Drivers

	mu         sync.Mutex
	err        error
	since      time.Time
	lastLogged time.Time
	lastKind   string

	// fatal marks an error that would stop a relay that had nothing else to do.
	fatal bool
}

func newCondition(drivers connect.Drivers) *condition {
	return &condition{drivers: drivers, err: errUnchecked, since: time.Now()}
}

// set reports whether this is the first finding, or the start or end of some trouble.
func (c *condition) set(err error, fatal bool) (isNews bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isNews = errors.Is(c.err, errUnchecked) || (c.err == nil) != (err == nil)
	if c.err == nil {
		c.since = time.Now()
	}
	if c.err, c.fatal = err, fatal; err == nil {
		c.lastLogged = time.Time{}
	}
	return isNews
}

// logCondition logs the error, if there is one and it was not logged just now.
func (d *daemon) logCondition(ctx context.Context, c *condition, log *slog.Logger, whenDown, whenMistaken string) {
	const quietPeriod = 30 * time.Second
	c.mu.Lock()
	err := c.err
	// /readyz refers people to the log, so a different kind of error is always logged.
	quiet := err == nil || time.Since(c.lastLogged) < quietPeriod && c.drivers.Summary(err) == c.lastKind
	if !quiet {
		c.lastLogged, c.lastKind = time.Now(), c.drivers.Summary(err)
	}
	c.mu.Unlock()
	switch {
	case quiet:
	case isMistake(err):
		log.ErrorContext(ctx, whenMistaken, "error", d.printable(err.Error()))
	default:
		log.WarnContext(ctx, whenDown, "error", d.printable(err.Error()))
	}
}

func (c *condition) isWell() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err == nil
}

func (c *condition) fault() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fatal {
		return c.err
	}
	return nil
}

func (c *condition) problem(part string) *problem {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		return nil
	}
	return &problem{part: part, since: c.since, cause: c.err.Error(), summary: summarize(c.drivers, c.err), isMistake: isMistake(c.err), isUnchecked: errors.Is(c.err, errUnchecked)}
}

func (d *daemon) printable(text string) string {
	return evtoutbox.CleanErrorText(d.Connector.Secrets.Text(text))
}
