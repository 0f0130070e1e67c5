package testkit

import (
	"testing"
	"time"
)

// How long, and how often, tests look for a condition.
const patience, tick = time.Minute, 10 * time.Millisecond

func TestMain(m *testing.M) { Main(m) }

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing arrived")
	}
	return value
}
