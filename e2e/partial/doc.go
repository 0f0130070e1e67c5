// Package partial measures what one failure costs the messages that have nothing to
// do with it. Each row of its table runs the real binary, at its default settings,
// on each store.
//
// `make partial` runs the table as benchmarks, on an idle machine, and docs/performance.md has the
// figures. STORE and ROWS pick some, and RELEASE=1 runs the last release's binary. `go test` runs
// every row once at a tiny scale, to show that it works. The rows and their bounds are:
//
//   - HangingKeys: 500 keys get no answer. The healthy median is within 3 times a clean run's, and
//     the longest wait within 10 s.
//   - RetryAfter…: keys get 429. Others wait 5 s at most, none is sent early, and retry frees one in 2 s.
//   - BrokerDown: the database logs 50 KiB a second at most, and delivery resumes in 5 s.
//   - DeadRoute…: another route's median is within 3 times its clean one, with 30 probes a second at most.
//   - PausedBacklog, BlockedBacklog…: behind 200,000 held messages, a healthy one goes within 2 s of the start.
//   - TwoKills: the drain takes 3 times an undisturbed one at most, not counting the two leases, and
//     another route waits 2 s at most.
//   - Poison: four crashes, the last with nothing else in flight, and no other message is abandoned.
//   - NoStandby: commits wait five minutes. No message becomes a suspect, and the drain then takes
//     1.5 times a clean one at most.
//   - SlowStoreLink, SlowWebhookLink: 20 MB at 500 KB/s take twice the link's time at most.
//   - Sigterm: no request begins after the signal, and none is repeated.
//   - AllGet…: for 15 s everything is refused. Nothing is abandoned, and the relay is not ready within 10 s.
//   - RejectionsAfterOutage: a good message behind 1,000 rejected ones waits 5 s at most.
//   - OutageSeenByThree: all three relays are ready within 10 s of the outage's end.
//   - HealthyTo…: drain time and median wait are within 1.05 times the last release's.
//
// A wait runs from the start of the message's transaction until the destination accepts it. A clean
// run is the same traffic through the same relay, just before the failure. A count that is over its
// bound fails the benchmark. A time that is over its bound is marked MISSED, since it depends on the machine.
//
// Read table_test.go for the rows, and the rows_ files for what each does.
package partial
