package evtoutbox

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
)

var (
	// ErrInvalidMessage marks a message that breaks a limit. The text names the
	// field.
	ErrInvalidMessage = errors.New("invalid message")

	// ErrIDConflict marks a message whose ID is stored with another topic or key.
	ErrIDConflict = errors.New("message ID conflict")

	// ErrNoTransaction marks an Enqueue that was given no live transaction.
	ErrNoTransaction = errors.New("no open transaction")

	// ErrClaimLost marks a call on a [Batch] that no longer owns its messages.
	ErrClaimLost = errors.New("claim lost")

	// ErrSetup marks a mistake that waiting will not fix, such as a bad setting or a
	// missing table. The text gives the remedy.
	ErrSetup = errors.New("bad set-up")

	// ErrInvalidRequest marks a request to an [Admin] that is not valid.
	ErrInvalidRequest = errors.New("invalid request")

	// ErrNotFound marks an ID that no stored message has, or a subscription that is not stored.
	ErrNotFound = errors.New("no such message")

	// ErrBacklog marks a subscription that was not removed, since it has undelivered copies.
	ErrBacklog = errors.New("the subscription has undelivered messages")

	// ErrPermanent is in the chain of every error from [Permanent].
	ErrPermanent = errors.New("permanent failure")

	// ErrUnavailable is in the chain of every error from [Unavailable].
	ErrUnavailable = errors.New("destination unavailable")

	// ErrClientUnusable is in the chain of every error from [ClientUnusable].
	ErrClientUnusable = errors.New("client unusable")
)

// Permanent marks the error of a transport or handler as one that no retry can fix. The
// relay abandons the message at once, even if the error is also marked in another way.
// Permanent(nil) is still an error.
func Permanent(err error) error {
	return classify(ErrPermanent, err)
}

// Unavailable marks the error of a transport or handler as an outage of the destination.
// The message is retried for as long as the outage lasts, and uses none of its retries.
// When several keys of a topic are unavailable, the relay pauses the topic and probes it.
// Unavailable(nil) is still an error.
func Unavailable(err error) error {
	return classify(ErrUnavailable, err)
}

// ClientUnusable marks the error of a Publish or a Claim that only a new client can fix, as
// when the client has been closed. Its text should give the remedy. [Relay.Run] stops and
// returns the error. It is also an [ErrSetup], and is [Unavailable], so the message uses
// none of its retries.
func ClientUnusable(err error) error {
	return classify(ErrClientUnusable, classify(ErrSetup, Unavailable(err)))
}

func classify(class, err error) error {
	if err == nil {
		return class
	}
	return &classifiedError{class: class, cause: err}
}

type classifiedError struct{ class, cause error }

func (e *classifiedError) Error() string        { return e.cause.Error() }
func (e *classifiedError) Unwrap() error        { return e.cause }
func (e *classifiedError) Is(target error) bool { return target == e.class }

// RetryAfter says how long the destination asked this message to wait. The delay holds up
// the message's key, and no other. With a plain error the failure still uses a retry, and
// with an [Unavailable] one it does not. A delay of zero or less is ignored.
func RetryAfter(delay time.Duration, err error) error {
	return &RetryAfterError{Delay: delay, Err: err}
}

// RetryAfterError is the error that [RetryAfter] returns.
type RetryAfterError struct {
	Delay time.Duration
	Err   error
}

// Error returns the text of the cause.
func (e *RetryAfterError) Error() string {
	if e.Err == nil {
		return fmt.Sprintf("retry after %s", e.Delay)
	}
	return e.Err.Error()
}

// Unwrap returns the cause.
func (e *RetryAfterError) Unwrap() error { return e.Err }

const maxErrorBytes = 4 << 10

// CleanErrorText makes text that any database can store and any terminal can
// show: one line of valid UTF-8, 4 KiB at most. Control characters become
// spaces. Cleaning it again changes nothing.
func CleanErrorText(text string) string {
	const ellipsis = "…"
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			return ' '
		}
		return r // Map has already replaced any invalid byte.
	}, text)
	if len(text) > maxErrorBytes {
		text = strings.ToValidUTF8(text[:maxErrorBytes-len(ellipsis)], "") + ellipsis
	}
	return text
}
