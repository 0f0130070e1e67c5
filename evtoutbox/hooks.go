package evtoutbox

import (
	"context"
	"time"
)

// Hooks let telemetry and alarms follow a relay. Any of them may be nil.
//
// They are called concurrently, and the relay waits for each, so they must be
// quick. A panic in one is logged. An outcome is reported after it is stored, so
// a crash in between loses the report, and a lost reply may repeat it: the store
// is the record. To act around each publish, wrap the [Transport].
type Hooks struct {
	// OnPublished is called for each message that was published.
	OnPublished func(ctx context.Context, msg ClaimedMessage)

	// OnFailed is called for each failure that will be retried.
	OnFailed func(ctx context.Context, failure Failure)

	// OnAbandoned is called for each message that was given up. It is the alarm:
	// send it on by some other way than the transport that failed.
	OnAbandoned func(ctx context.Context, failure Failure)

	// OnSuspect is called before a suspect is tried or abandoned.
	OnSuspect func(ctx context.Context, msg ClaimedMessage)

	// OnClaimLost is called for each message whose outcome could not be stored
	// because its lease had run out. It may be delivered again.
	OnClaimLost func(ctx context.Context, msg ClaimedMessage)

	// OnDuplicate is called when a destination drops a message's first attempt as a
	// copy, which means that an earlier message had its ID. See [ReportDuplicate].
	OnDuplicate func(ctx context.Context, msg ClaimedMessage)

	// OnOutage is called when a topic's destination is found to be unavailable,
	// and again when it is back.
	OnOutage func(ctx context.Context, outage Outage)
}

// Outage is a time during which a topic's destination is [Unavailable].
type Outage struct {
	Topic string

	// Error is the text of the latest failure.
	Error string

	// Began is when the first publish failed. Ended is zero while the outage lasts.
	Began, Ended time.Time
}
