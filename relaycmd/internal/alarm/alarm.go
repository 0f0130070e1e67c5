// Package alarm tells people of abandoned messages and long outages, through a
// destination of its own. It gathers many events into few alarms, and sends each
// until it is accepted. Alarms are held in memory, so a crash loses those unsent.
package alarm

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/schedule"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

const (
	// batchDelay delays the first alarm of a burst, so that it covers more than one message.
	batchDelay = time.Second

	sendTimeout  = 10 * time.Second
	longestPause = 10 * time.Second

	// flushTimeout is how long a relay that is stopping tries to send what is left.
	flushTimeout = 3 * time.Second

	maxQueued = 100
)

// Config says where the alarms of one outbox go, or those of all the tenants of a pattern.
type Config struct {
	Outbox    string
	Transport evtoutbox.Transport
	Topic     string

	// Interval is the least time between two alarms about abandoned messages.
	Interval time.Duration

	Log *slog.Logger
}

// Raiser raises the alarms of one outbox. Only Run blocks.
type Raiser struct {
	cfg    Config
	wakeup chan struct{}

	mu        sync.Mutex
	abandoned tally
	due       time.Time // When the tally becomes an alarm.
	lastTally time.Time
	queue     []body
}

// New returns a Raiser, which sends nothing until it is run.
func New(cfg Config) *Raiser {
	return &Raiser{cfg: cfg, wakeup: make(chan struct{}, 1)}
}

// Retune replaces the Topic and Interval of its [Config].
func (r *Raiser) Retune(topic string, interval time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cfg.Topic, r.cfg.Interval = topic, interval
}

// Abandoned is for a relay's OnAbandoned hook. The tenant is empty unless a pattern found the outbox.
func (r *Raiser) Abandoned(tenant string, failure evtoutbox.Failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.abandoned.count == 0 {
		wait := max(min(batchDelay, r.cfg.Interval), time.Until(r.lastTally.Add(r.cfg.Interval)))
		r.due = time.Now().Add(wait)
		r.notify()
	}
	r.abandoned.add(tenant, failure)
}

// Trouble is a store or destination that is, or was, down.
type Trouble struct {
	Part, Subscription, Cause string
	Since                     time.Time

	// Tenants are the outboxes that it concerns, if that is only some of a pattern's.
	Tenants []string
}

// Outage says that a store or destination has been down for long.
func (r *Raiser) Outage(trouble Trouble) {
	r.raise(outageBody(r.cfg.Outbox, trouble))
}

// Recovered says that an outage that raised an alarm is over.
func (r *Raiser) Recovered(trouble Trouble) {
	r.raise(recoveredBody(r.cfg.Outbox, trouble))
}

func (r *Raiser) raise(alarm body) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == maxQueued {
		r.queue = slices.Delete(r.queue, 0, 1) // Drop the oldest.
	}
	r.queue = append(r.queue, alarm)
	r.notify()
}

func (r *Raiser) notify() {
	select {
	case r.wakeup <- struct{}{}:
	default:
	}
}

// take returns the next alarm, or else how long to wait for one.
func (r *Raiser) take(flush bool) (*evtoutbox.ClaimedMessage, time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var alarm body
	switch wait := time.Until(r.due); {
	case r.abandoned.count > 0 && (flush || wait <= 0):
		alarm, r.abandoned, r.lastTally = r.abandoned.body(r.cfg.Outbox), tally{}, time.Now()
	case len(r.queue) > 0:
		alarm, r.queue = r.queue[0], r.queue[1:]
	case r.abandoned.count > 0:
		return nil, wait
	default:
		return nil, time.Hour
	}
	payload, _ := display.JSONLine(alarm) // It holds only text, numbers and times of today.
	return &evtoutbox.ClaimedMessage{CreatedAt: time.Now(), Message: evtoutbox.Message{
		ID: uuid.NewString(), Topic: r.cfg.Topic, Payload: payload, Headers: map[string]string{"Content-Type": "application/json"},
	}}, 0
}

// Run sends alarms until the context ends, and then for a moment more if any are left.
func (r *Raiser) Run(ctx context.Context) {
	sending, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(flushTimeout, stop) })()
	for {
		stopping := ctx.Err() != nil
		switch msg, wait := r.take(stopping); {
		case msg != nil:
			r.send(sending, *msg)
		case stopping:
			return
		default:
			select {
			case <-r.wakeup:
			case <-time.After(wait):
			case <-ctx.Done():
			}
		}
	}
}

// send keeps the alarm's ID on each attempt, so that the receiver can drop a repeat.
func (r *Raiser) send(ctx context.Context, msg evtoutbox.ClaimedMessage) {
	for failures := 0; ; failures++ {
		attempt, cancel := context.WithTimeout(ctx, sendTimeout)
		err := r.cfg.Transport.Publish(attempt, msg)
		cancel()
		if err == nil {
			return
		}
		cause := evtoutbox.CleanErrorText(err.Error())
		if errors.Is(err, evtoutbox.ErrPermanent) || ctx.Err() != nil {
			r.cfg.Log.ErrorContext(ctx, "gave up on an alarm", "error", cause, "alarm", string(msg.Payload))
			return
		}
		r.cfg.Log.WarnContext(ctx, "could not send an alarm; will retry", "error", cause)
		sleep.For(ctx, schedule.Doubled(100*time.Millisecond, longestPause, failures))
	}
}
