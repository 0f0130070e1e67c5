package evtoutbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// Delivery says where one message stands after [Relay.Deliver].
type Delivery struct {
	ID string

	// Status is empty if no such message is stored. Without retention, that includes a message that
	// was published before the call, for example by a running relay.
	Status Status

	// Tried is true if this call handed the message to its transport.
	Tried bool

	// Err is the transport's error, if it was tried and failed.
	Err error
}

// deliverGrace is how long Deliver may outlast its context to store outcomes.
const deliverGrace = time.Second

// Deliver publishes just these messages, now, and stores the outcomes. Call it
// after the commit, when the caller should wait for the broker. It needs no
// running relay, and returns one Delivery for each ID, in their order.
//
// Deliver keeps all of a relay's guarantees. It leaves a message untried, for a relay to deliver, if
// the message is not due, is behind another on its key, is claimed by someone else, is a suspect, or
// is on a topic that an outage has paused, or if the relay is at its limit of messages in flight. It
// waits for the route's rate and concurrency limits.
//
// When the context ends, publishes are cancelled at once. The error comes from the store or the
// context. With an error, an empty Status means only that the status is not known.
//
// With subscriptions it copies the messages and delivers the copies for its own
// subscriptions. The Status is then that of the copy which is furthest from published.
func (r *Relay) Deliver(ctx context.Context, ids ...string) ([]Delivery, error) {
	if r.config.Subscriptions == nil {
		return r.engines[0].deliver(ctx, ids)
	}
	var mu sync.Mutex
	byID := map[string]Delivery{}
	err := r.inTurn(func(e *engine) error {
		parts, err := e.deliverCopies(ctx, ids)
		mu.Lock()
		defer mu.Unlock()
		for _, part := range parts {
			byID[part.ID] = byID[part.ID].with(part)
		}
		return err
	})
	deliveries := make([]Delivery, len(ids))
	for i, id := range ids {
		deliveries[i] = byID[id]
		if deliveries[i].ID = id; err != nil && deliveries[i].Status == StatusPublished {
			deliveries[i].Status = "" // Some copy may not be.
		}
	}
	return deliveries, err
}

// with merges in the delivery of one more copy, and keeps the worse status.
func (d Delivery) with(part Delivery) Delivery {
	worsening := []Status{"", StatusPublished, StatusProcessing, StatusPending, StatusScheduled, StatusRetrying, StatusAbandoned}
	if slices.Index(worsening, part.Status) > slices.Index(worsening, d.Status) {
		d.Status = part.Status
	}
	d.Tried, d.Err = d.Tried || part.Tried, cmp.Or(d.Err, part.Err)
	return d
}

// deliverCopies is an engine's part in a Deliver with subscriptions.
func (r *engine) deliverCopies(ctx context.Context, ids []string) ([]Delivery, error) {
	if r.copier != nil {
		deliveries, err := r.deliver(ctx, ids)
		for i := range deliveries {
			deliveries[i].Tried = false // No transport has had it yet.
		}
		return deliveries, err
	}
	stored := slices.DeleteFunc(slices.Clone(ids), IsCopyID)
	if admin, ok := As[AdminStore](r.store); ok {
		later, err := laterCopies(ctx, admin, ids...)
		if err != nil {
			return nil, fmt.Errorf("deliver: %w", err)
		}
		stored = append(stored, later...)
	}
	deliveries, err := r.deliver(ctx, stored)
	for i := range deliveries {
		deliveries[i].ID = originalID(deliveries[i].ID)
	}
	return deliveries, err
}

func (r *engine) deliver(ctx context.Context, ids []string) ([]Delivery, error) {
	life, end := newLifetime(ctx, 0, deliverGrace)
	defer end()

	byID := make(map[string]*Delivery, len(ids))
	for _, id := range ids {
		byID[id] = &Delivery{ID: id}
	}
	err := r.checkStore(ctx)
	if err == nil {
		err = cmp.Or(r.deliverAll(life, ids, byID), r.lookUpStatuses(life, byID), ctx.Err())
	}
	if err != nil {
		err = fmt.Errorf("deliver: %w", err)
	}
	deliveries := make([]Delivery, len(ids))
	for i, id := range ids {
		deliveries[i] = *byID[id]
	}
	return deliveries, err
}

// deliverAll claims again for as long as that makes progress, since one batch may not hold all the
// messages.
func (r *engine) deliverAll(life lifetime, ids []string, byID map[string]*Delivery) error {
	for untried := slices.Clone(ids); len(untried) > 0; {
		concluded := map[string]bool{}
		for some := range slices.Chunk(untried, MaxPerRequest) {
			_, err := r.round(life, schedule.Named, some, func(m *trackedMessage) {
				if delivery, result := byID[m.ID], m.state.Result; delivery != nil && result.Class != schedule.Untried {
					concluded[m.ID] = true
					delivery.Tried, delivery.Err, delivery.Status = result.Class >= schedule.Interrupted, result.Err, m.status()
				}
			})
			if err != nil {
				return err
			}
		}
		if len(concluded) == 0 {
			return nil
		}
		untried = slices.DeleteFunc(untried, func(id string) bool { return concluded[id] })
	}
	return nil
}

func (r *engine) lookUpStatuses(life lifetime, byID map[string]*Delivery) error {
	var unknown []string
	for id, delivery := range byID {
		if delivery.Status == "" {
			unknown = append(unknown, id)
		}
	}
	return r.lookUp(life.settling, unknown, func(record Record) {
		if delivery := byID[record.ID]; delivery != nil {
			delivery.Status = record.Status
		}
	})
}

// lookUp asks for a few records at a time, since they carry their payloads.
func (r *engine) lookUp(ctx context.Context, ids []string, found func(Record)) error {
	for some := range slices.Chunk(ids, 100) {
		records, err := callStore(ctx, func(ctx context.Context) ([]Record, error) { return r.store.Lookup(ctx, some...) })
		if err != nil {
			return err
		}
		for _, record := range records {
			found(record)
		}
	}
	return nil
}
