// Package kafka delivers outbox messages to Kafka, through franz-go.
//
// The Kafka topic is the message's topic, after an optional prefix, and the
// record's key is the message's key. A publish succeeds only when all in-sync
// replicas have the record. A client with franz-go's defaults is right: it is
// idempotent, and picks the partition that Java's producer would.
//
// A broker refuses a whole batch for one bad record. The transport then sends
// each record again on its own, so that only the culprit is abandoned. For that
// to hold, nothing else may produce to the same topics through the same client.
//
// At the other end, a [Receiver] moves messages from a consumer group into an inbox.
package kafka
