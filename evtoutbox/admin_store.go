package evtoutbox

import (
	"context"
	"slices"
	"strings"
	"time"
)

// AdminStore is a [Store] that can be inspected and repaired. Use it through an [Admin],
// which validates requests and splits bulk work into steps. Its calls may overlap with each
// other and with those of running relays.
type AdminStore interface {
	// List returns the matching messages in the order in which they were written, without
	// their payloads. Paging is by position, so that no message is skipped or repeated when
	// others are changed or deleted.
	List(ctx context.Context, req ListRequest) (Page, error)

	// Summarize counts the matching messages in groups, the largest group first
	// and equal ones by the bytes of their values. It returns no empty group.
	// Messages with no key, or no error, form the group "".
	Summarize(ctx context.Context, req SummarizeRequest) ([]Group, error)

	// Repair applies the action to records from List, [MaxPerRequest] at most, and returns
	// the IDs of the messages that it changed, in any order. It changes a message only if
	// the action applies to the record's Status and the message still has that status, so
	// it never changes one in flight.
	//
	// The records come in the order of List, and a claim must not see a later one changed
	// before an earlier one. A message that becomes ready is found by the next claim, or by
	// a relay's next poll at the latest.
	//
	// If a record has a CreatedAt, Repair should skip a message with a different CreatedAt,
	// which has reused the ID since the listing.
	Repair(ctx context.Context, action Action, records ...Record) ([]string, error)

	// SetPaused pauses or resumes a topic for every relay. Claims that begin after
	// it returns treat a paused topic as one of their SkipTopics. For patterns, see [PatternPauser].
	SetPaused(ctx context.Context, topic string, paused bool) error

	// PausedTopics returns the paused topics, sorted.
	PausedTopics(ctx context.Context) ([]string, error)
}

// Eraser is an [AdminStore] that can remove a message's contents, whatever its status.
type Eraser interface {
	// Erase removes the messages of records from List, [MaxPerRequest] at most, even those
	// in flight. It returns a record for each message that it removed, with at least the ID
	// and the Status at that moment. If a record has a CreatedAt, Erase skips a message
	// with a different one.
	//
	// The records come newest first, and a claim must not see an older one removed before a
	// newer one. A message that becomes ready is found as after Repair.
	//
	// An outbox or queue deletes the message. An inbox keeps only its ID, as a published
	// record on [SeenTopic] that has no key, headers, payload or error, and expires in the
	// year 9999. That holds too for a record that was already on that topic. A handler that
	// has not yet marked the message as processed then rolls back.
	//
	// Settling an erased message changes nothing, not even a new message with its ID, and
	// the rest of its batch can still be settled.
	Erase(ctx context.Context, records ...Record) ([]Record, error)
}

// Filter picks messages by all of its fields that are set. The zero value picks
// every message.
type Filter struct {
	// IDs and Statuses pick messages that have any one of them. There may be any
	// number of IDs.
	IDs      []string
	Statuses []Status

	// IDPrefix picks the messages whose IDs begin with it, byte for byte. A store should
	// use its index of IDs. A store that is neither an [Eraser] nor a [SubscriptionStore]
	// may ignore it.
	IDPrefix string

	// Topic and Key are compared exactly.
	Topic string
	Key   string

	// TopicPattern picks the topics that it matches, as in [Route.Topic]: a * is any text.
	// A store may ignore it; see [Group.Narrowed].
	TopicPattern string

	// Since and Before bound CreatedAt: Since <= CreatedAt < Before, exactly.
	Since, Before time.Time

	// ErrorContains is plain text to find in the last error. Case matters.
	ErrorContains string

	// ErrorEquals picks the messages whose whole last error is this text, such as a
	// [Group.Value]. A store may ignore it; see [Group.Narrowed].
	ErrorEquals string

	// ErrorDigest picks the messages whose last error has this [ErrorDigest]. The empty
	// error has a digest too. A store never sees this field: [Admin] turns it into
	// ErrorEquals.
	ErrorDigest string

	// InLine picks the messages that later ones on their keys have to wait for:
	// ordered, and neither published nor abandoned with the key freed.
	InLine bool
}

