package schedule

import (
	"cmp"
	"slices"
	"time"
)

// Pool is a hard limit on the attempts of several routes together.
type Pool struct {
	Size, Routes int

	used int
}

// attempt is a publish that is running.
type attempt struct {
	message *Message // Nil if there is none.
	began   time.Time
	// excused says that it no longer counts against a soft limit.
	excused bool
}

// concurrencyLimit says whether a route may begin another attempt.
//
// An attempt that hangs looks like an overloaded destination, until a later one is
// answered promptly. Then it is the message's own trouble, and a soft limit excuses it.
type concurrencyLimit struct {
	limit, hard int
	pools       []*Pool

	running, counted               int
	retriesRunning, retriesCounted int
	lastBegan                      time.Time

	// typical is the moving average of the time to an answer.
	typical  time.Duration
	measured bool
	// lastPrompt is when the latest attempt began that was answered promptly.
	lastPrompt time.Time

	// The last patrol found so many attempts hung, and whether a soft limit is full with as many.
	hung    int
	stalled bool
	// scouts is how many fresh messages may pass the limit, to show whether any is answered.
	scouts int
}

func newConcurrencyLimit(cfg RouteConfig) concurrencyLimit {
	hard := min(cmp.Or(cfg.Concurrency, cfg.MaxInFlight), cfg.MaxInFlight)
	for _, pool := range cfg.Pools {
		hard = min(hard, max(pool.Size-pool.Routes+1, 1)) // A route that hangs leaves a slot for each of the others.
	}
	return concurrencyLimit{limit: min(cmp.Or(cfg.SoftConcurrency, hard), hard), hard: hard, pools: cfg.Pools, typical: 400 * time.Millisecond}
}

// hangsAfter is the age from which an attempt counts as hung.
func (c *concurrencyLimit) hangsAfter() time.Duration { return 200*time.Millisecond + 2*c.typical }

func (c *concurrencyLimit) atHardLimit() bool {
	return c.running >= c.hard || slices.ContainsFunc(c.pools, func(p *Pool) bool { return p.used >= p.Size })
}

// allowsRetry keeps a quarter of the slots for messages that have not failed yet.
func (c *concurrencyLimit) allowsRetry() bool {
	share := func(slots int) int { return max(slots-max(slots/4, 1), 1) }
	return c.retriesCounted < share(c.limit) && c.retriesRunning < share(c.hard)
}

func (c *concurrencyLimit) begin(a *attempt) {
	c.lastBegan = a.began
	c.run(a, 1)
	c.count(a, 1)
}

func (c *concurrencyLimit) finish(a *attempt, class Class, now time.Time) {
	c.run(a, -1)
	if a.excused {
		return
	}
	c.count(a, -1)
	took := now.Sub(a.began)
	prompt := took < c.hangsAfter() && class > Interrupted && class != Unavailable
	if prompt && a.began.After(c.lastPrompt) {
		c.lastPrompt = a.began
	}
	if prompt || class == Published {
		if !c.measured {
			c.typical, c.measured = took, true
		}
		c.typical += (took - c.typical) / 8
	}
}

func (c *concurrencyLimit) run(a *attempt, sign int) {
	c.running += sign
	if a.message.Finished > 0 {
		c.retriesRunning += sign
	}
	for _, pool := range c.pools {
		pool.used += sign
	}
}

func (c *concurrencyLimit) count(a *attempt, sign int) {
	c.counted += sign
	if a.message.Finished > 0 {
		c.retriesCounted += sign
	}
}

// review is given the attempts that hang, and excuses them once they fill half of a
// soft limit. Fewer do little harm, and may only be slow.
func (c *concurrencyLimit) review(hung []*attempt, now time.Time) {
	c.hung, c.scouts = len(hung), 0
	c.stalled = c.limit < c.hard && c.hung >= c.limit && c.counted >= c.limit
	excused := c.running - c.counted
	if c.limit == c.hard || 2*(len(hung)-excused) < c.limit {
		return
	}
	evidence := c.lastPrompt
	if 2*excused >= c.limit {
		// It is known by now that some keys hang, so each wave need not wait for a scout.
		evidence = evidence.Add(5*time.Second + c.hangsAfter())
	}
	for _, a := range hung {
		if !a.excused && !a.began.After(evidence) {
			a.excused = true
			c.count(a, -1)
		}
	}
	switch past := c.counted - c.limit; {
	case !c.stalled || len(hung) < c.running:
	case past < 0:
		c.scouts = excused // So the waves double while keys that hang come first.
	case past < c.limit/2:
		c.scouts = past + 1
	case now.Sub(c.lastBegan) >= time.Second:
		c.scouts = 1 // The destination may be overloaded after all.
	}
}
