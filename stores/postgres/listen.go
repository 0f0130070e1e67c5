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

// echoes are the pauses between the spare wake-ups that follow a table's notification.
// They catch the commits that sent none because another was sending one.
var echoes = [...]time.Duration{4 * time.Millisecond, 20 * time.Millisecond, 100 * time.Millisecond, 400 * time.Millisecond}

// echoCounts lets a claim show that echoes are not needed. A commit that sent no notification
// had written before the one that did, so it is visible once no older writer is left.
type echoCounts struct{ heard, coveredUpTo atomic.Int64 }

// watch is one call of Listen.
type watch struct {
	*table

	// heard has room for one, so that the listener waits for no table.
	heard     chan struct{}
	needsEcho atomic.Bool
	failed    chan error
}

func (w *watch) notify(echo bool) {
	if echo {
		w.echoes.heard.Add(1)
		w.needsEcho.Store(true)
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
		err := s.hear(ctx, wake)
		if errors.Is(err, errNoRoomToListen) {
			err = s.poll(ctx, wake, woken)
		}
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return fmt.Errorf("listen: %w", s.names.explain(err))
		}
	}
}

func (s *table) hear(ctx context.Context, wake func()) error {
	w := &watch{table: s, heard: make(chan struct{}, 1), failed: make(chan error, 1)}
	leave, err := s.join(w)
	if err != nil {
		return err
	}
	defer leave()
	var (
		pauses []time.Duration
		echo   <-chan time.Time
	)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-w.failed:
			return err
		case <-w.heard:
			if w.needsEcho.Swap(false) {
				pauses, echo = echoes[:], nil
			}
		case <-echo:
			if echo = nil; s.echoes.coveredUpTo.Load() == s.echoes.heard.Load() {
				pauses = nil
				continue
			}
		}
		if wake(); echo == nil && len(pauses) > 0 {
			pauses, echo = pauses[1:], time.After(pauses[0])
		}
	}
}

var errNoRoomToListen = errors.New("the server has no room for another listener")

// pollHorizon is how far a poll looks. A relay asks for itself before anything later comes due.
const pollHorizon = time.Minute

// poll takes one turn at looking for work. Most turns need a new connection, so the more
// tables take them, the rarer they are.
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
		return nil // The relay has taken this turn itself.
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
