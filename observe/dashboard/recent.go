package dashboard

import (
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/internal/inspect"
)

// These bound what is remembered of counts, and again of repairs. The oldest goes first.
const (
	maxRecentCounts   = 32
	maxRecentRepairs  = 1000
	maxRecentMessages = maxCounted
)

// recentCounts has what the latest confirmations counted.
type recentCounts struct {
	mu       sync.Mutex
	counts   []recentCount
	messages int
}

type recentCount struct {
	digest  string
	counted inspect.Counted
}

func (c *recentCounts) add(digest string, counted inspect.Counted) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if same := slices.IndexFunc(c.counts, func(known recentCount) bool { return known.digest == digest }); same >= 0 {
		c.forget(same)
	}
	c.counts, c.messages = append(c.counts, recentCount{digest, counted}), c.messages+counted.Len()
	for len(c.counts) > maxRecentCounts || c.messages > maxRecentMessages {
		c.forget(0)
	}
}

func (c *recentCounts) forget(i int) {
	c.messages -= c.counts[i].counted.Len()
	c.counts = slices.Delete(c.counts, i, i+1)
}

func (c *recentCounts) find(digest string) (inspect.Counted, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, known := range c.counts {
		if known.digest == digest {
			return known.counted, true
		}
	}
	return inspect.Counted{}, false
}

// recentRepairs has the latest repairs. The store cannot tell what they did, since a message that
// is retried and abandoned again with the same error looks just as it did before.
type recentRepairs struct {
	mu       sync.Mutex
	repairs  []*repairRun
	messages int

	// forgottenUntil is the end of the latest repair that is no longer here.
	forgottenUntil time.Time
}

// repairRun is one use of a confirmation.
type repairRun struct {
	confirmation

	// These are guarded by recentRepairs.mu. While it runs, endedAt is zero.
	counted inspect.Counted
	endedAt time.Time

	// These can be read once ended is closed.
	result inspect.Result
	err    error
	ended  chan struct{}
}

// outdates reports whether the run may have changed messages after c began to count.
func (r *repairRun) outdates(c confirmation) bool {
	return r.endedAt.IsZero() || !c.at.After(r.endedAt)
}

// begin returns a new run for the confirmation, or else the one that has done the same to
// the same messages since they were counted.
func (h *recentRepairs) begin(c confirmation) (run *repairRun, isNew bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, earlier := range h.repairs {
		if earlier.Action == c.Action && earlier.digest == c.digest && earlier.outdates(c) {
			return earlier, false
		}
	}
	run = &repairRun{confirmation: c, ended: make(chan struct{})}
	h.repairs = append(h.repairs, run)
	return run, true
}

// reserve notes the run's messages, and returns those that other runs have taken since
// its count. It fails if the count is too old for that to be known.
func (h *recentRepairs) reserve(run *repairRun, counted inspect.Counted) (taken []inspect.Counted, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !run.at.After(h.forgottenUntil) {
		return nil, false
	}
	for _, other := range h.repairs {
		if other.counted.Len() > 0 && other.outdates(run.confirmation) {
			taken = append(taken, other.counted)
		}
	}
	run.counted, h.messages = counted, h.messages+counted.Len()
	return taken, true
}

func (h *recentRepairs) end(run *repairRun) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer close(run.ended)
	// The count may be by another replica's clock.
	run.endedAt = later(time.Now(), run.at)
	for len(h.repairs) > maxRecentRepairs || h.messages > maxRecentMessages {
		i := slices.IndexFunc(h.repairs, func(r *repairRun) bool { return !r.endedAt.IsZero() })
		if i < 0 {
			return
		}
		h.forgottenUntil = later(h.forgottenUntil, h.repairs[i].endedAt)
		h.messages -= h.repairs[i].counted.Len()
		h.repairs = slices.Delete(h.repairs, i, i+1)
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
