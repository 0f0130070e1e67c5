// Package kafka delivers outbox messages to Kafka, through franz-go.
//
// The Kafka topic is the message's topic, after an optional prefix, and the
// record's key is the message's key. A publish succeeds only when all in-sync
// replicas have the record.
//
// The client that you pass says how to reach the cluster. A transport or receiver
// makes a client of its own from it, with the settings that keep messages safe and
// notice a silent link, and replaces that when it is stuck. It ends when yours is
// closed.
//
// A broker refuses a whole batch for one bad record. The transport then sends
// each record again on its own, so that only the culprit is abandoned.
//
// At the other end, a [Receiver] moves messages from a consumer group into an inbox.
package kafka
