package storekit

import (
	"cmp"
	"context"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// PlainInbox is an [evtoutbox.Store], [evtoutbox.Inbox], [evtoutbox.Counter] and
// [evtoutbox.AdminStore] on a [Database]. Each running handler holds a connection, so
// add an [evtoutbox.Limiter] that leaves some for the relay and the receivers.
type PlainInbox[Tx any] struct{ *plain[Tx] }

// NewInbox makes an inbox of the database's table.
func NewInbox[Tx any](db Database[Tx], cfg Config) (*PlainInbox[Tx], error) {
	if err := NotNegative("Retention", cfg.Retention); err != nil {
		return nil, err
	}
	return &PlainInbox[Tx]{&plain[Tx]{db: db, retention: cmp.Or(cfg.Retention, InboxRetention)}}, nil
}

// Receive implements [evtoutbox.Inbox].
func (in *PlainInbox[Tx]) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	return evtoutbox.ReceiveWith(ctx, msgs, func(ctx context.Context, intakes []evtoutbox.Intake) (known []evtoutbox.Record, err error) {
		rows := make([]Row, len(intakes))
		for i, intake := range intakes {
			if rows[i].Message = intake.Message; intake.SetAside != "" {
				rows[i].Reason, rows[i].LastError = evtoutbox.ReasonInvalid, intake.SetAside
			}
		}
		// Under the lock, receivers that have the same IDs in another order cannot deadlock.
		err = in.change(ctx, func(s *session[Tx]) { known = s.records(s.insert(rows)) })
		return known, err
	})
}

// MarkSeen records an ID in the caller's transaction, and reports whether the inbox knew
// it already. A relay, or Purge, deletes the record when its retention has run out.
func (in *PlainInbox[Tx]) MarkSeen(ctx context.Context, tx Tx, id string) (seenBefore bool, _ error) {
	if err := ValidateSeenID(id); err != nil {
		return false, err
	}
	s := in.join(ctx, tx)
	seenBefore = len(s.insert([]Row{{
		Message: evtoutbox.Message{ID: id, Topic: evtoutbox.SeenTopic, Payload: []byte{}},
		State:   State{PublishedAt: s.clock(), ExpiresAt: s.clock().Add(in.retention)},
	}})) > 0
	return outcomeOf("mark an ID as seen", &seenBefore, s.err)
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
		err := in.read(ctx, func(s *session[Tx]) {
			begun = true
			s.err = handler(ctx, s.tx, msg)
			s.lock()
			rows := s.all(ByID, msg.ID)
			switch {
			case s.err != nil:
			case len(rows) == 0 || rows[0].Owner != claim.token || !rows[0].PublishedAt.IsZero():
				s.err = fmt.Errorf("%w: the handler's work was rolled back", evtoutbox.ErrClaimLost)
			default:
				rows[0].Publish(s.clock(), in.retention)
				s.write(in.db.Update, rows)
			}
		})
		if err != nil && !begun {
			return HandlerNotBegun(err)
		}
		return err
	})
}
