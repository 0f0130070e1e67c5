package storekit

import (
	"errors"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// InboxRetention is how long an inbox remembers a processed ID by default.
const InboxRetention = 7 * 24 * time.Hour

// ValidateSeenID checks the ID that MarkSeen is given.
func ValidateSeenID(id string) error {
	return evtoutbox.Message{ID: id, Topic: evtoutbox.SeenTopic}.Validate()
}

// ForeignMessage is a handler's answer to a message that was not claimed from the
// inbox with that name.
func ForeignMessage(inbox string) error {
	return fmt.Errorf("%w: this handler belongs to the inbox %s; give the relay that inbox as its store", evtoutbox.ErrSetup, inbox)
}

// HandlerNotBegun is its answer when it could not begin a transaction.
func HandlerNotBegun(cause error) error {
	return evtoutbox.Unavailable(fmt.Errorf("begin the handler's transaction: %w", cause))
}

// HandlerEndedTransaction is its answer when the user's code left it none to commit.
func HandlerEndedTransaction() error {
	return evtoutbox.Permanent(errors.New(
		"the handler ended its own transaction, so its writes may have committed without the done mark; it must only return"))
}
