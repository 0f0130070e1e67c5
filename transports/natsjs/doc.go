// Package natsjs delivers outbox messages to NATS JetStream.
//
// The subject is the message's topic, after an optional prefix. A publish
// succeeds only when a stream has acknowledged it, and carries a Nats-Msg-Id, so
// the stream drops a retry that falls inside its duplicate window.
//
// You own the connection and the streams. Connect with nats.MaxReconnects(-1):
// by default the client gives up for good after two minutes without a server.
// With nats.RetryOnFailedConnect(true) a relay can start while NATS is down.
//
// At the other end, a [Receiver] moves messages from a JetStream consumer into an inbox.
package natsjs
