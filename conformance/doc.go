// Package conformance checks an adapter against the contracts of package
// evtoutbox. Call it from the adapter's own tests.
//
// [RunStoreConformance] checks a store, given a [StoreHarness] that makes an
// empty one and opens transactions on it. It runs scripted cases for each rule,
// random sequences of calls against a model, and concurrent producers and relays
// whose history it then checks. It also races each pair of operations that can
// meet on one message, such as a purge and a replay. A failure states the rule, what was done, what
// was expected and what was seen. [RunStoreBenchmark] takes the same harness.
//
// [RunInboxConformance] does the same for an inbox, and [RunTransportConformance] for a transport.
//
// The kit asks for what the contracts promise and no more. In its own tests, stores with one fault
// each fail the case named for the rule, and stores that are unusual but correct pass.
//
// The package imports no driver. It does import package testing and
// pgregory.net/rapid, which adds flags named "rapid.*" to the default flag set;
// they have no effect on the kit. Keep it out of production binaries.
//
// # Running the cases
//
// Subtests are named "rule/case", after the rules of docs/spec.md. With -v, the log ends with the
// cases that were not run, and why. Some groups are not named after a rule:
//
//   - status checks Lookup and Count, listed checks List, and summarized checks Summarize.
//   - idle checks IdleFor, and queued repeats some cases on a subscription's queue.
//   - model runs random sequences of calls, and shrinks a failing one to a few steps.
//   - history runs producers, relays and recovery at once. Its timing is not repeatable.
//
// The kit first tries each hint in its plainest form. If the store ignores the hint there, its cases
// are skipped. If the store honours it there, it must do so everywhere.
//
// # What the kit cannot see
//
// It reaches a store only through the Go API, in one process. Test these yourself:
//
//   - migrations, rows written by other languages, and that Check tells an inbox from an outbox;
//   - durability through a crash or failover, and a listener whose connection goes silent;
//   - query plans and estimates on a large table;
//   - that times come from the database's clock, and that a pause reaches other processes;
//   - that a handler whose database cannot be reached returns Unavailable.
package conformance
