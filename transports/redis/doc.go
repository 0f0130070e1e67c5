// Package redis delivers outbox messages to Redis Streams, on Redis or Valkey, through go-redis.
//
// The stream is the message's topic. An entry has the field "payload", and one for each
// header. A publish succeeds only when the entry is synced to the server's append-only
// file, and its replicas have it. A server that keeps no such file, or may evict a
// stream, is refused unless the [Config] allows it.
//
// [Connect] takes the URL of one server, or of Sentinels. Redis Cluster is refused.
//
// At the other end, a [Receiver] moves entries from streams into an inbox.
package redis
