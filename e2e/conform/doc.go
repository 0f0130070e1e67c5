// Package conform tests `evtoutbox conform` against our relay, and against relays
// with known faults.
package conform
