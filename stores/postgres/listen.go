package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/storekit"
)

// recheckDelays are the pauses between the extra wake-ups that follow a notification. Those find the
// commits that did not notify because another commit was notifying.
var recheckDelays = [...]time.Duration{4 * time.Millisecond, 20 * time.Millisecond, 100 * time.Millisecond, 400 * time.Millisecond}

// recheckCounts lets a claim cancel the extra wake-ups. A commit that did not notify had written before
// the notification was sent, so a later claim sees its messages if no older writer is still open.
type recheckCounts struct{ heard, coveredUpTo atomic.Int64 }

// watch is one call of Listen.
type watch struct {
	*table

	// heard has a buffer of one, so that the listener never waits for a table.
	heard        chan struct{}
	needsRecheck atomic.Bool
	failed       chan error
}

func (w *watch) notify(recheck bool) {
	if recheck {
		w.rechecks.heard.Add(1)
		w.needsRecheck.Store(true)
	}
	select {
	case w.heard <- struct{}{}:
	default:
	}
}

// Listen implements [evtoutbox.Listener]. All the stores on a pool share one connection,
// which is taken out of the pool while any of them listens. With [Config.NoNotify] it
// takes none, and never calls wake.
func (s *table) Listen(ctx context.Context, wake func()) error {
	if s.noNotify {
		<-ctx.Done()
		return ctx.Err()
	}
	for woken := false; ; woken = true {
		err := s.awaitNotifications(ctx, wake)
		if errors.Is(err, errNoRoomToListen) {
			err = s.poll(ctx, wake, woken)
		}
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return fmt.Errorf("listen: %w", s.names.explain(err))
		}
	}
}

func (s *table) awaitNotifications(ctx context.Context, wake func()) error {
	w := &watch{table: s, heard: make(chan struct{}, 1), failed: make(chan error, 1)}
	leave, err := s.join(w)
	if err != nil {
		return err
	}
	defer leave()
	var (
		pauses  []time.Duration
		recheck <-chan time.Time
	)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-w.failed:
			return err
		case <-w.heard:
			if w.needsRecheck.Swap(false) {
				pauses, recheck = recheckDelays[:], nil
			}
		case <-recheck:
			if recheck = nil; s.rechecks.coveredUpTo.Load() == s.rechecks.heard.Load() {
				pauses = nil
				continue
			}
		}
		if wake(); recheck == nil && len(pauses) > 0 {
			pauses, recheck = pauses[1:], time.After(pauses[0])
		}
	}
}

var errNoRoomToListen = errors.New("the server has no room for another listener")

// pollHorizon is how far ahead a poll looks for messages that come due. The relay's own polls find
// later ones in time.
const pollHorizon = time.Minute

// poll waits and then looks for work once, for a table that cannot listen. Most polls need a new
// connection, so the pause grows with the number of tables that poll.
func (s *table) poll(ctx context.Context, wake func(), woken bool) error {
	const eachTurn = 100 * time.Millisecond
	server := s.listenOn().server
	pause := max(time.Duration(server.polling.Add(1))*eachTurn, time.Second)
	defer server.polling.Add(-1)
	if time.Since(time.Unix(0, s.activity.last.Load())) < time.Minute {
		pause = time.Second // It has had messages lately, and is likely to have kept its connection.
	}
	if !woken {
		wake()
	}
	s.foundIdle.Store(false)
	if !storekit.Sleep(ctx, pause/2+rand.N(pause)) { //nolint:gosec // It need not be unpredictable.
		return ctx.Err()
	}
	if s.foundIdle.Load() {
		return nil // The relay has just looked for work itself.
	}
	asking, cancel := context.WithTimeout(ctx, heartbeat)
	defer cancel()
	idle, err := s.IdleFor(asking, pollHorizon)
	if err == nil && idle < pollHorizon {
		wake()
	}
	return err
}

func (a access) listenOn() *connections { return cmp.Or(a.listenConnections, a.connections) }
