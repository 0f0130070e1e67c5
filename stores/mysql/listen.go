package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"time"
)

// MySQL has no notifications, so one poller for each pool reads a few numbers of every table that is
// listened to. It waits a sixteenth of the time for which a table has been quiet, within these bounds.
const (
	quickestPoll = 2 * time.Millisecond
	slowestPoll  = 250 * time.Millisecond

	// drainingPoll is the quickest poll while a relay works through a backlog.
	drainingPoll = 25 * time.Millisecond

	// slowPoll is the duration from which a poll is followed by a rest. The floor can rise only
	// when no statement is running.
	slowPoll = 20 * time.Millisecond

	// tablesToAPoll is the most tables in one statement. Further quiet tables take turns.
	tablesToAPoll = 50

	pollTimeout = 5 * time.Second
)

// listening guards every poller and listener.
var listening = struct {
	sync.Mutex

	pollers map[*sql.DB]*poller
}{pollers: map[*sql.DB]*poller{}}

type poller struct {
	listeners   []*listener
	rescheduled chan struct{}
	stop        func()
}

type listener struct {
	table *table
	wake  func()
	fail  context.CancelCauseFunc

	seen            []sql.NullInt64
	activeAt, dueAt time.Time
}

// Listen implements [evtoutbox.Listener].
func (t *table) Listen(ctx context.Context, wake func()) error {
	failed, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	l := &listener{table: t, wake: wake, fail: fail}
	listening.Lock()
	p := listening.pollers[t.db]
	if p == nil {
		var running sync.WaitGroup
		polling, cancel := context.WithCancel(context.Background())
		p = &poller{rescheduled: make(chan struct{}, 1), stop: func() { cancel(); running.Wait() }}
		listening.pollers[t.db] = p
		running.Go(func() { p.run(polling) })
	}
	p.listeners = append(p.listeners, l)
	p.reschedule()
	listening.Unlock()

	defer p.leave(l)
	select {
	case <-failed.Done():
		return context.Cause(failed)
	case <-ctx.Done():
		return fmt.Errorf("listen: %w", ctx.Err())
	}
}

func (p *poller) leave(l *listener) {
	listening.Lock()
	l.wake = func() {}
	p.listeners = slices.DeleteFunc(p.listeners, func(other *listener) bool { return other == l })
	last := len(p.listeners) == 0
	if last {
		delete(listening.pollers, l.table.db)
	}
	listening.Unlock()
	if last {
		p.stop()
	}
}

func (p *poller) reschedule() {
	select {
	case p.rescheduled <- struct{}{}:
	default:
	}
}

// expectCommit tells a table's listeners of a write in this process. If the write has committed,
// they wake at once. Otherwise they begin to poll at their quickest.
func expectCommit(db *sql.DB, table string, committed bool) {
	listening.Lock()
	defer listening.Unlock()
	p, now := listening.pollers[db], time.Now()
	if p == nil {
		return
	}
	for _, l := range p.listeners {
		if l.table.rows != table {
			continue
		}
		if committed {
			l.wake()
		} else if l.activeAt = now; l.dueAt.Sub(now) > quickestPoll {
			l.dueAt = now.Add(quickestPoll)
			p.reschedule()
		}
	}
}

func (p *poller) run(ctx context.Context) {
	for ctx.Err() == nil {
		due, wait := p.due()
		if len(due) > 0 {
			p.poll(ctx, due)
			continue
		}
		select {
		case <-time.After(wait):
		case <-p.rescheduled:
		case <-ctx.Done():
		}
	}
}

// due returns the listeners whose turn has come, or else the time until the next.
func (p *poller) due() (due []*listener, wait time.Duration) {
	listening.Lock()
	defer listening.Unlock()
	slices.SortStableFunc(p.listeners, func(a, b *listener) int { return a.dueAt.Compare(b.dueAt) })
	for _, l := range p.listeners {
		if wait = time.Until(l.dueAt); wait > 0 || len(due) == tablesToAPoll {
			return due, wait
		}
		due = append(due, l)
	}
	return due, slowestPoll
}

// changeMarkers are numbers that change with each commit that a relay could act on. The floor comes first.
// A new message changes the highest seq, and a late commit or a repair changes the ready lane or the
// first due time. A lane that is too long to add up keeps relays awake anyway.
func (t *table) changeMarkers() []string {
	newest, ready := "(SELECT MAX(seq) FROM "+t.rows+")", " ORDER BY lane DESC, shelf DESC, turn DESC, seq DESC LIMIT 100"
	if from := t.polledFloor(); from.ready > 0 { // A backward scan would not stop at the floor.
		newest, ready = "0", " AND "+from.readySQL()+" ORDER BY lane, shelf, turn, seq LIMIT 200"
	}
	return []string{
		t.floorSQL(), newest, "(SELECT BIT_XOR(CRC32(seq)) FROM (SELECT seq FROM " + t.by("lanes") + " WHERE lane = " + laneReady + ready + ") AS ready)", t.firstTurn(laneWaiting),
	}
}

func (p *poller) poll(parent context.Context, listeners []*listener) {
	ctx, cancel := context.WithTimeout(parent, pollTimeout)
	defer cancel()
	began := time.Now()
	markers, err := listeners[0].table.poll(ctx, "listen", slices.Concat(each(listeners, func(l *listener) []string { return l.table.changeMarkers() })...))
	if errorNumber(err) != 0 && len(listeners) > 1 { // One table may have been dropped.
		p.poll(parent, listeners[:len(listeners)/2])
		p.poll(parent, listeners[len(listeners)/2:])
		return
	}
	listening.Lock()
	defer listening.Unlock()
	now, width := time.Now(), len(markers)/len(listeners)
	slowest := slowestPoll * time.Duration(1+(len(p.listeners)-1)/tablesToAPoll)
	quickest := quickestPoll
	if took := now.Sub(began); took > slowPoll {
		quickest = min(2*took, slowestPoll-1)
	}
	for i, l := range listeners {
		if err != nil {
			l.dueAt = now.Add(time.Hour)
			l.fail(err)
			continue
		}
		if seen := markers[i*width : (i+1)*width]; !slices.Equal(seen, l.seen) {
			l.table.notePolledFloor(seen[0].Int64)
			if l.wake(); l.seen != nil {
				l.activeAt = now
			}
			l.seen = seen
		}
		wait := max(quickest, now.Sub(l.activeAt)/16)
		if l.table.draining.Load() {
			wait = max(wait, drainingPoll)
		}
		if wait < slowestPoll {
			l.dueAt = now.Add(wait)
		} else { // Quiet tables come due together, and share a statement.
			l.dueAt = now.Add(min(wait, slowest) - time.Duration(now.UnixNano())%slowestPoll)
		}
	}
}
