// Package bench compares the relay with other ways of doing its job, on the same
// servers in the same run. It is a module of its own, so that what it compares
// with stays out of the library's dependencies.
//
// Run it with `make bench`. docs/performance.md has the method and the settings.
package bench
