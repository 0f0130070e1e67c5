// Package natsjs delivers outbox messages to NATS JetStream.
//
// The subject is the message's topic, after an optional prefix. A publish
// succeeds only when a stream has acknowledged it, and carries a Nats-Msg-Id, so
// the stream drops a retry that falls inside its duplicate window.
//
// You own the connection and the streams. [Connect] makes a connection that suits a
// long-running service; one from nats.Connect recovers from an outage as quickly.
// The oldest server that is supported is nats-server 2.10.22.
//
// At the other end, a [Receiver] moves messages from a JetStream consumer into an inbox.
package natsjs
