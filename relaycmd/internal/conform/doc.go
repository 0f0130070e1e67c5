// Package conform is `evtoutbox conform`, which tests a relay in any language from
// outside. It plays the producer and the webhook, and starts the relay itself.
//
// Each rule has a trial: a short scenario on an outbox of its own (the files
// trials_*.go). A busy machine must not fail a correct relay, so a trial fails in only three ways:
// on something that no delay can cause, such as a message that came too early; after a wait that
// stretches with the load; or when the failure recurs with times three times as long.
//
// With --producer it plays the relay, and has the command run transactions (the
// files producer*.go). Those trials take turns on one outbox.
package conform
