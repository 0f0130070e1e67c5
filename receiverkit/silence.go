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

// A SilenceDetector tells when a connection to a broker has stopped answering: after two
// seconds, or up to a minute on a link that has proved slow. It follows one connection
// after another, and its zero value is ready to use.
//
// Ping the broker, call Heard for each answer, and call Tick every [PingInterval]. When
// Tick reports silence, dial anew. If that works and the old connection has still not
// Answered, drop the old one and call Replaced.
//
// Heard and Answered are safe to call at any time, and the rest from one goroutine.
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

// Replaced starts on a new connection. If that was to be had at once, the old one may
// only have been busy with a large message on a slow link, so the limit doubles.
func (d *SilenceDetector) Replaced() {
	if time.Since(d.silentAt) < 2*PingInterval {
		d.extra = min(2*(usualLimit+d.extra), longestLimit) - usualLimit
	}
	d.quiet, d.silentAt = 0, time.Time{}
}
