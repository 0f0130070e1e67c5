// Package mongodb keeps an outbox or an inbox in MongoDB 7.0 or later, on a replica
// set or as an unsharded collection of a sharded cluster.
//
// A service enqueues in a session's transaction with [Producer.Enqueue], and takes a
// scheduled message back with [Producer.Cancel]. A [Producer] needs only that session.
// A [Store] is a Producer that has a database, and so can be migrated and drained by a relay.
//
// An [Inbox] is the receiving side: [Inbox.Handler] processes each message in a
// transaction that also marks it done. Both work with [evtoutbox.Admin].
//
// # Server and client settings
//
// The store sets its own read preference, concerns and codecs. Whatever the client's are, it
// hands out no message that a failover could roll back. It works with notablescan and with the
// strict Stable API, for which Migrate adds the index "suspects". A server that has
// requireApiVersion needs a client with SetServerAPIOptions.
//
// [Store.Check] refuses:
//   - a view, or a collection that is capped, clustered, sharded, a time series or has a collation;
//   - messages and claims on different shards;
//   - a TTL index on anything but expires_at or published_at;
//   - one of the store's indexes that is hidden or altered, or a validator that is not enforced.
//
// It also fails on a secondary, under setUserWriteBlockMode and without a majority, but a relay
// keeps trying, because these can end. [Store.Warnings] reports defaults under which your own
// commits can be undone.
//
// When a call takes over a second, the store pings the server. If two pings go unanswered while
// a new connection gets through, it makes the client drop its idle connections and its dials,
// which also helps your own calls. The driver has no API for this, or for reading from the primary
// in a transaction that prefers secondaries, so the store uses a few unexported fields. With a
// driver version that has changed them, it does without these two features.
//
// # Stored format
//
// An outbox is format 2, which adds "short" messages: those inserted without a status. Relays and
// producers that know only format 1 work on it, but do not send short messages. An inbox or a
// subscription's queue is format 1. For the default name, the collections are:
//
//	outbox         one document for each message
//	outbox.claims  {_id, claimed_at, lease_until, tickets, freed, repair, copier} for each open claim
//	outbox.paused  {_id: TOPIC} for each paused topic
//	outbox.relays  {_id, saved_at, record} for each relay; a queue has none
//	outbox.format  {_id: "format", kind, version, oldest_compatible},
//	               {_id: "subscription:NAME", name, topic, since} for each subscription,
//	               and {_id: "lock"} while subscriptions are being changed
//
// A producer writes these fields of a message:
//
//	_id            a string, or an ObjectId, which is read as its hex
//	topic          a string; required
//	payload        binary data or a string; required, but may be empty
//	seq            Timestamp(0, 0), which the server fills in; required
//	ordering_key   a string; null or empty is no key
//	headers        an array of {name, value}, both strings
//	priority       a whole number of any numeric type, from -32768 to 32767; null is 0
//	deliver_after  a date
//	status         "pending"; if it is given, priority is required
//
// The store adds the others as it needs them. A missing counter is zero.
//
//	epoch                      rises each time an ownership ends
//	started, finished, failed  the attempt counters; an open claim is not yet in started
//	interrupted                attempts that never reported back, since the last that did
//	cleared                    earlier such attempts, which no longer make the message a suspect
//	outcome                    "retrying", "abandoned" or "published"; it serves lists and counts
//	retry_at, last_error       from the latest failure
//	reason                     why the message was abandoned
//	frees_key                  later messages on the key do not wait for this one
//	replays                    how often it was sent again on request
//	published_at, expires_at   only with retention
//	created_at                 only in a queue: when the original was written
//
// The stored status only decides which index leads to a message. Lookup gives the public one.
//
//	STATUS     MEANING                                          INDEX
//	none       a short message                                  short
//	pending    as the producer wrote it, or reset by a repair   ready, or timed if it has deliver_after
//	ready      come due, or no longer parked                    ready
//	waiting    waits for retry_at                               timed
//	parked     behind a blocked message on its key              parked
//	shelved    its topic was paused or skipped                  shelved
//	abandoned  given up                                         timed
//	published  retained                                         timed
//
// The index "line" has each key's unfinished messages in order, "interrupted" has the possible
// suspects, and "listed" and "dated" order messages by outcome.
//
// A ticket is a message's {_id, seq, epoch}, and tickets has a unique index. A message is owned
// while a claim lists its current ticket, so a change by hand must raise epoch in the same write.
//
// The validator does not check that text is valid UTF-8. A relay abandons such a message, and one
// that bypassed the validator with a bad header or payload. If one of the store's own fields is
// malformed, the relay resets them all and sends the message. A document with an unknown status, or
// a pending one whose deliver_after is not a date, is listed but never claimed; discard it.
//
// # How a claim works
//
//  1. One command surveys the start of the indexes, the open claims and the paused topics. An idle
//     claim ends here. A store that is keeping up reads only recent messages, and surveys once a second.
//  2. If there is a backlog, a window of unowned messages is read, without their payloads.
//  3. The line index shows which of them have nothing before them on their keys.
//  4. The claim's document is written to a journaled majority. The unique index gives it all of
//     its tickets or none, and a claim that loses the race sleeps and starts again.
//  5. The messages whose tickets are still current are read.
//
// The messages precede the claim in the oplog, so once a majority has the claim, no failover can
// undo them. Outside an inbox's handlers the store leaves no transaction open on a stored message,
// so a frozen relay holds up no other.
//
// # Costs and delays
//
//   - A claim takes at most 5,000 messages. Its cost grows with the number in flight across all relays.
//   - A claim reads past messages that are paused, skipped or blocked, which is slower if they do not
//     fit the server's cache. RecoverStuck then shelves or parks them, with one write each.
//   - The store remembers how far it has read past such a backlog for 4 seconds (30 for probes and
//     slow routes), or for ten times as long as the reading took. A message that appears within the
//     backlog can wait that long, if its transaction was open for over two seconds or another process
//     repaired it. Under steady traffic without a change stream, such a message can wait one second.
//   - Up to 128 topics come back from the shelf by priority and age, and more by age alone.
//   - MongoDB keeps deleted documents and index entries for minSnapshotHistoryWindowInSeconds, five
//     minutes by default. Surveys step over them, and the files hold about a quarter of an hour of traffic.
//   - Lists by status, by ID or of one key's undelivered messages follow an index. Other filters read
//     messages until the page is full. Counts are not one snapshot.
package mongodb
