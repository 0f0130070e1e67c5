// Package natsjs sends outbox messages to NATS JetStream with a [Transport], and moves them
// from a JetStream consumer into an inbox with a [Receiver]. It needs nats-server 2.10.22 or later.
//
// You create the streams, and you own the connection. [Connect] makes one that starts while
// NATS is down and never stops reconnecting. A connection from nats.Connect works too: while
// it is silent for over two seconds, or has used up its reconnects, the transport and the
// receiver open a spare with the same options.
//
// # Duplicates
//
// A publish succeeds when a stream has acknowledged it. Nats-Msg-Id is the message's ID, so the
// stream drops a retry inside its duplicate window. A replay adds "~replay-N", and is kept.
//
// A cluster never answers a publish that went to a leader which has died. So when the oldest
// publish has had no answer for two to three seconds, the waiting ones are sent again under the
// same IDs. A publish that failed as the connection went down may still arrive, as a duplicate.
//
// # Errors
//
// These are permanent, so the relay abandons the message:
//   - It is over max_payload or the stream's max_msg_size, headers included.
//   - Its subject has a wildcard, an empty token or white space.
//   - Its topic begins with "$", and there is no prefix.
//   - It has a header that begins with "Nats-", or a Status header and an empty payload.
//
// These are outages, so the message waits and uses no retries:
//   - There is no connection, no ack in time, no stream for the subject, or no permission.
//   - The stream is full, sealed, overloaded or made for counters.
//   - The stream knows the ID, but has not stored the message.
//   - The stream has interest retention, and no consumer for the subject.
//   - Something other than a stream replied.
//
// Any other refusal with a 4xx code is retried until the message's retries run out.
//
// # Interest retention
//
// A stream with interest retention acknowledges and discards a message that no consumer takes.
// So after an ack from such a stream, the transport looks up its consumers. Acks that arrive
// together share one lookup. A changed retention or filter is noticed within two seconds.
//
// The stream remembers the ID of a discarded message, so the next try adds "~after-N" to
// Nats-Msg-Id. A discarded message looks like a consumed one, so the retry of a consumed message
// is delivered again. That also happens under limits retention if the stream no longer has the
// first copy, because the stream may have had interest retention before.
//
// # Permissions
//
// The transport's user must be allowed to subscribe to _INBOX.>, and should be allowed to
// publish to these subjects:
//   - $JS.API.STREAM.INFO.*, or else every ack counts as delivery.
//   - $JS.API.CONSUMER.LIST.*, or else any consumer counts, whatever its filter.
//   - $JS.API.STREAM.MSG.GET.*, or else a stream with interest retention drops no retries, and
//     if you change it to limits retention, messages that it has just discarded count as delivered.
//   - $JS.API.STREAM.LIST, or else [Transport.Warnings] names no streams.
//
// The receiver's user needs the consumer's INFO API, as well as pulls and acks.
package natsjs
