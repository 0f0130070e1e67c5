// Package transfers runs the two services of examples/transfers as real processes,
// delivers every message twice, kills them, and checks the money. It has only tests.
//
// TRANSFERS_COUNT, TRANSFERS_KILLS and TRANSFERS_SEED set the size of the run and
// its random choices. The long run is:
//
//	TRANSFERS_COUNT=20000 TRANSFERS_KILLS=32 go test -v -count=1 -timeout 30m ./transfers
package transfers
