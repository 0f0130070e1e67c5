package evtoutbox

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// reporter tells the log and the hooks what happens. Payloads and headers are
// never logged.
type reporter struct {
	log   *slog.Logger
	hooks Hooks

	// stopping is true while outages end only because the relay does.
	stopping atomic.Bool

	mu         sync.Mutex
	lastLogged map[string]time.Time
	// outagesTold is closed once the latest outage has been reported.
	outagesTold chan struct{}
}

// quietPeriod is the least time between two log lines about the same problem.
const quietPeriod = 10 * time.Second

func newReporter(cfg Config) *reporter {
	r := &reporter{log: cfg.Logger, hooks: cfg.Hooks, lastLogged: map[string]time.Time{}, outagesTold: make(chan struct{})}
	close(r.outagesTold)
	return r
}

// trouble logs an error that the relay will retry. It ignores nil, and any error once the
// context has ended.
func (r *reporter) trouble(ctx context.Context, what string, err error) {
	if err != nil && ctx.Err() == nil {
		r.warnSeldom(ctx, what, "error", errorText(err))
	}
}

func (r *reporter) warnSeldom(ctx context.Context, what string, args ...any) {
	r.mu.Lock()
	last, seen := r.lastLogged[what]
	quiet := seen && time.Since(last) < quietPeriod
	if !quiet {
		r.lastLogged[what] = time.Now()
	}
	r.mu.Unlock()
	if !quiet {
		r.log.WarnContext(ctx, what, args...)
	}
}

func (r *reporter) noWakeUps(ctx context.Context, err error) {
	r.log.WarnContext(ctx, "wake-ups cannot work; messages will wait for the next poll", "error", CleanErrorText(err.Error()))
}

func (r *reporter) unrecorded(ctx context.Context, err error) {
	r.log.WarnContext(ctx, "this relay cannot save its record, so status does not show it and other relays do not count it for rate limits; it still delivers",
		"error", errorText(err))
}

func (r *reporter) recovered(ctx context.Context, freed int) {
	r.log.WarnContext(ctx, "freed messages whose lease ran out; some may be delivered twice", "count", freed)
}

func (r *reporter) suspect(ctx context.Context, m *trackedMessage) {
	if m.batch.plan.Kind == schedule.Alone {
		r.log.WarnContext(ctx, "isolating a suspect message",
			"id", CleanErrorText(m.ID), "topic", CleanErrorText(m.Topic), "unreported_attempts", m.state.Crashes)
	} else {
		r.warnSeldom(ctx, "trying suspect messages in small groups", "unreported_attempts", m.state.Crashes)
	}
	callHook(ctx, r.log, r.hooks.OnSuspect, m.ClaimedMessage)
}

func (r *reporter) duplicate(ctx context.Context, msg ClaimedMessage) {
	r.log.WarnContext(ctx, "the destination dropped a first attempt as a duplicate; give each message its own ID",
		"id", CleanErrorText(msg.ID), "topic", CleanErrorText(msg.Topic))
	callHook(ctx, r.log, r.hooks.OnDuplicate, msg)
}

func (r *reporter) weakness(ctx context.Context, warning string) {
	r.log.WarnContext(ctx, "a server is set up so that it could lose messages", "warning", CleanErrorText(warning))
}

// queueOutage reports an outage in the background, after those that were queued earlier.
func (r *reporter) queueOutage(ctx context.Context, outage Outage) {
	ctx = context.WithoutCancel(cmp.Or(ctx, context.Background()))
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier, told := r.outagesTold, make(chan struct{})
	r.outagesTold = told
	stopping := r.stopping.Load()
	go func() {
		defer close(told)
		<-earlier
		log := r.log.With("scope", string(outage.Scope))
		if outage.Scope != OutageOfStore {
			log = log.With("route", outage.Route, "topic", outage.Topic)
		}
		switch lasted := outage.Ended.Sub(outage.Began).Round(time.Millisecond); {
		case outage.Ended.IsZero():
			log.WarnContext(ctx, "outage: messages cannot go; retrying until they can", "error", outage.Error)
		case stopping:
			log.WarnContext(ctx, "the relay stopped during an outage", "after", lasted)
		default:
			log.InfoContext(ctx, "outage ended", "after", lasted)
		}
		callHook(ctx, r.log, r.hooks.OnOutage, outage)
	}()
}

