// Package chaos runs producers and relays as real processes, on real servers, under a seeded
// schedule of faults. It then checks that no message was lost, invented or reordered.
//
// # A run
//
// A topology is one database and one broker; topology_test.go lists them. Three producers
// each lock an account, write a row to a business table and enqueue messages, in one
// transaction. One transaction in ten rolls back. Seven transactions in ten are for the broker,
// and the rest for two webhook routes.
//
// Two relays are the binary. The third is the library, on clients with their drivers'
// defaults, with a wrapped store and transport that can fail at an exact step. Each has a
// lease of 2 s (5 s on MongoDB) and 100 messages in flight on each route (1,000 in the long
// run's first pass), and defaults otherwise.
//
// At the end the checker works out from the business table what must have arrived, and reads
// all that the destinations accepted (verdict_test.go). Its own tests show that it catches a
// relay that acks early, reorders, drops, invents, damages, abandons early or holds up healthy
// messages. A message that is rightly abandoned as poison, after four crashes, is counted and
// then retried as an operator would.
//
// # Faults
//
//   - Relays are killed, frozen past their lease, crashed at each step, given a clock that is
//     ten minutes off, denied an ack or a reply, and left with an exhausted pool. Producers are killed.
//   - Connections to the database or broker are cut, delayed or silently swallowed, for 1.5 s
//     at most. In the long run they are also silent for a minute.
//   - Databases are killed and failed over, also to a replica that lacks the latest commits.
//     SQLite's disk fills up. On MySQL, 33 connections write with a lock timeout of one second,
//     and any deadlock or timeout fails the run. In the long run, on one topology each
//     of PostgreSQL and MySQL, a reader holds a snapshot open for a minute at a time.
//   - Brokers are killed, frozen, shut down and failed over. RabbitMQ raises a memory alarm.
//   - Webhooks hang or answer 429, 500 or 400 for some keys, or 503 for a whole route.
//
// In a storm every fault strikes once, several at a time. Some faults also strike alone, so
// that their recovery can be timed. A takeover lasts until all that a dead relay held is
// published, and may take the lease and 5 s. A resumption lasts from when a server accepts writes
// (on MongoDB, with a majority) until a new message is published, and may take 5 s. While a
// webhook fails for 10 s, each message that it does not affect must arrive within 5 s.
//
// # Commands
//
// `go test` plays one storm on each topology whose servers are quick, and does not fail on a
// slow recovery.
//
// `make chaos` is the long run, which needs an idle machine and takes about two hours on two cores.
// Its first pass has storms, with traffic at full rate, until each topology has had its share of 3
// million messages and 2,000 faults. Its second pass times every recovery on each topology, at 120
// messages a second. Also, on each store, relays are killed while one of three subscriptions is
// down (subscriptions_test.go), and while cancels race with delivery (cancels_test.go).
//
//	make chaos STORE=mongodb/mongos SEED=7 SCALE=0.2
//
// runs a fifth of one topology. A seed fixes the order, victims and lengths of the faults, but
// not what the processes are doing when they land. A run that fails keeps its logs, and says where.
//
// `make soak` runs for 20 minutes with retention and broken connections. It fails if the relays'
// memory, goroutines or connections, or the table's size, rise by over a quarter between its
// second and last quarters.
//
// # What it does not show
//
//   - Processes are killed, not machines, so no unflushed write is lost.
//   - Recoveries are not timed under a full load.
//   - No key spans two routes. On Redis and Kafka a key is on four streams or topics, and order
//     between those is not checked within a millisecond.
//   - Duplicates that a broker drops go uncounted: within 100 ms on one JetStream server, two
//     minutes on its cluster, and five minutes on SQS and SNS.
//   - SQS and SNS are an emulator, which is never killed. RabbitMQ is one server, and keeps no
//     time of arrival, so only the webhooks' healthy messages are timed there.
//   - Links to the MongoDB replica set have no network faults, though those to mongos do.
//   - Behind PgBouncer the library's pool sets default_query_exec_mode=exec, which pgx needs
//     with an older pooler.
//   - The full disk needs root on Linux. The wrong clock needs Linux on amd64, and is not tried
//     on SQLite, whose clock is the relay's.
package chaos
