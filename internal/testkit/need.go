package testkit

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
)

// An unavailableError means that a source has no such server. Any other error
// means that it has one which does not work, and that is never a skip.
type unavailableError struct{ reason string }

func (e unavailableError) Error() string { return e.reason }

// Unavailable returns the error of a source that has no such server.
func Unavailable(format string, args ...any) error {
	return unavailableError{fmt.Sprintf(format, args...)}
}

// IsUnavailable reports whether err came from [Unavailable].
func IsUnavailable(err error) bool {
	return errors.As(err, new(unavailableError))
}

// Need ends the test unless the server was obtained. One that cannot be had is
// a skip on a laptop and a failure in CI.
func Need(t testing.TB, server string, err error) {
	t.Helper()
	switch {
	case err == nil:
	case IsUnavailable(err) && !inCI():
		reportMissing("SKIPPED", server, err)
		t.Skipf("testkit: no %s: %v", server, err)
	default:
		reportMissing("FAILED", server, err)
		t.Fatalf("testkit: no %s: %v", server, err)
	}
}

func inCI() bool {
	return !slices.Contains([]string{"", "0", "false"}, os.Getenv("CI"))
}

// SkipIfSet skips a test of how the testkit sets up a server, if the user's own
// server is in use.
func SkipIfSet(t *testing.T, variable string) {
	t.Helper()
	if os.Getenv(variable) != "" {
		t.Skipf("%s is set", variable)
	}
}
