// Package failures runs relays on each real database through the faults in
// docs/failure-modes.md that need more than one store call to show.
package failures
