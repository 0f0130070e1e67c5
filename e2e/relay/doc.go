// Package relay tests the binary as real processes, on real databases and brokers.
// It has only tests.
package relay
