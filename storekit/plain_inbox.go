package storekit

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// PlainInbox is an [evtoutbox.Store], [evtoutbox.Inbox], [evtoutbox.Limiter],
// [evtoutbox.Counter] and [evtoutbox.AdminStore] on a [Database].
type PlainInbox[Tx any] struct{ *plain[Tx] }

// NewInbox makes an inbox of the database's table.
func NewInbox[Tx any](db Database[Tx], cfg Config) (*PlainInbox[Tx], error) {
	if err := NotNegative("Retention", cfg.Retention); err != nil {
		return nil, err
	}
	return &PlainInbox[Tx]{&plain[Tx]{db: db, retention: cmp.Or(cfg.Retention, InboxRetention)}}, nil
}

// MaxConcurrency is one, since each running handler holds a connection that the relay may
// need to renew its lease. A store that knows the size of its pool can replace this.
func (*PlainInbox[Tx]) MaxConcurrency() int { return 1 }

// Receive implements [evtoutbox.Inbox].
func (in *PlainInbox[Tx]) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	return evtoutbox.ReceiveWith(ctx, msgs, func(ctx context.Context, intakes []evtoutbox.Intake) ([]evtoutbox.Record, error) {
		rows := make([]Row, len(intakes))
		for i, intake := range intakes {
			if rows[i].Message = intake.Message; intake.SetAside != "" {
				rows[i].Reason, rows[i].LastError = evtoutbox.ReasonInvalid, intake.SetAside
			}
		}
		// Under the lock, receivers that have the same IDs in another order cannot deadlock.
		return change(ctx, in.plain, "insert", func(s *session[Tx]) []evtoutbox.Record { return s.insertOrRead(rows) })
	})
}

// MarkSeen records an ID in the caller's transaction, and reports whether the inbox knew
// it already. A relay, or Purge, deletes the record when its retention has run out.
func (in *PlainInbox[Tx]) MarkSeen(ctx context.Context, tx Tx, id string) (seenBefore bool, _ error) {
	if err := ValidateSeenID(id); err != nil {
		return false, err
	}
	s := in.join(ctx, tx)
	stored := s.insert([]Row{{
		Message: evtoutbox.Message{ID: id, Topic: evtoutbox.SeenTopic, Payload: []byte{}},
		State:   State{PublishedAt: s.clock(), ExpiresAt: s.clock().Add(in.retention)},
	}})
	return len(stored) > 0, wrapUnlessLost("mark an ID as seen", s.err)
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