// endOutages closes the open outages when Run returns, without logging that they are over.
func (r *engine) endOutages() {
	r.report.stopping.Store(true)
	defer r.report.stopping.Store(false)
	r.tell(r.scheduler.EndOutages)
}

func (r *reporter) awaitOutages() {
	r.mu.Lock()
	told := r.outagesTold
	r.mu.Unlock()
	<-told
}

// outcomes reports messages that were settled together.
func (r *reporter) outcomes(ctx context.Context, msgs []*trackedMessage, claimLost bool) {
	var (
		lost   int
		groups failureGroups
	)
	countOutcomes(msgs)
	for _, m := range msgs {
		switch class := m.state.Result.Class; {
		case class == schedule.Untried:
		case !m.stored:
			if claimLost {
				lost++
				callHook(ctx, r.log, r.hooks.OnClaimLost, m.ClaimedMessage)
			}
		case m.failure == nil:
			callHook(ctx, r.log, r.hooks.OnPublished, m.ClaimedMessage)
		case m.failure.Abandon != "":
			groups.add(m.failure)
			callHook(ctx, r.log, r.hooks.OnAbandoned, *m.failure)
		default:
			if m.failure.Counted {
				groups.add(m.failure)
			} else if class == schedule.Unavailable && m.state.Finished == 0 && !m.state.Probe { // An outage has a line of its own.
				r.warnSeldom(ctx, "destination unavailable for a message; will retry",
					"id", m.ID, "topic", m.Topic, "retry_in", m.failure.Delay, "error", m.failure.Error)
			}
			callHook(ctx, r.log, r.hooks.OnFailed, *m.failure)
		}
	}
	if lost > 0 {
		r.log.WarnContext(ctx, "lost a claim before its outcomes were stored; if this recurs, raise the lease", "count", lost)
	}
	for _, group := range groups {
		group.logTo(ctx, r.log)
	}
}

// failureGroups gathers failures by topic and reason, so that thousands make a few
// lines.
type failureGroups []*failureGroup

type failureGroup struct {
	first *Failure
	ids   []string
	count int
}

const loggedIDs = 10

func (groups *failureGroups) add(failure *Failure) {
	var group *failureGroup
	for _, g := range *groups {
		if g.first.Message.Topic == failure.Message.Topic && g.first.Abandon == failure.Abandon {
			group = g
			break
		}
	}
	if group == nil {
		group = &failureGroup{first: failure}
		*groups = append(*groups, group)
	}
	if group.count++; group.count <= loggedIDs {
		group.ids = append(group.ids, CleanErrorText(failure.Message.ID))
	}
}

func (g *failureGroup) logTo(ctx context.Context, log *slog.Logger) {
	log = log.With("topic", CleanErrorText(g.first.Message.Topic), "count", g.count, "ids", g.ids, "error", g.first.Error)
	if g.first.Abandon == "" {
		log.WarnContext(ctx, "publish failed; will retry", "retry_in", g.first.Delay.Round(time.Millisecond))
		return
	}
	log.ErrorContext(ctx, "abandoned messages", "reason", string(g.first.Abandon), "holds_key", g.first.Message.Ordered() && !g.first.FreesKey)
}

func callHook[Event any](ctx context.Context, log *slog.Logger, hook func(context.Context, Event), event Event) {
	if hook == nil {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			log.ErrorContext(ctx, "a hook panicked", "error", CleanErrorText(fmt.Sprintf("%v\n%s", cause, debug.Stack())))
		}
	}()
	hook(ctx, event)
}
