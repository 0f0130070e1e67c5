package daemon

import (
	"context"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/telemetry"
)

// route leads to the destination that a route or subscription has now. So a new
// URL or login in the file restarts no relay.
type route struct{ atomic.Pointer[destination] }

// sender is a route as one outbox's transport. It has no Unwrap, since the relay must
// not find the transport's Check.
type sender struct {
	route     *route
	limits    limits
	telemetry *telemetry.Telemetry // May be nil.
}

var (
	_ evtoutbox.Limiter     = (*sender)(nil)
	_ evtoutbox.SoftLimiter = (*sender)(nil)
)

func (s *sender) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	return s.route.Load().publish(ctx, msg, s.telemetry)
}

func (s *sender) MaxConcurrency() int     { return s.limits.hard }
func (s *sender) DefaultConcurrency() int { return s.limits.soft }

// limits are what a transport declares of its concurrency. Zero is no limit.
type limits struct{ hard, soft int }

func (d *destination) currentLimits() limits {
	if known := d.limits.Load(); known != nil {
		return *known
	}
	return limits{}
}

// takeLimits restarts the relays if the limits are new, since a relay reads them once. That
// takes a destination that opens late, or whose URL changes its scheme.
func (d *destination) takeLimits(transport evtoutbox.Transport) {
	var declared limits
	if limiter, ok := evtoutbox.As[evtoutbox.Limiter](transport); ok {
		declared.hard = limiter.MaxConcurrency()
	}
	if limiter, ok := evtoutbox.As[evtoutbox.SoftLimiter](transport); ok {
		declared.soft = limiter.DefaultConcurrency()
	}
	if declared != d.currentLimits() {
		d.limits.Store(&declared)
		d.daemon.changes.announce()
	}
}
