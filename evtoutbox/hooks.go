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
	// OnPublished is called for each message that was published. With subscriptions
	// that is each copy, and not the original.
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

	// OnOutage is called when an outage is found, and again when it ends or Run
	// returns. The calls come one at a time, in order. [Relay.Outages] lists those
	// that are open.
	OnOutage func(ctx context.Context, outage Outage)
}

// OutageScope says how much an [Outage] stops.
type OutageScope string

// The scopes of an outage. A relay blames the narrowest that explains what it sees.
const (
	OutageOfTopic OutageScope = "topic" // Publishes on one topic fail.
	OutageOfRoute OutageScope = "route" // Publishes on several topics of a route fail, and none succeeds.
	OutageOfStore OutageScope = "store" // Claims fail, or outcomes cannot be stored.
)

// Outage is a time during which messages are due and none of them can go. It ends
// with a success, or a few seconds after there is nothing left to try.
type Outage struct {
	Scope OutageScope `json:"scope"`

	// Subscription names the one that is out. It is empty without subscriptions, and
	// if the copying is.
	Subscription string `json:"subscription,omitzero"`

	// Route is the pattern of the route, and "*" for the transport given to
	// [NewRelay]. Topic is that too if the whole route is out. For the store, both
	// are empty.
	Route string `json:"route,omitzero"`
	Topic string `json:"topic,omitzero"`

	// Err is the latest failure, and Error its text after [CleanErrorText].
	Err   error  `json:"-"`
	Error string `json:"error"`

	// Began is when the first attempt failed. Ended is zero while the outage lasts.
	Began time.Time `json:"began"`
	Ended time.Time `json:"ended,omitzero"`
}
