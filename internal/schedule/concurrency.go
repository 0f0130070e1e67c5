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
	// exempt says that the attempt no longer counts against a soft limit.
	exempt bool
}

// concurrencyLimit says whether a route may begin another attempt.
//
// An attempt that hangs may mean that the destination is overloaded. Once a later attempt is answered
// promptly, the cause must be the message, so the hung attempt stops counting against a soft limit.
type concurrencyLimit struct {
	limit, hard int
	pools       []*Pool

	running, counted               int
	retriesRunning, retriesCounted int
	lastBegan                      time.Time

	// typical is the moving average of the time to an answer.
	typical  time.Duration
	measured bool
	// lastPrompt is the start of the latest attempt that was answered promptly.
	lastPrompt time.Time

	// hung is how many attempts were hanging at the last periodic check, and stalled says that they
	// fill a soft limit.
	hung    int
	stalled bool
	// canaries is how many untried messages may exceed the limit, to test whether the destination still
	// answers.
	canaries int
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
	if a.exempt {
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

// review takes the attempts that hang, and exempts them once they fill half of a soft limit. Fewer
// than that do little harm, and may only be slow.
func (c *concurrencyLimit) review(hung []*attempt, now time.Time) {
	c.hung, c.canaries = len(hung), 0
	c.stalled = c.limit < c.hard && c.hung >= c.limit && c.counted >= c.limit
	exempt := c.running - c.counted
	if c.limit == c.hard || 2*(len(hung)-exempt) < c.limit {
		return
	}
	evidence := c.lastPrompt
	if 2*exempt >= c.limit {
		// Some keys are already known to hang, so further attempts are exempted without a new canary.
		evidence = evidence.Add(5*time.Second + c.hangsAfter())
	}
	for _, a := range hung {
		if !a.exempt && !a.began.After(evidence) {
			a.exempt = true
			c.count(a, -1)
		}
	}
	switch past := c.counted - c.limit; {
	case !c.stalled || len(hung) < c.running:
	case past < 0:
		c.canaries = exempt // The number doubles for as long as hanging keys come first.
	case past < c.limit/2:
		c.canaries = past + 1
	case now.Sub(c.lastBegan) >= time.Second:
		c.canaries = 1 // The destination may be overloaded after all.
	}
}
