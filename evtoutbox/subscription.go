package evtoutbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
)

// Subscription is a destination's standing order for a copy of every message that
// matches. An outbox stores its subscriptions, so that all relays copy alike.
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

// SubscriptionStore is an outbox that can have subscriptions. Each has a [Queue], which is
// delivered from as any store is. The outbox's own messages are then only copied.
//
// While there is a subscription, the outbox's own Claim takes nothing, and if anything is
// ready its error wraps [ErrSetup]. The database must see to that, so that it holds for a
// relay that was already running, of any release. Without one, Claim costs no more for this.
type SubscriptionStore interface {
	// Subscriptions returns the stored ones, by name. It needs no more than the privileges
	// to list messages. A table that is not set up, or whose format is too old, has none.
	Subscriptions(ctx context.Context) ([]Subscription, error)

	// Subscribe makes a subscription's queue and then stores it, or changes the topic of one
	// that is stored. Like a migration it can be repeated, also by several processes at once.
	// Whoever may use the outbox may use the queue in the same way.
	Subscribe(ctx context.Context, sub Subscription) error

	// Unsubscribe removes a subscription and its queue. Unless discard is set, it does so only
	// if every copy there is published, and otherwise the error wraps [ErrBacklog]. No copy may
	// arrive unnoticed meanwhile. For a name that is not stored, the error wraps [ErrNotFound].
	Unsubscribe(ctx context.Context, name string, discard bool) error

	// QueueOf returns a subscription's queue, on the outbox's client and with its retention. It does
	// not touch the database, and refuses only a name that [Subscription.Validate] would.
	QueueOf(name string) (Queue, error)

	// ClaimToCopy is Claim, whether or not there are subscriptions. If it takes anything, it also
	// returns the subscriptions as they were stored at some time after it chose the messages.
	//
	// The batch's Ack gives each message to every one of those that it matches, durably, before or as
	// it publishes it. A copy is a new message with the original's fields, CreatedAt and Replays, and
	// takes its place on its key in the order of the Ack's arguments. Its ID is the original's, unless
	// the queue has that ID in any status or [IsCopyID] is true of it: then it is [NewCopyID]'s.
	//
	// If the Ack is not one transaction, an interrupted one may leave copies that are made again, but
	// never a copy without those before it on its key. A message that was erased, or whose claim has
	// been freed, should not be copied. If a subscription has been removed, an Ack that needs it fails.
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

// originalID is the ID on the wire of a message in a queue.
func originalID(id string) string {
	if IsCopyID(id) {
		return id[:len(id)-CopySuffixBytes]
	}
	return id
}
