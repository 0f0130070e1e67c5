// Package telemetrytest has the tests of telemetry that need a database. Beside that
// package they would put the database's driver in its users' go.sum.
package telemetrytest
