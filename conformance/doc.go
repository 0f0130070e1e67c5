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
// [RunInboxConformance] does the like for an inbox, and [RunTransportConformance]
// for a transport.
//
// The kit asks for what the contracts promise and no more. Its own tests show
// both halves: stores with one fault each fail the case named for the rule, and
// stores that are awkward but lawful pass.
//
// The package imports no driver. It does import package testing and
// pgregory.net/rapid, which adds flags named "rapid.*" to the default flag set;
// they have no effect on the kit. Keep it out of production binaries.
package conformance
