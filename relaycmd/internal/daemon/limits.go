package daemon

import "github.com/evtoutbox/outbox/evtoutbox"

var (
	_ evtoutbox.Limiter     = (*destination)(nil)
	_ evtoutbox.SoftLimiter = (*destination)(nil)
)

// limits are what a transport declares of its concurrency. Zero is no limit.
type limits struct{ hard, soft int }

// MaxConcurrency implements [evtoutbox.Limiter]. The destination has no Unwrap, since
// the relay must not find the transport's Check.
func (d *destination) MaxConcurrency() int { return d.currentLimits().hard }

// DefaultConcurrency implements [evtoutbox.SoftLimiter].
func (d *destination) DefaultConcurrency() int { return d.currentLimits().soft }

func (d *destination) currentLimits() limits {
	if known := d.limits.Load(); known != nil {
		return *known
	}
	return limits{}
}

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
		ring(d.limitsChanged)
	}
}
