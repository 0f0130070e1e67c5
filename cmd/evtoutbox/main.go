// Command evtoutbox sets up an outbox, relays its messages and reports on it.
// Run it with no arguments for the list of commands.
package main

import (
	"os"

	"github.com/evtoutbox/outbox/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
