//go:build unix

package chaos

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/e2e/internal/clients"
	"github.com/evtoutbox/outbox/evtoutbox"
)

// A defect is a bug that is put into a rigged relay, for the checks to catch.
type defect string

const (
	acksEarly     defect = "acks early"
	reorders      defect = "reorders"
	drops         defect = "drops"
	invents       defect = "invents"
	damages       defect = "damages"
	abandonsEarly defect = "abandons early"
	leaks         defect = "leaks"
	takesTurns    defect = "sends one request at a time"
)

type defectiveStore struct {
	*riggedStore

	defect    defect
	abandoned atomic.Bool
}

func (s *defectiveStore) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	batch, err := s.riggedStore.Claim(ctx, req)
	if err != nil {
		return nil, err
	}
	switch msgs := batch.Messages(); {
	case len(msgs) == 0 || req.Peek:
	case s.defect == acksEarly:
		// This loses nothing until the relay dies.
		return ackedBatch{batch}, batch.Ack(ctx, msgs...)
	case s.defect == reorders:
		slices.Reverse(msgs)
	case s.defect == abandonsEarly && s.abandoned.CompareAndSwap(false, true):
		_ = batch.Fail(ctx, evtoutbox.Failure{Message: msgs[0], Abandon: evtoutbox.ReasonPoison})
	}
	return batch, nil
}

type ackedBatch struct{ evtoutbox.Batch }

func (ackedBatch) Ack(context.Context, ...evtoutbox.ClaimedMessage) error { return nil }

// spoil has the defect show in one of every twenty publishes.
func (d defect) spoil(transport evtoutbox.Transport, store *clients.Store) evtoutbox.Transport {
	var count atomic.Int64
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		switch {
		case count.Add(1)%20 != 0:
		case d == drops:
			return nil
		case d == damages:
			msg.Payload = msg.Payload[1:]
		case d == invents:
			ghost := msg
			ghost.ID += "-ghost"
			ghost.Payload = payloadOf(ghost.ID)
			_ = transport.Publish(ctx, ghost)
		case d == leaks:
			leak(store)
		}
		return transport.Publish(ctx, msg)
	})
}

// queue has one request that hangs hold up the rest of its route.
func (d defect) queue(transport evtoutbox.Transport) evtoutbox.Transport {
	if d != takesTurns {
		return transport
	}
	var turn sync.Mutex
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		turn.Lock()
		defer turn.Unlock()
		return transport.Publish(ctx, msg)
	})
}

// leak holds on to goroutines, memory and a SQLite connection.
func leak(store *clients.Store) {
	store.SQLite.SetMaxOpenConns(0)
	conn, _ := store.SQLite.Conn(context.Background())
	for range 4 {
		go func(held ...any) {
			time.Sleep(time.Hour)
			clear(held)
		}(conn, slices.Repeat([]byte{1}, 256<<10))
	}
}