// Matches reports whether the filter picks the record.
func (f Filter) Matches(r Record) bool {
	return (len(f.IDs) == 0 || slices.Contains(f.IDs, r.ID)) &&
		strings.HasPrefix(r.ID, f.IDPrefix) &&
		(len(f.Statuses) == 0 || slices.Contains(f.Statuses, r.Status)) &&
		(f.Topic == "" || f.Topic == r.Topic) &&
		(f.TopicPattern == "" || matchTopic(f.TopicPattern, r.Topic)) &&
		(f.Key == "" || f.Key == r.Key) &&
		(f.Since.IsZero() || !r.CreatedAt.Before(f.Since)) &&
		(f.Before.IsZero() || r.CreatedAt.Before(f.Before)) &&
		strings.Contains(r.LastError, f.ErrorContains) &&
		(f.ErrorEquals == "" || f.ErrorEquals == r.LastError) &&
		(f.ErrorDigest == "" || f.ErrorDigest == ErrorDigest(r.LastError)) &&
		(!f.InLine || r.inLine())
}

func (r Record) inLine() bool {
	return r.Ordered() && r.Status != StatusPublished && (r.Status != StatusAbandoned || r.HoldsKey)
}

// ListRequest asks for one page of messages.
type ListRequest struct {
	Filter Filter

	// After is the Next of the previous page, or empty for the first page. Malformed text
	// gets [ErrInvalidRequest].
	After string

	// Limit is the most records on the page. [Admin] makes it 100 by default and
	// 1,000 at most, and a store may count on that.
	Limit int
}

// Page is a part of a list.
type Page struct {
	Records []Record

	// Next is the After for the following page, or empty if no more messages matched. If
	// messages change while a page is read, the page may be short or empty and still have a
	// Next.
	Next string
}

// SummarizeRequest asks for counts.
type SummarizeRequest struct {
	Filter Filter

	// By is what the messages of a group have in common. If it is empty, all are
	// in one group.
	By Grouping

	// Limit is the most groups to return, as for [ListRequest.Limit].
	Limit int

	// Estimate lets a store that holds more than 100,000 messages answer from a
	// sample, so that it is quick enough to ask again and again. Abandoned messages
	// are still counted exactly, and OldestUndelivered stays close to the truth.
	Estimate bool
}

// Grouping is a field that messages can be grouped by. A later release may add more,
// so a store answers one that it does not know with [ErrInvalidRequest].
type Grouping string

// The fields that messages can be grouped by.
const (
	GroupByTopic Grouping = "topic"
	GroupByKey   Grouping = "key"
	GroupByError Grouping = "error"
)

// Group is the counts of the messages that have one topic, key or last error.
type Group struct {
	Value string
	Counts

	// Narrowed is set by a store to confirm that the filter had a TopicPattern or an
	// ErrorEquals, and that it applied them. Without it, [Admin] counts again by listing,
	// which is slower.
	Narrowed bool
}

// Action is a kind of repair. No action changes the order of the messages on a key. A later
// release may add more, so a store changes nothing for one that it does not know.
type Action string

const (
	// ActionRetry makes a retrying message due now. It makes an abandoned one
	// pending, with no counters, reason or last error. Replays is kept.
	ActionRetry Action = "retry"

	// ActionDiscard deletes a message that has not been published, which lets its
	// key move on.
	ActionDiscard Action = "discard"

	// ActionCancel deletes a scheduled message.
	ActionCancel Action = "cancel"

	// ActionReplay makes a published message pending, with no counters, last error
	// or expiry, and adds one to its Replays.
	ActionReplay Action = "replay"
)

// AppliesTo returns the statuses that the action can change. An unknown action
// has none.
func (a Action) AppliesTo() []Status {
	switch a {
	case ActionRetry:
		return []Status{StatusAbandoned, StatusRetrying}
	case ActionDiscard:
		return []Status{StatusAbandoned, StatusRetrying, StatusScheduled, StatusPending}
	case ActionCancel:
		return []Status{StatusScheduled}
	case ActionReplay:
		return []Status{StatusPublished}
	}
	return nil
}
