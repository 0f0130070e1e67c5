package evtoutbox

import "time"

// Status is the state of a stored message. A later release may add more.
type Status string

// A message has the first of these statuses that applies to it.
const (
	StatusPublished  Status = "published"  // The broker has it, and it is being retained.
	StatusAbandoned  Status = "abandoned"  // It was given up, and waits for an operator.
	StatusProcessing Status = "processing" // It is claimed, and the claim has not been freed.
	StatusRetrying   Status = "retrying"   // An attempt has failed, and there will be another.
	StatusScheduled  Status = "scheduled"  // Its DeliverAfter has not come yet.
	StatusPending    Status = "pending"    // It waits for a relay, or for its turn on its key.
)

// Record is a stored message with all that is known about it.
type Record struct {
	Message

	Status    Status
	CreatedAt time.Time
	Attempts  Attempts
	Replays   int

	// Cleared is as in [ClaimedMessage].
	Cleared int

	// RetryAt is when a retrying message is next due. Otherwise it is zero.
	RetryAt time.Time

	// LastError is the text of the latest failure, if there has been one.
	LastError string

	// Reason says why an abandoned message was given up, and HoldsKey whether
	// later messages on its key have to wait for it. HoldsKey is never true of
	// a message that is not [Message.Ordered].
	Reason   Reason
	HoldsKey bool

	// PublishedAt and ExpiresAt say when a published message was acknowledged,
	// and from when it may be purged.
	PublishedAt time.Time
	ExpiresAt   time.Time
}

// Counts sums up what a store holds.
type Counts struct {
	// ByStatus has the number of messages in each status. A status with none
	// may be missing.
	ByStatus map[Status]int

	// OldestUndelivered is the longest wait among the pending, processing and retrying
	// messages, including those behind an abandoned one. A wait begins at CreatedAt, or at
	// DeliverAfter if that is later.
	OldestUndelivered time.Duration

	// Estimated says that the numbers come from a sample, as
	// [SummarizeRequest.Estimate] allows.
	Estimated bool
}
