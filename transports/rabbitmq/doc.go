// Package rabbitmq delivers outbox messages to RabbitMQ, through amqp091-go.
//
// The routing key is the message's topic. Each message is persistent and
// mandatory, and a publish succeeds only when the broker has confirmed it and at
// least one queue has taken it. You declare the exchange, queues and bindings.
// Use quorum queues: a classic queue confirms before the message is on disk.
//
// A connection does not reopen, so the transport takes a function that dials, such
// as [Connect] returns, and calls it again after each failure. Close the transport
// when the relay has stopped.
//
// At the other end, a [Receiver] moves messages from a queue into an inbox.
package rabbitmq
