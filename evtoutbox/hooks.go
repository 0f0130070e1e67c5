package evtoutbox

import (
	"context"
	"time"
)

// Hooks let telemetry and alarms follow a relay. Any of them may be nil.
//
// They are called concurrently, and the relay waits for each, so they must be quick. They
// must not change a message's payload or headers. A panic in a hook is logged. An outcome
// is reported after it is stored, so a crash can lose a report and a lost reply can repeat
// one. To act before and after each publish, wrap the [Transport].
type Hooks struct {
	// OnPublished is called for each message that was published. With subscriptions
	// that is each copy, and not the original.
	OnPublished func(ctx context.Context, msg ClaimedMessage)

	// OnFailed is called for each failure that will be retried.
	OnFailed func(ctx context.Context, failure Failure)

	// OnAbandoned is called for each message that was given up. Raise an alarm here, by
	// some other way than the transport that failed.
	OnAbandoned func(ctx context.Context, failure Failure)

	// OnSuspect is called before a suspect is tried or abandoned.
	OnSuspect func(ctx context.Context, msg ClaimedMessage)

	// OnClaimLost is called for each message whose outcome could not be stored
	// because its lease had run out. It may be delivered again.
	OnClaimLost func(ctx context.Context, msg ClaimedMessage)

	// OnDuplicate is called when a destination drops a message's first attempt as a
	// duplicate, which means that an earlier message had its ID. See [ReportDuplicate].
	OnDuplicate func(ctx context.Context, msg ClaimedMessage)

	// OnOutage is called when an outage is found, and again when it ends or Run
	// returns. The calls come one at a time, in order. [Relay.Outages] lists those
	// that are open.
	OnOutage func(ctx context.Context, outage Outage)
}

// OutageScope says how much an [Outage] stops.
type OutageScope string

// The scopes of an outage. A relay reports the narrowest that explains the failures.
const (
	OutageOfTopic OutageScope = "topic" // Publishes on one topic fail.
	OutageOfRoute OutageScope = "route" // Publishes on several topics of a route fail, and none succeeds.
	OutageOfStore OutageScope = "store" // Claims fail, or outcomes cannot be stored.
)

// Outage is a time during which messages are due and none of them can be delivered. A relay
// reports one when any of these has lasted a second:
//
//   - Topic: three of its keys fail with no success in between, or two are [Unavailable].
//     One key is enough while nothing else on the route succeeds, if it is unavailable or
//     the route has never worked.
//   - Route: three of its topics fail with no success in between.
//   - Store: claims fail, outcomes cannot be stored, or a claim has had no answer for four
//     seconds.
//
// An attempt also counts as failing after seven seconds without an answer, if nothing else
// succeeded meanwhile. A message that keeps failing while others succeed is not an outage.
// An outage ends with a success, or about five seconds after there is nothing left to try.
type Outage struct {
	Scope OutageScope `json:"scope"`

	// Subscription is the name of the affected subscription. It is empty without
	// subscriptions, and for an outage of the copying.
	Subscription string `json:"subscription,omitzero"`

	// Route is the pattern of the route, or "*" for the transport given to [NewRelay]. For
	// an outage of a whole route, Topic is the same pattern. For an outage of the store,
	// both are empty.
	Route string `json:"route,omitzero"`
	Topic string `json:"topic,omitzero"`

	// Err is the latest failure, and Error its text after [CleanErrorText].
	Err   error  `json:"-"`
	Error string `json:"error"`

	// Began is when the first attempt failed. Ended is zero while the outage lasts.
	Began time.Time `json:"began"`
	Ended time.Time `json:"ended,omitzero"`
}
