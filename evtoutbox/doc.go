// Package evtoutbox is a transactional outbox. A service writes a [Message] in
// the same database transaction as its own change, and a [Relay] then delivers
// it to a broker, at least once and in order per key, whatever crashes in
// between.
//
//	your transaction ── Enqueue ──▶ Store ── Claim ──▶ Relay ── Publish ──▶ Transport
//	                                  ▲── Ack, Fail, Release ──┘
//
// The relay makes every decision: what runs next, when to retry, when to give
// up. A [Store] keeps state and changes it atomically. A [Transport] makes one
// attempt and classifies its error. This package imports no driver; stores and
// transports have packages of their own.
//
// # For a service
//
// Make a store, migrate it, and call its Enqueue in your transactions (see
// [Enqueuer]). In the same process or any other, call [NewRelay] and
// [Relay.Run]. Any number of relays can share a store.
//
// # For an adapter
//
// A store implements [Store] and [Batch], with the help of
// [EnqueueConfig.Prepare], [Deduplicate], [ClaimRequest.WithDefaults] and
// [CleanErrorText]. A transport implements one method, with the help of
// [ClaimedMessage.WireHeaders], [Permanent] and [Unavailable]. Package
// conformance tells whether either is right.
package evtoutbox
