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

	// ErrSetup marks a mistake that waiting will not mend, such as a bad setting
	// or a missing table. The text gives the remedy.
	ErrSetup = errors.New("bad set-up")

	// ErrInvalidRequest marks a request to an [Admin] that makes no sense.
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

// Permanent marks a transport's error as one that no retry can mend. The message
// is abandoned at once. This wins over any other mark on the same error.
// Permanent(nil) is still an error: a mark never turns a failure into a success.
func Permanent(err error) error {
	return classify(ErrPermanent, err)
}

// Unavailable marks a transport's error as the destination's fault. It uses none of
// the message's retry budget. Once several keys fail so, the relay only probes their
// topic until it is answered. Unavailable(nil) is still an error.
func Unavailable(err error) error {
	return classify(ErrUnavailable, err)
}

// ClientUnusable marks the error of a Publish or a Claim that only a new client can
// mend, as when the old one is closed. Its text should give the remedy. [Relay.Run]
// stops and returns it, rather than wait for ever. It is also an [ErrSetup], and
// is [Unavailable], so no message pays for it.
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

// RetryAfter says how long the destination asked this message to wait. The delay
// becomes the message's due time, so it holds that key and no other. On a plain error
// the failure still counts, and on an [Unavailable] one it does not. A delay of zero
// or less is ignored.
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
