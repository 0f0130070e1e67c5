package testkit

import (
	"os"
	"testing"
	"time"
)

// How long, and how often, tests look for a condition.
const patience, tick = time.Minute, 10 * time.Millisecond

func TestMain(m *testing.M) { Main(m) }

// skipIfSet skips a test of how the testkit sets up a server, if the user's own
// server is in use.
func skipIfSet(t *testing.T, variable string) {
	t.Helper()
	if os.Getenv(variable) != "" {
		t.Skipf("%s is set", variable)
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing arrived")
	}
	return value
}
