// Package partial measures what one failure costs the messages that have nothing to
// do with it. Each row of its table runs the real binary, at its default settings,
// on each store.
//
// `make partial` runs the table as benchmarks, and docs/performance.md describes it.
// `go test` runs every row once at a tiny scale, to show that it works.
//
// Read table_test.go for the rows, and the rows_ files for what each does.
package partial
