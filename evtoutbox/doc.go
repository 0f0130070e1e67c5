// Package evtoutbox is a transactional outbox. A service writes a [Message] in the same
// database transaction as its own change. A [Relay] then delivers the message to a broker, at
// least once and in order per key, whatever crashes in between.
//
//	your transaction ── Enqueue ──▶ Store ── Claim ──▶ Relay ── Publish ──▶ Transport
//	                                  ▲── Ack, Fail, Release ──┘
//
// This package imports no driver. Take a store from a package under stores/, such as postgres,
// and a transport from one under transports/, such as natsjs. The examples use stores/memory,
// which needs no database.
//
// # Sending
//
// Make a store, call its Migrate, and call its Enqueue inside your transactions. See [Message]
// and [Enqueuer], and [Canceller] to take back a scheduled message.
//
// In the same process or any other, call [NewRelay] and [Relay.Run]. Any number of relays can
// share a store. The zero [Config] is ready to use. A [Route] sends some topics to another
// transport, and [Config.Subscriptions] sends each message to several.
//
// # Receiving
//
// An [Inbox] makes a message's effects happen once, although the message may arrive twice. A
// receiver from a transport's package stores messages in the inbox. A relay on the inbox then
// passes each to your [Handler], in a transaction that also marks it as done.
//
// # Starting and stopping
//
// [RunAll] runs a service's relays, receivers and HTTP server, and stops them together. You own
// the database pool and the broker's client: close them after RunAll or Run has returned.
//
// # When a message fails
//
// The relay retries a failed message with [Backoff], and abandons it after about two and a half
// hours. An abandoned message stays stored, and later messages with its key wait until someone
// retries or discards it. A transport or handler changes this by wrapping its error in
// [Permanent], [Unavailable] or [RetryAfter].
//
// [Admin] lists, retries, discards, pauses and erases messages. [Hooks] and [Relay.Outages] feed
// metrics, alarms and readiness probes.
//
// # Testing
//
// Package [github.com/evtoutbox/outbox/evtoutbox/outboxtest] checks what a service sends, with
// no broker and no database.
//
// # Writing an adapter
//
// A service needs nothing else from this package. The remaining names are for authors of stores,
// transports and receivers.
//
// The relay makes every decision: what runs next, when to retry and when to give up. A store keeps
// state and changes it atomically. A transport makes one attempt and classifies its error.
//
//   - A store implements [Store] and [Batch], and any of the optional interfaces that Store
//     lists. Package [github.com/evtoutbox/outbox/storekit] does most of the work.
//   - A transport implements [Transport], and sends [ClaimedMessage.WireHeaders].
//   - A receiver is built on package [github.com/evtoutbox/outbox/receiverkit].
//
// Package [github.com/evtoutbox/outbox/conformance] tests an adapter against these contracts.
package evtoutbox
