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
	part  string
	since time.Time

	// The cause may quote a server, and the summary never does.
	cause, summary string
}

func isMistake(err error) bool {
	return errors.Is(err, evtoutbox.ErrSetup) || errors.Is(err, connect.ErrMisuse)
}

var errUnchecked = errors.New("it has not answered yet")

// condition is what the latest check of a store or destination found.
type condition struct {
	// explain rewords an error for the place where the part's settings were given.
	explain func(error) error

	mu         sync.Mutex
	err        error
	since      time.Time
	lastLogged time.Time
	lastKind   string

	// fatal marks an error that would stop a relay that had nothing else to do.
	fatal bool
}

func newCondition(explain func(error) error) *condition {
	return &condition{explain: explain, err: errUnchecked, since: time.Now()}
}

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

// logCondition logs the error, if there is one and it was not logged just now.
func (d *daemon) logCondition(ctx context.Context, c *condition, log *slog.Logger, whenDown, whenMistaken string) {
	const quietPeriod = 30 * time.Second
	c.mu.Lock()
	err := c.err
	// /readyz sends people to the log, so another kind of trouble is not held back.
	quiet := err == nil || time.Since(c.lastLogged) < quietPeriod && connect.Summary(err) == c.lastKind
	if !quiet {
		c.lastLogged, c.lastKind = time.Now(), connect.Summary(err)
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
	summary := c.err
	if !errors.Is(c.err, errUnchecked) {
		summary = c.explain(errors.New(connect.Summary(c.err)))
	}
	return &problem{part: part, since: c.since, cause: c.err.Error(), summary: summary.Error()}
}

func (d *daemon) printable(text string) string {
	return evtoutbox.CleanErrorText(d.Connector.Secrets.Text(text))
}

// serveReadiness answers from what is already known, so a probe costs the servers
// nothing. It needs no token, so it quotes no server.
func (d *daemon) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	var lines []string
	for _, o := range d.outboxes {
		for _, p := range o.problems() {
			lines = append(lines, d.printable(fmt.Sprintf("outbox %s: %s: %s", o.settings.Name, p.part, p.summary)))
		}
	}
	if d.alarms != nil {
		if p := d.alarms.problem(); p != nil {
			lines = append(lines, d.printable(p.part+": "+p.summary))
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
