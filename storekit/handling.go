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

// ForeignMessage is the error that the named inbox's Handler returns for a message that was
// claimed from another store.
func ForeignMessage(inbox string) error {
	return fmt.Errorf("%w: this handler belongs to the inbox %s; give the relay that inbox as its store", evtoutbox.ErrSetup, inbox)
}

// HandlerNotBegun is the error that a Handler returns when it cannot begin a transaction. It uses
// none of the message's retries.
func HandlerNotBegun(cause error) error {
	return evtoutbox.Unavailable(fmt.Errorf("begin the handler's transaction: %w", cause))
}

// HandlerEndedTransaction is the error that a Handler returns when the user's code has committed
// or rolled back the transaction itself.
func HandlerEndedTransaction() error {
	return evtoutbox.Permanent(errors.New(
		"the handler ended its own transaction, so its writes may have committed without marking the message as processed; it must only return nil to commit, or an error to roll back"))
}
