package evtoutbox

import (
	"context"
	"math"
	"slices"
	"time"
)

// MaxPerRequest is the most [ClaimRequest.IDs], or records for [AdminStore.Repair], that a
// store is given in one call. It is also the largest Limit of a purge, list or summary. A
// store must accept that many.
//
// Enqueue, Receive, Lookup and [Filter.IDs] take any number, so a store must split those
// itself. A [Batch] is asked to settle no more than the store put in it.
const MaxPerRequest = 1000

// Store keeps messages and changes their state atomically. It makes one attempt at each
// call. The relay retries failed calls, and decides when to retry or abandon a message.
//
// A store is safe for concurrent use, by any number of processes. It reads all times from
// the database's clock. A call whose context has already ended changes nothing and returns
// an error that wraps the context's. A store does not change the slices that it is given,
// and the caller owns those that it returns.
//
// Overlapping calls leave each message as if they had run one after another. Any call,
// except those of a [Batch], may skip a message that another call is changing. A call that
// loses a deadlock or a serialization conflict may return the database's error, which must
// not wrap [ErrClaimLost]. A Claim that fails in this way owns nothing. Any other such call
// has changed each message wholly or not at all, counts those that it did change, and does
// the rest when it is repeated.
//
// Further abilities are optional interfaces: [Listener], [Checker], [Warner], [Counter],
// [AdminStore], [Eraser], [PatternPauser], [SubscriptionStore], [Idler], [RelayRegistry],
// [Inbox] and [Limiter].
type Store interface {
	// Claim takes ownership of messages that are ready, and adds one to the Started count
	// of each. It commits that before it returns. When no message is ready, it returns an
	// empty batch.
	//
	// A message is ready when it is committed, unowned, neither published nor abandoned,
	// past its DeliverAfter and the delay of its last failure, and allowed by the request.
	// If it is [Message.Ordered], then every earlier ordered message on its key must also
	// be in the same batch, or be published, or be abandoned with [Failure.FreesKey].
	// "Earlier" means earlier in one transaction, or committed before it was written.
	//
	// Higher priorities go first, then the messages that were written first. Messages that
	// are not ready must not hide one that is, however many they are. A claim may return
	// fewer than Limit. It may even return none while a message is ready, in two cases: for
	// one second after another claim that is still open, and after a race with another
	// call, until RecoverStuck has run. In a large backlog, a message that another process
	// made ready may take several runs of RecoverStuck to be found.
	//
	// While other claims are open or follow each other closely, a claim may also skip a message
	// that committed late and take newer ones on other keys, but for five seconds at most.
	Claim(ctx context.Context, req ClaimRequest) (Batch, error)

	// RecoverStuck frees the claims whose leases have run out, and returns the number of
	// messages freed. It changes no counter. Relays call it every few seconds, so it must
	// be cheap whatever the backlog. A store may do its own maintenance here.
	RecoverStuck(ctx context.Context) (int, error)

	// Lookup returns one record for each distinct ID that is stored, in the
	// order of the IDs. It takes any number.
	Lookup(ctx context.Context, ids ...string) ([]Record, error)

	// Purge deletes up to limit published messages whose retention has run out,
	// and returns their number. It deletes nothing else, and nothing at all if
	// limit is zero or less.
	Purge(ctx context.Context, limit int) (int, error)
}

// ClaimRequest says what a claim may take.
type ClaimRequest struct {
	// Limit is the most messages to take. Zero or less takes none.
	Limit int

	// MaxBytes is the most that their [Message.Size] may add up to, except that
	// the first message always fits. A store may overestimate a size. Zero
	// means no limit.
	MaxBytes int

	// Lease is how long the claim lasts unless it is extended. The default is
	// 30 seconds.
	Lease time.Duration

	// IDs, unless empty, allows only these messages. There are [MaxPerRequest] at most.
	IDs []string

	// SkipTopics rules out the messages on these topics. They keep their places
	// on their keys. A relay names 2,048 at most for each of its routes.
	SkipTopics []string

	// Suspect asks for one suspect and nothing else, even if Limit is higher. Without it,
	// suspects are ruled out, and keep their places on their keys.
	Suspect bool

	// SuspectGap defines a suspect: a message whose [Attempts.Gap] before this claim, minus
	// [ClaimedMessage.Cleared], is at least SuspectGap. The default is 2.
	SuspectGap int

	// The remaining fields are hints. A store that ignores them is still correct, but
	// a destination that fails then causes more writes, and delays the other destinations.

	// SkipPatterns rules out topics as SkipTopics does. It names the routes that
	// are down or full, however many topics they have.
	SkipPatterns []TopicPattern

	// Only, unless nil, rules out every topic that it does not match. The relay uses it for
	// topics that its other claims skip: to get one message to probe with, or as many as a
	// slow route can take. If the store moves skipped topics out of the way, such a claim
	// should move none, and should restore no more messages than it takes.
	Only *TopicPattern

	// Newest asks for a recently written message instead of the oldest, so that probes do
	// not always use the keys that failed first. Among recent messages that are ready, take
	// those with the fewest attempts, and of those the newest. If no recent message is
	// ready, take any that is. Newest comes with Only and a Limit of one.
	Newest bool

	// Peek comes with Suspect, and asks only whether there is a suspect. The store should
	// return it without owning it or counting a start, and need fill in only its ID. The
	// relay only closes the batch.
	Peek bool
}

