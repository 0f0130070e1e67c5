//go:build unix

package partial

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A trial is one row on one store. It runs on a goroutine of its own, and keeps what
// happens until a sub-benchmark asks for it.
type trial struct {
	testing.TB

	row    row
	store  string
	binary string
	// tiny shortens everything, and checks no bound.
	tiny bool
	// turn is held by the one trial that may load the machine or time milliseconds.
	turn chan struct{}

	done    chan struct{}
	figures []figure

	mu              sync.Mutex
	log             []string
	failed, skipped bool
	cleanups        []func()
}

// start returns once the trial has its first turn. Starting it again does nothing.
func (t *trial) start() {
	if t.done != nil {
		return
	}
	t.done = make(chan struct{})
	t.turn <- struct{}{}
	go func() {
		defer close(t.done)
		defer func() { <-t.turn }()
		defer t.cleanUp()
		t.row.run(t)
	}()
}

// besideOthers gives up the turn for a part that mostly waits.
func (t *trial) besideOthers(part func()) {
	<-t.turn
	defer func() { t.turn <- struct{}{} }()
	part()
}

// handOver waits for the trial, and passes on its log and its outcome.
func (t *trial) handOver(to testing.TB) {
	to.Helper()
	<-t.done
	for _, line := range t.log {
		to.Log(line)
	}
	switch {
	case t.failed:
		to.Error(joinFigures(t.figures))
	case t.skipped:
		to.SkipNow()
	}
}

// scaled picks a size or a duration.
func scaled[T any](t *trial, full, tiny T) T {
	if t.tiny {
		return tiny
	}
	return full
}

// patience is how long anything may take, on a very busy machine, before it is stuck.
const patience = 3 * time.Minute

// await returns when the condition came true.
func (t *trial) await(what string, condition func() bool) time.Time {
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s until %s", patience, what)
		}
	}
	return time.Now()
}

// A figure's unit names it, as in "healthy-worst-s".
type figure struct {
	unit   string
	value  float64
	missed bool
}

func joinFigures(figures []figure) string {
	var parts []string
	for _, f := range figures {
		text := strconv.FormatFloat(f.value, 'g', 3, 64)
		if f.value >= 1000 {
			text = fmt.Sprintf("%.0f", f.value)
		}
		if text += " " + f.unit; f.missed {
			text = "**" + text + "**"
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, ", ")
}

func (t *trial) note(unit string, value float64) {
	t.figures = append(t.figures, figure{unit: unit, value: value})
}

// count fails the trial if the value is above the bound.
func (t *trial) count(unit string, value, most float64) {
	missed := value > most && !t.tiny
	if t.figures = append(t.figures, figure{unit, value, missed}); missed {
		t.Errorf("%s is %.4g, and must be at most %g", unit, value, most)
	}
}

// timed says so if the value is above the bound. It does not fail the trial, since a
// time depends on the machine.
func (t *trial) timed(unit string, value, most float64) {
	missed := value > most && !t.tiny
	if t.figures = append(t.figures, figure{unit, value, missed}); missed {
		t.Logf("MISSED: %s is %.4g, and should be at most %g", unit, value, most)
	}
}

func (t *trial) verdict() string {
	switch {
	case t.failed:
		return "FAILED"
	case t.skipped:
		return "skipped"
	case slices.ContainsFunc(t.figures, func(f figure) bool { return f.missed }):
		return "MISSED"
	}
	return "met"
}

// The rest is what testify and the testkit need of a [testing.TB].

func (t *trial) Name() string { return t.row.name + "/" + t.store }

func (*trial) Context() context.Context { return context.Background() }

func (t *trial) locked(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

func (t *trial) Logf(format string, args ...any) {
	t.locked(func() { t.log = append(t.log, fmt.Sprintf(format, args...)) })
}

func (t *trial) Errorf(format string, args ...any) {
	t.Logf(format, args...)
	t.locked(func() { t.failed = true })
}

func (t *trial) Failed() (failed bool) {
	t.locked(func() { failed = t.failed })
	return failed
}

func (t *trial) FailNow() {
	t.locked(func() { t.failed = true })
	runtime.Goexit()
}

func (t *trial) Fatalf(format string, args ...any) {
	t.Logf(format, args...)
	t.FailNow()
}

func (t *trial) Skipf(format string, args ...any) {
	t.Logf(format, args...)
	t.locked(func() { t.skipped = true })
	runtime.Goexit()
}

func (t *trial) Cleanup(f func()) { t.locked(func() { t.cleanups = append(t.cleanups, f) }) }

func (t *trial) cleanUp() {
	for _, f := range t.cleanups {
		defer f() // The last goes first, and one that fails does not stop the rest.
	}
	t.cleanups = nil
}

func (t *trial) TempDir() string {
	dir, err := os.MkdirTemp("", "evtoutbox-partial-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir
}

func TestVerdict(t *testing.T) {
	for want, run := range map[string]func(*trial){
		"met":     func(t *trial) { t.count("repeats", 1, 1); t.timed("wait-s", 2, 2) },
		"MISSED":  func(t *trial) { t.timed("wait-s", 2.1, 2) },
		"FAILED":  func(t *trial) { t.besideOthers(func() { t.count("repeats", 1, 0) }) },
		"skipped": func(t *trial) { t.Skipf("no server") },
	} {
		one := &trial{TB: t, row: row{run: run}, turn: make(chan struct{}, 1)}
		one.start()
		<-one.done
		assert.Equal(t, want, one.verdict())
		assert.Empty(t, one.turn, "the turn is given back")
	}
}
