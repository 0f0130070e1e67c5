// Package testkit gives tests child processes and network faults, and is what the packages
// below it start real servers with: pgtest, mongotest, natstest, rabbittest and the rest.
//
// It imports no driver, because a user's go.sum takes in what the tests of their adapter import.
//
// A package that uses it calls [Main] from its TestMain. Servers start on first
// use, listen on loopback only and end with the test binary, however that ends.
// CONTRIBUTING.md says where they come from and which variables steer that.
//
// Each running server has a goroutine that waits for it, so a test that looks
// for leaks calls goleak.IgnoreCurrent after it has asked for its servers.
package testkit

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"
)

// Main runs the tests, stops the servers that they started, and exits.
//
//	func TestMain(m *testing.M) { testkit.Main(m) }
func Main(m *testing.M) {
	code := m.Run()
	if err := dismissJanitor(); err != nil {
		fmt.Fprintln(os.Stderr, "testkit:", err)
		code = max(code, 1)
	}
	os.Exit(code)
}

// UniqueName returns a name that needs no quoting in SQL, URLs or paths, and
// that other test binaries on the same server will not choose.
func UniqueName() string {
	return "test_" + strings.ToLower(rand.Text()[:16])
}
