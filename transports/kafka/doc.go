// Package kafka sends outbox messages to Kafka with a [Transport], and moves them from a
// consumer group into an inbox with a [Receiver]. It uses franz-go.
//
// The Kafka topic is the message's topic, after an optional prefix. The record's key is the
// message's key, and is null if there is none. An empty payload is an empty value, not a
// tombstone. The timestamp is the time of the publish. [HeaderTombstone], [HeaderPartition] and
// [HeaderTimestamp] change those. A publish succeeds when all in-sync replicas have the record.
//
// # Your client's options
//
// The client that you pass, from [Connect] or kgo.NewClient, says how to reach the cluster. A
// transport or receiver copies it, with the settings that keep messages safe. The copy is
// replaced when a topic is deleted and created again, or a producer ID is refused. It is closed
// when you close your client. The transport:
//   - copies the brokers, dialer, TLS, SASL, client ID, rack, versions, logger, hooks,
//     compression, size limits, AllowAutoTopicCreation, DisableIdempotentWrite and
//     ProducerOnDataLossDetected;
//   - uses your partitioner for messages that name no partition, and refuses one that ignores keys;
//   - keeps MetadataMaxAge between 1 and 10 seconds;
//   - ignores acks, transactions, linger, flushing, buffers, retries and
//     StopProducerOnDataLossDetected.
//
// The receiver also copies the group and fetch options.
//
// # Errors
//
// These are permanent, so the relay abandons the message:
//   - It is too large for the client or the topic.
//   - Its topic is not a legal name, or begins with "__".
//   - It has an invalid Evtoutbox-Kafka- header.
//
// These are retried until the message's retries run out:
//   - The record is invalid, such as one with no key on a compacted topic.
//   - It names a partition that does not exist, or a timestamp that the topic refuses.
//   - The broker answers CORRUPT_MESSAGE or UNKNOWN_SERVER_ERROR.
//
// Everything else is an outage, so the message waits and uses no retries. That includes a missing
// topic or permission, too few replicas, a refused login, and a buffer that is full of 50,000
// unanswered records.
//
// A broker refuses a whole batch for one bad record. The transport then sends each record alone,
// while the topic's other messages wait, so that only the bad one fails. If a topic's
// max.message.bytes is under 1 MB, set kgo.ProducerBatchMaxBytes to match, or every full batch
// is sent that way.
//
// # Failed brokers
//
// The partitions of a killed or frozen broker wait until the cluster moves them, after
// broker.session.timeout.ms, which is 9 seconds by default. A connection is replaced when a
// reply is 1.5 seconds overdue. That limit grows to 10 seconds for a broker that is only slow.
//
// # Permissions
//
// The transport needs WRITE on each topic, and before Kafka 2.8 IDEMPOTENT_WRITE on the cluster.
// [Transport.Warnings] needs DESCRIBE_CONFIGS. The receiver needs READ on its topics and its
// group. Both wait for a missing permission, and go on when it is granted.
package kafka
