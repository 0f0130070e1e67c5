package evtoutbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
)

// Subscription asks for a copy of every message that matches. A copy has the original's ID,
// topic, key, headers, payload and time. In the outbox itself, "published" then means
// copied. Retention applies to the original and to each copy.
//
// An outbox stores its subscriptions, and only the stored list decides what is copied, so
// relays with different lists lose nothing. If a relay has a narrower topic than the stored
// one, it fails the copies outside its topic, and they hold up their keys.
//
// If a queue still has a message with a copy's ID, as after a replay, the copy is stored
// under an ID from [NewCopyID]. Lists and hooks show that ID, and the destination gets the
// original one.
type Subscription struct {
	// Name is up to 32 lower-case letters, digits, dashes and underscores.
	Name string

	// Topic is a pattern, as in [Route.Topic].
	Topic string
}

// Matches reports whether the subscription gets the topic's messages. Given a
// pattern, it reports whether it gets all that the pattern matches.
func (s Subscription) Matches(topic string) bool { return matchTopic(s.Topic, topic) }

var subscriptionName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,31}$`)

// Validate reports a bad name or pattern, as a [SettingError].
func (s Subscription) Validate() error {
	if !subscriptionName.MatchString(s.Name) {
		return BadSetting("Name", "is %.64q; name a subscription with up to 32 lower-case letters, digits, dashes and underscores", s.Name)
	}
	if field, problem := routeFault(Route{Topic: s.Topic}, nil); problem != "" {
		return BadSetting(field, "%s", problem)
	}
	if len(s.Topic) > maxTextBytes || textFault(s.Topic) != "" {
		return BadSetting("Topic", "is %.255q, which no message's topic can match", s.Topic)
	}
	return nil
}

// SubscriptionStore is an outbox that can have subscriptions. Each has a [Queue], from
// which a relay delivers as from any store. The outbox's own messages are then only copied.
//
// While there is a subscription, the outbox's own Claim takes nothing, and if a message is
// ready its error wraps [ErrSetup]. The database must enforce that, so that it holds for a
// running relay of any release. The check must not slow down an outbox without
// subscriptions.
type SubscriptionStore interface {
	// Subscriptions returns the stored subscriptions, sorted by name. It needs only the
	// privileges to list messages. A table that is not set up, or whose format is too old,
	// has none.
	Subscriptions(ctx context.Context) ([]Subscription, error)

	// Subscribe creates a subscription's queue and then stores the subscription, or changes
	// the topic of a stored one. Like a migration it can be repeated, even by several
	// processes at once. The queue gets the same privileges as the outbox.
	Subscribe(ctx context.Context, sub Subscription) error

	// Unsubscribe removes a subscription and its queue. Unless discard is set, it does so
	// only if every copy there is published, and otherwise the error wraps [ErrBacklog].
	// That check must also cover a copy that arrives during the call. For a name that is
	// not stored, the error wraps [ErrNotFound].
	Unsubscribe(ctx context.Context, name string, discard bool) error

	// QueueOf returns a subscription's queue, on the outbox's client and with its retention. It does
	// not touch the database, and refuses only a name that [Subscription.Validate] would.
	QueueOf(name string) (Queue, error)

	// ClaimToCopy is a Claim that also works while there are subscriptions. If it takes any
	// message, it also returns the subscriptions as they were stored at some time after it
	// chose the messages.
	//
	// The batch's Ack copies each message to those of the returned subscriptions that match
	// it. The copies are durable no later than the original is marked as published. A copy
	// is a new message with the original's fields, CreatedAt and Replays, and takes its
	// place on its key in the order of the Ack's arguments. It keeps the original's ID,
	// unless the queue has that ID in any status or [IsCopyID] is true of it. Then it gets
	// an ID from [NewCopyID].
	//
	// If the Ack is not one transaction, an interrupted Ack may leave copies that are made
	// again, but never a copy without those before it on its key. A message that was
	// erased, or whose claim has been freed, should not be copied. An Ack fails if it has
	// to copy to a subscription that has been removed.
	ClaimToCopy(ctx context.Context, req ClaimRequest) (Batch, []Subscription, error)
}

// Queue is the store of one subscription's copies. It has the optional abilities that its
// outbox has, except that nothing is enqueued to it and it has no subscriptions. Its IDs may be
// [CopySuffixBytes] longer than a message's. Its Check fails unless the subscription is stored.
type Queue interface {
	Store

	// Subscription returns the name of the subscription.
	Subscription() string
}

// A queue can hold two messages with one ID, since an outbox frees an ID once it is copied, and a
// replay is copied again. The later one is stored with a suffix, which the relay takes off.
const (
	copyMark = "~copy-"

	// CopySuffixBytes is the length that [NewCopyID] adds.
	CopySuffixBytes = len(copyMark) + 16
)

var copySuffix = regexp.MustCompile(copyMark + `[0-9a-f]{16}$`)

// NewCopyID returns the ID with "~copy-" and 16 random hex digits after it.
func NewCopyID(id string) string {
	return fmt.Sprintf("%s%s%016x", id, copyMark, rand.Uint64()) //nolint:gosec // It need only be distinct.
}

// IsCopyID reports whether the ID ends as one from [NewCopyID] does.
func IsCopyID(id string) bool {
	return len(id) >= CopySuffixBytes && id[len(id)-CopySuffixBytes] == copyMark[0] && copySuffix.MatchString(id)
}

// originalID returns the ID that the destination gets for a message in a queue.
func originalID(id string) string {
	if IsCopyID(id) {
		return id[:len(id)-CopySuffixBytes]
	}
	return id
}
