// Package mutate measures the conformance kit. It plants one fault at a time in the
// real stores, and runs only the kit. Run it with make mutate.
//
// The faults are found in the source of the files that stores_test.go names:
//
//   - condition: a condition in SQL or in a MongoDB filter is dropped or flipped;
//   - lock: a locking clause is dropped, or its SKIP LOCKED is;
//   - guard: a condition in Go is dropped or flipped, unless it compares an error with nil;
//   - assignment: a write leaves out one field.
//
// One test binary for each store has all of them behind a switch. It is built with an
// overlay, so the checkout does not change.
//
// killers.txt says which case caught each fault, and survivors.txt why no case can catch
// the others. A survivor with no reason fails the run, and so does a reason for a fault
// that is caught or no longer exists.
package mutate
