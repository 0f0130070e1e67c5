package evtoutbox

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"
)

// reporter tells the log and the hooks what happens. Payloads and headers are
// never logged.
type reporter struct {
	log   *slog.Logger
	hooks Hooks

	mu         sync.Mutex
	lastLogged map[string]time.Time
}

// quietPeriod is the least time between two lines about the same trouble.
const quietPeriod = 10 * time.Second

func newReporter(cfg Config) *reporter {
	return &reporter{log: cfg.Logger, hooks: cfg.Hooks, lastLogged: map[string]time.Time{}}
}

// trouble logs an error that the relay will get over, unless there is none or it
// comes of the context's end.
func (r *reporter) trouble(ctx context.Context, what string, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	r.mu.Lock()
	last, seen := r.lastLogged[what]
	quiet := seen && time.Since(last) < quietPeriod
	if !quiet {
		r.lastLogged[what] = time.Now()
	}
	r.mu.Unlock()
	if !quiet {
		r.log.WarnContext(ctx, what, "error", CleanErrorText(err.Error()))
	}
}

func (r *reporter) noWakeUps(ctx context.Context, err error) {
	r.log.WarnContext(ctx, "wake-ups cannot work; messages will wait for the next poll", "error", CleanErrorText(err.Error()))
}

func (r *reporter) recovered(ctx context.Context, freed int) {
	r.log.WarnContext(ctx, "freed messages whose lease ran out; some may be delivered twice", "count", freed)
}

func (r *reporter) suspect(ctx context.Context, msg ClaimedMessage) {
	r.log.WarnContext(ctx, "isolating a suspect message",
		"id", CleanErrorText(msg.ID), "topic", CleanErrorText(msg.Topic), "unreported_attempts", msg.Attempts.Gap()-1)
	callHook(ctx, r.log, r.hooks.OnSuspect, msg)
}

func (r *reporter) duplicate(ctx context.Context, msg ClaimedMessage) {
	r.log.WarnContext(ctx, "the destination dropped a first attempt as a duplicate; give each message its own ID",
		"id", CleanErrorText(msg.ID), "topic", CleanErrorText(msg.Topic))
	callHook(ctx, r.log, r.hooks.OnDuplicate, msg)
}

func (r *reporter) weakness(ctx context.Context, warning string) {
	r.log.WarnContext(ctx, "a server is set up so that it could lose messages", "warning", CleanErrorText(warning))
}

func (r *reporter) outage(ctx context.Context, outage Outage) {
	if outage.Ended.IsZero() {
		r.log.WarnContext(ctx, "destination unavailable; probing until it is back", "topic", outage.Topic, "error", outage.Error)
	} else {
		r.log.InfoContext(ctx, "destination is back", "topic", outage.Topic, "after", outage.Ended.Sub(outage.Began).Round(time.Millisecond))
	}
	callHook(ctx, r.log, r.hooks.OnOutage, outage)
}

// outcomes reports messages that were settled together.
func (r *reporter) outcomes(ctx context.Context, parcels []*parcel, claimLost bool) {
	var (
		lost   int
		groups failureGroups
	)
	for _, p := range parcels {
		switch {
		case p.fate == toRelease:
		case !p.stored:
			if claimLost {
				lost++
				callHook(ctx, r.log, r.hooks.OnClaimLost, p.ClaimedMessage)
			}
		case p.fate == toAck:
			callHook(ctx, r.log, r.hooks.OnPublished, p.ClaimedMessage)
		case p.failure.Abandon != "":
			groups.add(p.failure)
			callHook(ctx, r.log, r.hooks.OnAbandoned, *p.failure)
		default:
			if p.failure.Counted { // An outage has a line of its own.
				groups.add(p.failure)
			}
			callHook(ctx, r.log, r.hooks.OnFailed, *p.failure)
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
