package evtoutbox

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// RelayGroup bounds the memory and the polling of many relays in one process, such as one
// for each tenant. Give each relay the group as [Config.Group]. Make the stores on one pool
// and use one transport, so that they share connections too. A relay is in the group while
// it runs, so start or stop a relay to add or remove an outbox.
//
// A relay may use half of the budget that the others leave. Busy relays therefore tend
// towards equal shares, and some is always left for a quiet one. Even when the budget is
// used up, each route may hold 16 messages of 64 KiB in total, or one larger message.
//
// With more than 16 relays, an idle one stops polling and asks its store, if that is an
// [Idler], when there will be work. While wake-ups work, all relays together ask about 16
// times in a [Config.PollInterval], and each at least every 30 seconds.
type RelayGroup struct {
	config RelayGroupConfig

	members, messages, bytes atomic.Int64

	// isolated is the batch of the suspect that is being tried alone. The process tries one
	// at a time, or a crash caused by one suspect would count against the other too.
	isolated atomic.Pointer[activeBatch]
}

// RelayGroupConfig tunes a [RelayGroup]. The zero value is ready to use.
type RelayGroupConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// MaxInFlight and MaxInFlightBytes bound what the relays hold together. The defaults
	// are 16,000 and 64 MiB, or twice a relay's own limit if that is more.
	MaxInFlight, MaxInFlightBytes int
}

// NewRelayGroup returns an empty group. The error is a [SettingError].
func NewRelayGroup(cfg RelayGroupConfig) (*RelayGroup, error) {
	if err := cmp.Or(atLeast("MaxInFlight", cfg.MaxInFlight, 0), atLeast("MaxInFlightBytes", cfg.MaxInFlightBytes, 0)); err != nil {
		return nil, err
	}
	return &RelayGroup{config: cfg}, nil
}

// The methods below accept a nil group, for a relay that is in none.

func (g *RelayGroup) join() (leave func()) {
	if g == nil {
		return func() {}
	}
	g.members.Add(1)
	return func() { g.members.Add(-1) }
}

func (g *RelayGroup) isolate(b *activeBatch) bool {
	return g == nil || g.isolated.CompareAndSwap(nil, b)
}

func (g *RelayGroup) endIsolation(b *activeBatch) {
	if g != nil {
		g.isolated.CompareAndSwap(b, nil)
	}
}

// stepInGroup runs the scheduler within its share of the group's budget. The caller holds
// mu.
func (r *engine) stepInGroup(now time.Time) schedule.Commands {
	g := r.config.Group
	if g == nil {
		return r.scheduler.Step(now)
	}
	share := func(limit, byDefault, own int, others int64) int {
		if limit == 0 {
			return max(byDefault/2, own) - int(others)/2
		}
		return (limit - int(others)) / 2
	}
	r.scheduler.Share(schedule.Load{
		Messages: share(g.config.MaxInFlight, 16_000, r.config.MaxInFlight, g.messages.Load()-int64(r.holding.Messages)),
		Bytes:    share(g.config.MaxInFlightBytes, 64<<20, r.config.MaxInFlightBytes, g.bytes.Load()-int64(r.holding.Bytes)),
	})
	commands := r.scheduler.Step(now)
	if holding := r.scheduler.Holding(); holding != r.holding {
		g.messages.Add(int64(holding.Messages - r.holding.Messages))
		g.bytes.Add(int64(holding.Bytes - r.holding.Bytes))
		r.holding = holding
	}
	return commands
}
