// Package redis sends outbox messages to Redis Streams with a [Transport], and moves them from
// streams into an inbox with a [Receiver]. It uses go-redis, and works with Redis 7.2 or later
// and with Valkey, alone or behind Sentinel. It refuses Redis Cluster.
//
// The stream is the message's topic, after an optional prefix. An entry's first field is
// "payload", and each header is one more. A header named "payload" is sent as
// "Outbox-Header-payload". Redis does not drop the relay's retries.
//
// A message over proto-max-bulk-len or client-query-buffer-limit, headers included, is abandoned.
// Every other failure is an outage, so the message waits and uses no retries. That includes a
// server at maxmemory, and a key that is not a stream. A connection that is silent for two seconds
// is replaced, once the primary answers a new one. On a slow network that limit grows to a minute.
//
// # Server settings
//
// A publish succeeds when WAITAOF says that the entry is in the primary's synced append-only
// file, and WAIT says that the replicas have it.
//   - With appendonly no, appendfsync no, or no WAITAOF, the server is refused unless
//     [Config.AllowUnsynced] is set. Replicas are no substitute, because they copy a primary that
//     restarts empty. Redis before 7.2 has no WAITAOF, but with appendfsync always it still syncs
//     before it replies.
//   - With an allkeys- policy and a maxmemory, it is refused unless [Config.AllowEviction] is set.
//     A volatile- policy is accepted, so never give a stream an expiry.
//   - CONFIG may be forbidden, as on most hosted servers. With appendfsync no, publishes then fail
//     after 15 seconds, and each try leaves a copy.
//   - If INFO is forbidden, the server is refused unless both AllowEviction and Replicas are set.
//
// A refused server stops the relay at start. If its settings change later, messages wait in the
// outbox, and their error says what to do.
//
// # Replicas
//
// With Sentinel, the transport waits for every replica that the Sentinels know, connected or
// not. It leaves out one that has not answered for three seconds, as seen by a Sentinel that
// reaches most of the others, but never the last one. With a single address, it waits for every
// connected replica, and for a minute for any that it saw leave. [Config.Replicas] overrides both.
//
// Delivery pauses during any replica's full sync, including that of an old primary that returns.
// WAIT only shows that an entry is in a replica's memory, so replicas need appendfsync always too.
//
// # Permissions
//
//   - The transport needs +xadd +waitaof +wait +info. With +config|get, it can also report a bad
//     appendfsync at start.
//   - The receiver needs +xreadgroup +xpending +xautoclaim +xack, and +xgroup|create unless the
//     group exists.
//   - Both need +select for a database other than 0.
//   - On a Sentinel, both need SENTINEL GET-MASTER-ADDR-BY-NAME, REPLICAS and SENTINELS.
package redis
