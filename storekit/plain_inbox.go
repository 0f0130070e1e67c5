package storekit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// PlainInbox is an [evtoutbox.Store], [evtoutbox.Inbox], [evtoutbox.Limiter],
// [evtoutbox.Counter], [evtoutbox.AdminStore] and [evtoutbox.Eraser] on a [Database].
type PlainInbox[Tx any] struct {
	*plain[Tx]

	purging atomic.Bool
}

// NewInbox makes an inbox of the database's table.
func NewInbox[Tx any](db Database[Tx], cfg Config) (*PlainInbox[Tx], error) {
	if err := NotNegative("Retention", cfg.Retention); err != nil {
		return nil, err
	}
	return &PlainInbox[Tx]{plain: &plain[Tx]{db: db, retention: cmp.Or(cfg.Retention, InboxRetention)}}, nil
}

// MaxConcurrency is one, since each running handler holds a connection that the relay may
// need to renew its lease. A store that knows the size of its pool can replace this.
func (*PlainInbox[Tx]) MaxConcurrency() int { return 1 }

// Receive implements [evtoutbox.Inbox].
func (in *PlainInbox[Tx]) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	return evtoutbox.ReceiveWith(ctx, msgs, func(ctx context.Context, intakes []evtoutbox.Intake) (known []evtoutbox.Record, _ error) {
		// An insert waits for any open transaction that has the ID. With a transaction for
		// each message it holds nothing meanwhile, so it can stall nobody and cannot deadlock.
		for _, intake := range intakes {
			row := Row{Message: intake.Message}
			if intake.SetAside != "" {
				row.Reason, row.LastError = evtoutbox.ReasonInvalid, intake.SetAside
			}
			stored, err := read(ctx, in.plain, "insert", func(s *session[Tx]) []evtoutbox.Record { return s.insertOrRead([]Row{row}) })
			if err != nil {
				return nil, err
			}
			known = append(known, stored...)
		}
		return known, nil
	})
}

// MarkSeen records an ID in the caller's transaction, and reports whether the inbox knew
// it already. About one new ID in 100 starts a purge in the background, on another connection, so
// the inbox needs no relay.
func (in *PlainInbox[Tx]) MarkSeen(ctx context.Context, tx Tx, id string) (seenBefore bool, _ error) {
	if err := ValidateSeenID(id); err != nil {
		return false, err
	}
	s := in.join(ctx, tx)
	stored := s.insert([]Row{{
		Message: evtoutbox.Message{ID: id, Topic: evtoutbox.SeenTopic, Payload: []byte{}},
		State:   State{PublishedAt: s.clock(), ExpiresAt: s.clock().Add(in.retention)},
	}})
	// The hash spreads purges over processes, however short-lived, with no count to share.
	if s.err == nil && len(stored) == 0 && crc32.ChecksumIEEE([]byte(id))%marksPerPurge == 0 && in.purging.CompareAndSwap(false, true) {
		go in.purgeExpired(context.WithoutCancel(ctx))
	}
	return len(stored) > 0, wrapUnlessLost("mark an ID as seen", s.err)
}

const (
	marksPerPurge = 100
	purgeTimeout  = 30 * time.Second
)

// purgeExpired uses its own transactions, so that the caller's does not hold the table's lock.
// After an error, the next purge deletes the rest.
func (in *PlainInbox[Tx]) purgeExpired(ctx context.Context) {
	defer in.purging.Store(false)
	ctx, cancel := context.WithTimeout(ctx, purgeTimeout)
	defer cancel()
	for purged := evtoutbox.MaxPerRequest; purged == evtoutbox.MaxPerRequest; {
		purged, _ = in.Purge(ctx, evtoutbox.MaxPerRequest)
	}
}

// Handler makes a transport that runs the handler, and then marks the message as
// processed, in one transaction. The mark comes last, so the table's lock is held
// only for the commit.
func (in *PlainInbox[Tx]) Handler(handler evtoutbox.Handler[Tx]) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		claim, ok := msg.Handle.(*plainClaim[Tx])
		if !ok || claim.store != in.plain {
			return ForeignMessage("that made it")
		}
		begun := false
		err := in.db.Transact(ctx, func(tx Tx) error {
			begun = true
			handlerErr := handler(ctx, tx, msg)
			s := in.join(ctx, tx)
			if handlerErr == nil {
				claim.mark(s, msg.ID)
			}
			s.clock() // After a handler's error, this shows whether it left the transaction open.
			if errors.Is(s.err, evtoutbox.ErrNoTransaction) && ctx.Err() == nil {
				return errors.Join(HandlerEndedTransaction(), handlerErr)
			}
			return cmp.Or(handlerErr, s.err)
		})
		if err != nil && !begun {
			return HandlerNotBegun(err)
		}
		return err
	})
}

// mark publishes a message in its handler's transaction, if the claim still owns it.
func (c *plainClaim[Tx]) mark(s *session[Tx], id string) {
	s.do(s.db.Lock)
	if rows := s.all(ByID, id); len(rows) == 1 && rows[0].Owner == c.token && rows[0].PublishedAt.IsZero() {
		rows[0].publish(s.clock(), c.store.retention)
		s.write(s.db.Update, rows)
	} else {
		s.fail(fmt.Errorf("%w: the handler's work was rolled back", evtoutbox.ErrClaimLost))
	}
}
