// Package chaos runs producers and three relays as real processes, on real servers,
// under a seeded schedule of faults. It then compares the business table that the
// producers wrote with the JetStream stream and the webhooks that the relays filled.
//
// `go test` plays every fault once. `make chaos` is the long run, and `make soak`
// looks for leaks; docs/guarantees.md describes both.
//
// Read topology_test.go, faults_test.go and webhooks_test.go for what is tried, and
// verdict_test.go for what is checked. The actor files are the child processes.
package chaos
