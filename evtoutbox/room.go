package evtoutbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// room bounds what a relay holds, and divides that among the routes.
//
// A store knows topics, not routes. When a claim brings a route more than it has
// room for, the route is crowded: ordinary claims skip the topics that
// overflowed, and the route gets claims of its own size until it has caught up.
type room struct {
	batch load

	// isolating keeps new work out, for a suspect's sake.
	isolating atomic.Bool
	vacated   signal

	mu     sync.Mutex
	shares map[*route]*share
	order  []*route
	// claims counts ordinary claims, from before they are made until they end.
	claims int
	// A store remembers a little of each message until its whole batch ends, so a
	// few slow messages in many large batches must not add up without bound.
	remembered, maxRemembered int
}

type load struct{ messages, bytes int }

// share is one route's part of the room.
type share struct {
	limit, used load
	overflowed  map[string]bool
}

// maxSkippedTopics bounds the topics of one crowded route, and those in outage.
const maxSkippedTopics = 1024

func newRoom(routes []*route, cfg Config) *room {
	r := &room{
		batch:         load{messages: cfg.BatchSize, bytes: max(cfg.MaxInFlightBytes/4, 1)},
		vacated:       newSignal(),
		shares:        make(map[*route]*share, len(routes)),
		order:         routes,
		maxRemembered: 64 * max(cfg.MaxInFlight, cfg.BatchSize),
	}
	for _, route := range routes {
		r.shares[route] = &share{
			limit:      load{messages: route.MaxInFlight, bytes: max(cfg.MaxInFlightBytes/len(routes), 1)},
			overflowed: map[string]bool{},
		}
	}
	return r
}

func (s *share) free() load {
	if s.used.messages >= s.limit.messages || s.used.bytes >= s.limit.bytes {
		return load{}
	}
	return load{messages: s.limit.messages - s.used.messages, bytes: s.limit.bytes - s.used.bytes}
}

// claimPlan is a claim that there is room for.
type claimPlan struct {
	request ClaimRequest
	// turnOf is the crowded route that the claim is sized for, if any.
	turnOf *route
}

// plan returns the claims to make now. Unless it is told to take any room, it
// leaves out those that would be small, and reports them as cramped.
func (r *room) plan(anyRoom bool) (plans []claimPlan, cramped bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.remembered >= r.maxRemembered {
		return nil, false
	}
	consider := func(free load, limit int, turnOf *route) {
		switch {
		case free.messages == 0:
		case !anyRoom && free.messages < min(r.batch.messages, (limit+1)/2):
			cramped = true
		default:
			plans = append(plans, claimPlan{turnOf: turnOf, request: ClaimRequest{
				Limit:      min(free.messages, r.batch.messages),
				MaxBytes:   min(free.bytes, r.batch.bytes),
				SkipTopics: r.overflowedTopics(turnOf),
			}})
		}
	}
	var ordinary load
	ordinaryLimit := 0
	for _, route := range r.order {
		share := r.shares[route]
		free := share.free()
		if len(share.overflowed) > 0 {
			consider(free, share.limit.messages, route)
			continue
		}
		ordinary.messages += free.messages
		ordinary.bytes += free.bytes
		ordinaryLimit += share.limit.messages
	}
	consider(ordinary, ordinaryLimit, nil)
	return plans, cramped
}

func (r *room) overflowedTopics(except *route) []string {
	var topics []string
	for route, share := range r.shares {
		if route != except {
			topics = slices.AppendSeq(topics, maps.Keys(share.overflowed))
		}
	}
	return topics
}

func (r *room) caughtUp(route *route) {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.shares[route].overflowed)
}

// admission is the room's answer to a claimed message.
type admission int

const (
	admitted admission = iota
	// overflowed: give it back, and claims will skip its topic.
	overflowed
	// overflowedUnskipped: too many topics are skipped already, so giving it back
	// would only bring it straight here again.
	overflowedUnskipped
)

func (r *room) admit(p *parcel) admission {
	if p.route == nil {
		return admitted // It fails at once.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	share := r.shares[p.route]
	switch {
	case share.free().messages > 0:
		share.used.messages++
		share.used.bytes += p.size
		p.admitted = true
		return admitted
	case len(share.overflowed) < maxSkippedTopics || share.overflowed[p.Topic]:
		share.overflowed[p.Topic] = true
		return overflowed
	}
	return overflowedUnskipped
}

// vacate frees the room of messages that the relay is done with.
func (r *room) vacate(parcels []*parcel) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range parcels {
		if p.admitted {
			share := r.shares[p.route]
			share.used.messages--
			share.used.bytes -= p.size
		}
	}
}

// scarce reports whether other messages may be waiting for the route's room.
func (r *room) scarce(route *route) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	share := r.shares[route]
	return len(share.overflowed) > 0 || share.free().messages == 0
}

func (r *room) held() (messages int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, share := range r.shares {
		messages += share.used.messages
	}
	return messages
}

func (r *room) remember(messages int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remembered += messages
}

// enter allows one ordinary claim, until leave. It refuses during isolation.
func (r *room) enter() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isolating.Load() {
		return false
	}
	r.claims++
	return true
}

func (r *room) leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claims--
	r.vacated.nudge()
}

// isolate keeps new work out and waits for the room to empty. If it returns true,
// the caller has the relay to itself until it calls reopen.
func (r *room) isolate(ctx context.Context) bool {
	if !r.isolating.CompareAndSwap(false, true) {
		return false
	}
	for !r.empty() {
		select {
		case <-r.vacated:
		case <-ctx.Done():
			r.reopen()
			return false
		}
	}
	return true
}

func (r *room) reopen() { r.isolating.Store(false) }

func (r *room) empty() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.claims == 0
}
