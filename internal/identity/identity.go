// Package identity says which process and which build a relay is.
package identity

import (
	"cmp"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
)

const module = "github.com/evtoutbox/outbox"

// Process returns the host's name and the process's ID.
func Process() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s:%d", cmp.Or(host, "localhost"), os.Getpid())
}

// Version returns the tag or commit of this module that the Go tool stamped on the program.
func Version() string { return version() }

var version = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
})
