package storekit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Claim is the database's side of a batch. Every write through it must be conditional on the claim
// still owning the message, so that a lost claim changes nothing and a repeated call does no harm.
type Claim interface {
	// Settle stores the outcomes. It returns [evtoutbox.ErrClaimLost] if the claim has
	// been freed, and may also do so if the claim owns none of these messages. A message that an
	// inbox's handler has marked under this claim stays as it is, and does not count as lost.
	Settle(ctx context.Context, s Settlement) error

	// Extend starts the lease again, or returns [evtoutbox.ErrClaimLost].
	Extend(ctx context.Context) error
}

// Outcome is what became of an attempt.
type Outcome int

// The outcomes of Ack, of Fail, and of Release or Close.
const (
	Published Outcome = iota + 1
	Failed
	Released
)

// Settlement is one write of outcomes.
type Settlement struct {
	Outcome Outcome

	// Messages are distinct, of this batch and not yet settled. There is at least one.
	Messages []evtoutbox.ClaimedMessage

	// Failures has an entry for each message if the outcome is Failed. The errors have been through
	// [evtoutbox.CleanErrorText].
	Failures []evtoutbox.Failure

	// EndsClaim says that nothing else is unsettled, so the claim's record can go too.
	EndsClaim bool

	// InDoubt says that an earlier settlement failed, and may have committed all the same.
	InDoubt bool
}

// FreedKeys returns, sorted, the keys on which the settlement lets later messages go.
func (s Settlement) FreedKeys() []string {
	var keys []string
	for i, msg := range s.Messages {
		if msg.Ordered() && (s.Outcome == Published || s.Outcome == Failed && s.Failures[i].Abandon != "" && s.Failures[i].FreesKey) {
			keys = append(keys, msg.Key)
		}
	}
	return distinct(keys)
}

// NewBatch returns an [evtoutbox.Batch] of the claimed messages, which tracks what is unsettled
// and writes through the claim. For identify, pass [MessageID], unless rows that cannot be decoded
// may share an ID. With no messages, the claim is never called and may be nil.
func NewBatch[K comparable](claim Claim, msgs []evtoutbox.ClaimedMessage, identify func(evtoutbox.ClaimedMessage) K) evtoutbox.Batch {
	unsettled := make(map[K]struct{}, len(msgs))
	for _, msg := range msgs {
		unsettled[identify(msg)] = struct{}{}
	}
	return &batch[K]{claim: claim, messages: msgs, identify: identify, unsettled: unsettled}
}

// MessageID identifies a message for [NewBatch].
func MessageID(msg evtoutbox.ClaimedMessage) string { return msg.ID }

// Unowned returns a batch that owns nothing: an empty one, or the answer to
// [evtoutbox.ClaimRequest.Peek] that names these suspects.
func Unowned(ids ...string) evtoutbox.Batch {
	b := &batch[string]{identify: MessageID}
	for _, id := range ids {
		b.messages = append(b.messages, evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: id}})
	}
	return b
}

type batch[K comparable] struct {
	claim     Claim
	messages  []evtoutbox.ClaimedMessage
	identify  func(evtoutbox.ClaimedMessage) K
	unsettled map[K]struct{}
	inDoubt   bool
}

func (b *batch[K]) Messages() []evtoutbox.ClaimedMessage { return b.messages }

func (b *batch[K]) Ack(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	return b.settle(ctx, Settlement{Outcome: Published, Messages: msgs})
}

func (b *batch[K]) Fail(ctx context.Context, failures ...evtoutbox.Failure) error {
	s := Settlement{Outcome: Failed, Messages: make([]evtoutbox.ClaimedMessage, len(failures)), Failures: slices.Clone(failures)}
	for i, failure := range failures {
		s.Messages[i], s.Failures[i].Error = failure.Message, evtoutbox.CleanErrorText(failure.Error)
	}
	return b.settle(ctx, s)
}

func (b *batch[K]) Release(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	if err := b.settle(ctx, Settlement{Outcome: Released, Messages: msgs}); !errors.Is(err, evtoutbox.ErrClaimLost) {
		return err
	}
	return nil // What is no longer ours has already been given back.
}

func (b *batch[K]) Close(ctx context.Context) error {
	if len(b.unsettled) == 0 {
		return nil
	}
	return b.Release(ctx, b.messages...)
}

func (b *batch[K]) Extend(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("extend: %w", err)
	}
	if len(b.unsettled) == 0 {
		return evtoutbox.ErrClaimLost
	}
	return wrapUnlessLost("extend", b.claim.Extend(ctx))
}

func (b *batch[K]) settle(ctx context.Context, s Settlement) error {
	if len(s.Messages) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("settle: %w", err)
	}
	if s = b.takeUnsettled(s); len(s.Messages) == 0 {
		return evtoutbox.ErrClaimLost
	}
	s.EndsClaim, s.InDoubt = len(b.unsettled) == 0, b.inDoubt
	err := b.claim.Settle(ctx, s)
	if err != nil && !errors.Is(err, evtoutbox.ErrClaimLost) {
		b.inDoubt = true
		for _, msg := range s.Messages {
			b.unsettled[b.identify(msg)] = struct{}{}
		}
	}
	return wrapUnlessLost("settle", err)
}

// takeUnsettled drops messages that are repeated, already settled or from another batch, and
// counts the rest as settled.
func (b *batch[K]) takeUnsettled(s Settlement) Settlement {
	given, cloned, kept := s.Messages, false, 0
	for i := range given {
		before := len(b.unsettled)
		if delete(b.unsettled, b.identify(given[i])); len(b.unsettled) == before {
			if !cloned { // The slice is the caller's, and usually all of it is kept.
				s.Messages, cloned = slices.Clone(given), true
			}
			continue
		}
		if cloned {
			if s.Messages[kept] = given[i]; s.Failures != nil {
				s.Failures[kept] = s.Failures[i]
			}
		}
		kept++
	}
	s.Messages, s.Failures = s.Messages[:kept], s.Failures[:min(kept, len(s.Failures))]
	return s
}

func wrapUnlessLost(call string, err error) error {
	if err == nil || errors.Is(err, evtoutbox.ErrClaimLost) {
		return err
	}
	return fmt.Errorf("%s: %w", call, err)
}
