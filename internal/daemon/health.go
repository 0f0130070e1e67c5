package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/connect"
	"github.com/evtoutbox/outbox/internal/sleep"
)

// problem is what is wrong with one store or destination.
type problem struct {
	part, cause string
	since       time.Time
}

func isMistake(err error) bool {
	return errors.Is(err, evtoutbox.ErrSetup) || errors.Is(err, connect.ErrMisuse)
}

var errUnchecked = errors.New("it has not answered yet")

// condition is what the latest check of a store or destination found.
type condition struct {
	mu         sync.Mutex
	err        error
	since      time.Time
	lastLogged time.Time

	// fatal marks an error that would stop a relay that had nothing else to do.
	fatal bool
}

func newCondition() *condition { return &condition{err: errUnchecked, since: time.Now()} }

func (c *condition) set(err error, fatal bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.since = time.Now()
	}
	if c.err, c.fatal = err, fatal; err == nil {
		c.lastLogged = time.Time{}
	}
}

// logTo logs the error, if there is one and it was not logged just now.
func (c *condition) logTo(ctx context.Context, log *slog.Logger, whenDown, whenMistaken string) {
	const quietPeriod = 30 * time.Second
	c.mu.Lock()
	err, fatal := c.err, c.fatal
	quiet := err == nil || time.Since(c.lastLogged) < quietPeriod
	if !quiet {
		c.lastLogged = time.Now()
	}
	c.mu.Unlock()
	switch {
	case quiet:
	case fatal:
		log.ErrorContext(ctx, whenMistaken, "error", evtoutbox.CleanErrorText(err.Error()))
	default:
		log.WarnContext(ctx, whenDown, "error", evtoutbox.CleanErrorText(err.Error()))
	}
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
	return &problem{part: part, cause: c.err.Error(), since: c.since}
}

func (d *daemon) printable(text string) string {
	return evtoutbox.CleanErrorText(d.Connector.Secrets.Text(text))
}

// serveReadiness answers from what is already known, so a probe costs the servers
// nothing.
func (d *daemon) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	var lines []string
	for _, o := range d.outboxes {
		for _, p := range o.problems() {
			lines = append(lines, d.printable(fmt.Sprintf("outbox %s: %s: %s", o.settings.Name, p.part, p.cause)))
		}
	}
	if d.alarms != nil {
		if p := d.alarms.problem(); p != nil {
			lines = append(lines, d.printable(p.part+": "+p.cause))
		}
	}
	if len(lines) > 0 {
		writeText(w, http.StatusServiceUnavailable, "not ready\n"+strings.Join(lines, "\n"))
		return
	}
	writeText(w, http.StatusOK, "ready")
}

// watchOutages raises one alarm for each part that has been down for long, however
// many topics it has, and another when it is back.
func (o *outbox) watchOutages(ctx context.Context) {
	after := o.daemon.Settings.Alarm.OutageAfter
	raised := map[string]time.Time{}
	for sleep.For(ctx, min(max(after/4, 10*time.Millisecond), time.Second)) {
		down := map[string]bool{}
		for _, p := range o.problems() {
			down[p.part] = true
			if _, known := raised[p.part]; !known && time.Since(p.since) >= after {
				raised[p.part] = p.since
				o.alarm.Outage(p.part, o.daemon.printable(p.cause), p.since)
			}
		}
		for part, since := range raised {
			if !down[part] {
				delete(raised, part)
				o.alarm.Recovered(part, since)
			}
		}
	}
}