// AllowsTopic reports whether SkipTopics, SkipPatterns and Only all let a claim
// take messages on the topic.
func (r ClaimRequest) AllowsTopic(topic string) bool {
	return (r.Only == nil || r.Only.Matches(topic)) && !slices.Contains(r.SkipTopics, topic) &&
		!slices.ContainsFunc(r.SkipPatterns, func(p TopicPattern) bool { return p.Matches(topic) })
}

// WithDefaults is the first step of a store's Claim. It fills in Lease,
// SuspectGap and MaxBytes, and lowers Limit to one for a suspect.
func (r ClaimRequest) WithDefaults() ClaimRequest {
	if r.Lease <= 0 {
		r.Lease = defaultLease
	}
	if r.SuspectGap <= 0 {
		r.SuspectGap = defaultSuspectGap
	}
	if r.MaxBytes <= 0 {
		r.MaxBytes = math.MaxInt
	}
	if r.Suspect {
		r.Limit = min(r.Limit, 1)
	}
	return r
}

// Batch is the ownership of some messages under one lease. It is used by one goroutine at a
// time.
//
// Ack, Fail and Release settle messages: each ends the ownership of the messages that it is
// given, in any order and in any number of calls. With no messages they do nothing and
// return nil, even if the context has ended. The relay repeats a call that fails. Settling
// a message a second time changes nothing and may return [ErrClaimLost], so a repeat after
// a lost reply is safe.
//
// A claim whose lease has run out stays valid until RecoverStuck frees it. Once
// RecoverStuck or Close has freed it, no call on the batch changes the store, even if the
// same messages have been claimed again. Ack, Fail and Extend then return [ErrClaimLost],
// while Release and Close return nil. An Ack or Fail that overlaps the freeing may store
// some of its outcomes and still return [ErrClaimLost]. If Extend returns nil, an
// overlapping RecoverStuck frees none of the claim.
type Batch interface {
	// Messages returns all that was claimed, settled or not, with the ordered messages of
	// each key in their order. The relay calls it once and then owns the slice. It sets
	// Payload and Headers there to nil, so that one slow message does not keep a whole
	// batch in memory.
	Messages() []ClaimedMessage

	// Ack marks messages as published and adds one to their Finished counts.
	// Without retention, that deletes them.
	Ack(ctx context.Context, msgs ...ClaimedMessage) error

	// Fail stores failures and adds one to their messages' Finished counts.
	Fail(ctx context.Context, failures ...Failure) error

	// Release gives back messages that were not tried, and takes one from their
	// Started counts. They are as they were before the claim.
	Release(ctx context.Context, msgs ...ClaimedMessage) error

	// Extend starts the lease again from now. When nothing is left to settle,
	// it may return [ErrClaimLost].
	Extend(ctx context.Context) error

	// Close releases every message that is not settled, and frees the claim.
	// It can be called more than once.
	Close(ctx context.Context) error
}

// Failure is the outcome of an attempt that did not publish its message.
type Failure struct {
	// Message is the one that failed, as it was claimed.
	Message ClaimedMessage

	// Error is stored as the message's last error, after [CleanErrorText].
	Error string

	// Delay is how long from now the message is next due, unless it is
	// abandoned.
	Delay time.Duration

	// Counted adds one to the message's Failed count.
	Counted bool

	// ClearsSuspicion is a hint that the attempt finished, so this message did not crash
	// any earlier relay. The store should keep the remaining gap as
	// [ClaimedMessage.Cleared]. The counters change as for any failure.
	ClearsSuspicion bool

	// Abandon, unless empty, gives the message up for that reason. It stays
	// stored and is not claimed again.
	Abandon Reason

	// FreesKey lets later messages on the key go ahead of an abandoned message.
	// Otherwise they wait for it. It means nothing without Abandon.
	FreesKey bool
}

// Reason says why a message was abandoned. A later release may add more, so a store
// keeps whatever it is given.
type Reason string

// The reasons for which a relay abandons a message.
const (
	ReasonExhausted Reason = "exhausted" // It used up its retry budget.
	ReasonPermanent Reason = "permanent" // The transport said that it can never be delivered.
	ReasonPoison    Reason = "poison"    // Too many relays crashed with it in flight.
	ReasonInvalid   Reason = "invalid"   // The stored row is not a valid message.
)
