package redis

import (
	"context"
	"errors"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	// blockFor is the longest that a command is told to block, so that a live link is
	// never quiet for minSilenceLimit.
	blockFor = time.Second

	minSilenceLimit = 2 * time.Second
	maxSilenceLimit = time.Minute
)

var errSilent = errors.New("the connection went silent")

// silenceLimit is how long a link may be quiet. It grows on a link that proves to be only slow,
// and shrinks again with time.
type silenceLimit struct {
	mu    sync.Mutex
	grown time.Duration
	at    time.Time
}

func (p *silenceLimit) limit() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(minSilenceLimit, p.grown-time.Since(p.at)/2)
}

func (p *silenceLimit) double(limit time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.grown, p.at = min(2*limit, maxSilenceLimit), time.Now()
}

// run is link.run, but gives up on a link that stays quiet while the primary answers a
// new one. A server that is merely stalled answers neither, and is waited for.
func (d *Dialer) run(ctx context.Context, l *link, cmds ...goredis.Cmder) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := d.silenceLimit.limit()
	watch := time.AfterFunc(receiverkit.PingInterval, func() {
		if d.awaitSilence(ctx, l, limit) {
			cancel(errSilent)
		}
	})
	defer watch.Stop()
	return l.run(ctx, cmds...)
}

// awaitSilence counts ticks and not time, so a process that was frozen does not blame the server.
func (d *Dialer) awaitSilence(ctx context.Context, l *link, limit time.Duration) bool {
	const tick = receiverkit.PingInterval
	reads, quiet := l.socket.reads.Load(), tick
	for receiverkit.Sleep(ctx, tick) {
		if now := l.socket.reads.Load(); now != reads {
			reads, quiet = now, 0
			continue
		}
		if quiet += tick; quiet < limit {
			continue
		}
		began := time.Now()
		probe, err := d.dial(ctx)
		if err != nil {
			continue
		}
		probe.close()
		atOnce := quiet < limit+tick && time.Since(began) < tick && probe.addr == l.addr
		// After a stall, the server may answer the new link first.
		if receiverkit.Sleep(ctx, tick) && l.socket.reads.Load() == reads {
			if atOnce { // The old one may only be busy with a large message.
				d.silenceLimit.double(limit)
			}
			return true
		}
	}
	return false
}
