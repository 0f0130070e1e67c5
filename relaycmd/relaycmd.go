// Package relaycmd is the evtoutbox command line, for a binary that has the stores and
// transports of your choice:
//
//	func main() {
//		relaycmd.Main(postgres.Driver(), mine.Driver())
//	}
//
// Each bundled adapter has its driver in a folder named driver. To write one, see
// package [driverkit]. The binary links no client but those of the drivers given.
package relaycmd

import (
	"os"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
)

// Main runs the command in os.Args, and exits. Help and errors list the drivers in the
// order given. The transport "stdout:" is always there.
//
// Main panics if no driver is for a store, if one lacks a required field, or if a
// scheme or a flag's name is already taken.
func Main(drivers ...driverkit.Driver) {
	os.Exit(cli.Main(drivers...))
}
