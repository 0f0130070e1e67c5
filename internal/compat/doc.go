// Package compat has only tests. They hold the project to what a release promises:
// the command line and the stored formats as testdata records them, imports that point
// inward, and docs whose code compiles. The module in api/ does the same for the Go API.
//
// The variable EVTOUTBOX_TEST_RECORD renews the records. With "additions", which
// `make record` sets, it takes in what is new and still fails on a break. With
// "breaking" it accepts anything and writes the fixtures again, which is only for
// what has never been released.
package compat
