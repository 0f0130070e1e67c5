package receiverkit

import (
	"sync/atomic"
	"time"
)

// PingInterval is the time between pings, and between calls of [SilenceDetector.Tick].
const PingInterval = 500 * time.Millisecond

// The limits are in ticks, so a process that was frozen does not blame the broker.
const (
	usualLimit   = 4
	longestLimit = 120
)

// SilenceDetector detects that a connection to a broker has stopped answering: after two
// seconds, or up to a minute on a link that has proved slow. Use one detector for a
// connection and those that replace it. The zero value is ready to use.
//
// Ping the broker, call Heard for each answer, and call Tick every [PingInterval]. When
// Tick reports silence, dial a new connection. If that works and Answered is still false,
// close the old connection and call Replaced.
//
// Heard and Answered are safe for concurrent use. Call the other methods from one
// goroutine.
type SilenceDetector struct {
	heard    atomic.Bool
	quiet    int
	extra    int // Added to usualLimit while the link seems slow.
	silentAt time.Time
}

// Heard notes a pong, or any other answer.
func (d *SilenceDetector) Heard() {
	if !d.heard.Load() {
		d.heard.Store(true)
	}
}

// Answered reports whether anything was heard since the last tick.
func (d *SilenceDetector) Answered() bool { return d.heard.Load() }

// Tick reports whether the connection counts as silent.
func (d *SilenceDetector) Tick() bool {
	if d.heard.Swap(false) {
		d.quiet, d.extra = 0, max(d.extra-1, 0)
		return false
	}
	if d.quiet++; d.quiet == usualLimit+d.extra {
		d.silentAt = time.Now()
	}
	return d.quiet >= usualLimit+d.extra
}

// Replaced resets the detector for a new connection. If the new one connected at once, the
// old one may only have been busy with a large message on a slow link, so the time limit
// doubles.
func (d *SilenceDetector) Replaced() {
	if time.Since(d.silentAt) < 2*PingInterval {
		d.extra = min(2*(usualLimit+d.extra), longestLimit) - usualLimit
	}
	d.quiet, d.silentAt = 0, time.Time{}
}
