package storekit

import (
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Row is all that a store keeps of a message. A zero time stands for NULL, so the table must
// refuse Go's zero time as a delivery time, or the message would never be claimed.
type Row struct {
	evtoutbox.Message

	// Seq grows with each write, within a transaction too, and is never used again.
	Seq       int64
	CreatedAt time.Time

	// PayloadSize is the length of a payload that was not read.
	PayloadSize int

	// Invalid says why the row could not be decoded. The relay then abandons it.
	Invalid error

	State
}

// State is the part of a [Row] that changes. It is zero in a new message.
type State struct {
	// Owner is the token of the claim that has the message, until LeaseUntil at least.
	Owner      string
	LeaseUntil time.Time

	Attempts         evtoutbox.Attempts
	Cleared, Replays int

	// RetryAt is set once an attempt has failed. LastError may be empty even then.
	RetryAt   time.Time
	LastError string

	// Reason is set when the message is abandoned.
	Reason   evtoutbox.Reason
	FreesKey bool

	PublishedAt, ExpiresAt time.Time
}

// Status returns the message's status at the given time.
func (r *Row) Status(now time.Time) evtoutbox.Status {
	switch {
	case !r.PublishedAt.IsZero():
		return evtoutbox.StatusPublished
	case r.Reason != "":
		return evtoutbox.StatusAbandoned
	case r.Owner != "":
		return evtoutbox.StatusProcessing
	case !r.RetryAt.IsZero():
		return evtoutbox.StatusRetrying
	case r.DeliverAfter.After(now):
		return evtoutbox.StatusScheduled
	}
	return evtoutbox.StatusPending
}

// InLine reports whether later messages on the key have to wait for this one.
func (r *Row) InLine() bool { return r.Ordered() && r.PublishedAt.IsZero() && !r.FreesKey }

// Due reports whether the message is unowned, neither published nor abandoned, and past its delays.
func (r *Row) Due(now time.Time) bool {
	return r.Owner == "" && r.Reason == "" && r.PublishedAt.IsZero() && !r.RetryAt.After(now) && !r.DeliverAfter.After(now)
}

// Record returns the row as Lookup and List show it.
func (r *Row) Record(now time.Time) evtoutbox.Record {
	record := evtoutbox.Record{
		Message: r.Message, Status: r.Status(now), CreatedAt: r.CreatedAt, Attempts: r.Attempts, Cleared: r.Cleared, Replays: r.Replays,
		LastError: r.LastError, Reason: r.Reason, HoldsKey: r.Reason != "" && r.InLine(), PublishedAt: r.PublishedAt, ExpiresAt: r.ExpiresAt,
	}
	if record.Status == evtoutbox.StatusRetrying {
		record.RetryAt = r.RetryAt
	}
	return record
}

// Take gives the message to a claim, and returns it for the batch.
func (r *Row) Take(owner string, leaseUntil time.Time) evtoutbox.ClaimedMessage {
	r.Owner, r.LeaseUntil = owner, leaseUntil
	r.Attempts.Started++
	return evtoutbox.ClaimedMessage{Message: r.Message, CreatedAt: r.CreatedAt, Attempts: r.Attempts, Cleared: r.Cleared, Replays: r.Replays, Invalid: r.Invalid}
}

// publish marks the message as published, and keeps its owner.
func (r *Row) publish(now time.Time, retention time.Duration) {
	r.Attempts.Finished++
	r.PublishedAt, r.ExpiresAt = now, now.Add(retention)
}

// Settle applies the outcome of the settlement's message i, and ends the ownership. A
// message that a handler has marked as published stays as it is.
func (r *Row) Settle(s Settlement, i int, now time.Time, retention time.Duration) {
	r.Owner, r.LeaseUntil = "", time.Time{}
	switch {
	case !r.PublishedAt.IsZero():
	case s.Outcome == Published:
		r.publish(now, retention)
	case s.Outcome == Released:
		r.Attempts.Started--
	default:
		failure := s.Failures[i]
		r.Attempts.Finished++
		if failure.Counted {
			r.Attempts.Failed++
		}
		if failure.ClearsSuspicion {
			r.Cleared = r.Attempts.Gap()
		}
		r.LastError, r.RetryAt = failure.Error, now.Add(failure.Delay)
		r.Reason, r.FreesKey = failure.Abandon, failure.Abandon != "" && failure.FreesKey
	}
}

// IsListed reports whether the row is the listed message, and not a later one with its ID.
func (r *Row) IsListed(listed evtoutbox.Record) bool {
	return listed.CreatedAt.IsZero() || listed.CreatedAt.Equal(r.CreatedAt)
}

// Cancellable reports whether a producer's Cancel may delete the message.
func (r *Row) Cancellable(now time.Time) bool {
	return r.Status(now) == evtoutbox.StatusScheduled && r.Attempts.Started == 0
}

// Wipe reduces the row to what an inbox keeps of an erased message: its ID, marked as processed
// until the year 9999.
func (r *Row) Wipe(now time.Time) {
	r.Message, r.PayloadSize, r.Invalid = evtoutbox.Message{ID: r.ID, Topic: evtoutbox.SeenTopic, Payload: []byte{}}, 0, nil
	r.State = State{PublishedAt: now, ExpiresAt: time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)}
}

// Repair applies an action if the row is still as it was listed, and reports whether it
// did, and whether the row is then to be deleted.
func (r *Row) Repair(action evtoutbox.Action, listed evtoutbox.Record, now time.Time) (changed, deleted bool) {
	switch {
	case r.Status(now) != listed.Status || !slices.Contains(action.AppliesTo(), listed.Status):
		return false, false
	case !r.IsListed(listed):
		return false, false
	case action == evtoutbox.ActionDiscard || action == evtoutbox.ActionCancel:
		return true, true
	case action == evtoutbox.ActionReplay:
		r.State = State{Replays: r.Replays + 1}
	case listed.Status == evtoutbox.StatusAbandoned:
		r.State = State{Replays: r.Replays}
	default:
		r.RetryAt = now
	}
	return true, false
}
