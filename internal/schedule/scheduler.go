// Package schedule makes a relay's decisions: what to claim, what to publish next,
// what to give back, and which key, topic or route caused a failure.
//
// It starts no goroutine, reads no clock and does no I/O. Its caller reports events,
// each with the time, then calls [Scheduler.Step] and carries out the commands. So a
// test can play hours of faults in milliseconds. Nothing here is safe for concurrent use.
package schedule

import (
	"slices"
	"time"
)

// Config is a relay's settings, with the defaults filled in.
type Config struct {
	Routes []RouteConfig

	BatchSize, MaxInFlight, MaxInFlightBytes int
	SuspectGap, PoisonGap                    int
	PollInterval, Lease, PublishTimeout      time.Duration

	// Overdue is the result of a publish that does not return when its context ends.
	Overdue Result
}

// Commands are what the caller must do next.
type Commands struct {
	// Claim has claims to make. Each is answered with Claimed or ClaimFailed.
	Claim []*Batch
	// Publish has attempts to begin. Each is answered with Finished.
	Publish []*Message
	// Settle has the batches that have new outcomes to take, or have just ended.
	Settle []*Batch
	// Outages has those that began or ended, in order.
	Outages []Outage
	// WakeAt, unless zero, is when to call Step again though nothing has happened.
	WakeAt time.Time
}

// Scheduler is the state of one relay.
type Scheduler struct {
	config Config
	routes []*route
	// batches are open from before their claims until they are closed.
	batches []*Batch
	next    Commands

	running bool
	shared  claimLane
	store   storeStats
	turns   suspectTurns
	// retryTimes are when failed messages come due, ascending.
	retryTimes []time.Time
	nextCheck  time.Time

	nextRoute, arrivals int
	// openMessages counts the messages of open batches, settled or not.
	openMessages int
}

// New returns a scheduler that claims nothing by itself until Start.
func New(cfg Config) *Scheduler {
	s := &Scheduler{config: cfg, store: newStoreStats(cfg)}
	for i := range cfg.Routes {
		s.routes = append(s.routes, newRoute(cfg, i, &s.next.Outages))
	}
	return s
}

// Start makes the scheduler claim by itself.
func (s *Scheduler) Start(now time.Time) {
	s.running = true
	s.Wake(now)
}

// Stop undoes Start. Open batches go on until they are halted.
func (s *Scheduler) Stop() {
	s.running = false
	s.turns.isolating = slices.ContainsFunc(s.batches, func(b *Batch) bool { return b.Kind == Alone })
}

// Wake says that the store may have something new.
func (s *Scheduler) Wake(now time.Time) {
	s.shared.wakeBy(now)
	for _, r := range s.routes {
		r.lane.wakeBy(now)
	}
}

// Step decides what to do about the events since the last step, and about the time.
func (s *Scheduler) Step(now time.Time) Commands {
	if !now.Before(s.nextCheck) {
		s.nextCheck = now.Add(checkInterval)
		s.checkPeriodically(now)
	}
	s.dispatch(now)
	if s.running {
		for len(s.retryTimes) > 0 && s.reached(s.retryTimes[0], now) {
			s.retryTimes = s.retryTimes[1:]
			s.Wake(now)
		}
		s.planClaims(now)
	}
	if len(s.batches) > 0 || s.running && s.hasFailures() {
		s.reached(s.nextCheck, now)
	}
	commands := s.next
	s.next = Commands{}
	return commands
}

// reached reports whether the time has come. If not, it asks for a step then.
func (s *Scheduler) reached(t, now time.Time) bool {
	if !now.Before(t) {
		return true
	}
	if s.next.WakeAt.IsZero() || t.Before(s.next.WakeAt) {
		s.next.WakeAt = t
	}
	return false
}

// expectRetry plans a claim for when a failed message is due, so that it need not wait for a poll.
func (s *Scheduler) expectRetry(due time.Time) {
	const (
		mostTimes = 1024
		grain     = 20 * time.Millisecond // Times that are this close share one claim.
	)
	place, _ := slices.BinarySearchFunc(s.retryTimes, due, time.Time.Compare)
	if s.running && (place == len(s.retryTimes) || s.retryTimes[place].Sub(due) > grain) {
		s.retryTimes = slices.Insert(s.retryTimes, place, due.Add(grain))
		s.retryTimes = s.retryTimes[:min(len(s.retryTimes), mostTimes)]
	}
}

// Doubled returns first, doubled that many times, but no more than longest.
func Doubled(first, longest time.Duration, times int) time.Duration {
	if times = max(times, 0); first > longest>>times {
		return longest
	}
	return first << times
}
