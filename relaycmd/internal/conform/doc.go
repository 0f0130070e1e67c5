// Package conform is `evtoutbox conform`, which tests a relay in any language from
// outside. It plays the producer and the webhook, and starts the relay itself.
//
// Each rule has a trial: a short scenario on an outbox of its own (the files
// trials_*.go). So that a busy machine fails nobody, a trial fails only on
// something that no delay can cause, such as a message that came too early; or
// after a wait that stretches with the load; or twice, the second time slower.
//
// With --producer it plays the relay, and has the command run transactions (the
// files producer*.go). Those trials take turns on one outbox.
package conform
