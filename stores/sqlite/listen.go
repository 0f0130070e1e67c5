package sqlite

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

const (
	// The poll looks again after the shortest interval when it has seen a change, and doubles
	// that up to the longest while it sees none.
	shortestListenInterval, longestListenInterval = 5 * time.Millisecond, 25 * time.Millisecond

	// A process that listens to more tables than this asks the file system before it queries.
	fewTables = 25

	// longestUnqueried bounds the delay if a file's size and time do not show a change.
	longestUnqueried = 10 * time.Second
)

// What this process is listening to.
var listenedTables, listenedFiles atomic.Int64

// A table's counter rises with each insert and each repair, and with nothing else, so a
// relay's own writes do not wake it. PRAGMA data_version would, and it needs a
// connection to itself. Loading a dump can leave a table two counters.
const (
	countersSQL = "SELECT CAST(name AS TEXT), CAST(seq AS INTEGER) FROM main.sqlite_sequence WHERE name IS NOT NULL AND seq IS NOT NULL"

	// This one also fails unless the table has been migrated.
	counterSQL = "SELECT coalesce(sum(CAST(seq AS INTEGER)), 0), " + repairsSQL + " FROM main.sqlite_sequence WHERE name = ?1 COLLATE NOCASE"
)

// Listen implements [evtoutbox.Listener]. SQLite cannot signal another process, so this
// polls, 40 times a second and up to 200 while messages arrive. One query serves all the
// stores on a database. It takes no write lock, and holds no connection in between.
func (s *table) Listen(ctx context.Context, wake func()) error {
	w := &waiter{table: foldCase(s.names.table), seen: -1, changed: make(chan struct{}, 1), failed: make(chan error, 1)}
	err := s.read(ctx, func(db *session) { db.scan(counterSQL, []any{s.names.table}, &w.seen, new(int64)) })
	if err == nil {
		w.notify()
	}
	if endsListening(err) {
		w.failed <- err
	} else {
		defer s.listener.join(s, w)()
	}
	for {
		select {
		case <-w.changed:
			wake()
		case err := <-w.failed:
			if errors.Is(err, evtoutbox.ErrClientUnusable) {
				wake() // A claim then stops the relay.
			}
			return during("listen", err)
		case <-ctx.Done():
			return during("listen", ctx.Err())
		}
	}
}

// endsListening is false for a file that is being replaced, which claims report. Polling goes on,
// so that the old log is moved aside soon after the new file arrives.
func endsListening(err error) bool { return err != nil && !errors.Is(err, sqlitefile.ErrNotReady) }

// waiter is one call of Listen.
type waiter struct {
	table   string
	seen    int64
	changed chan struct{}
	failed  chan error
}

func (w *waiter) notify() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// listener runs one poll of a database while it has waiters.
type listener struct {
	mu      sync.Mutex
	current *poll
}

type poll struct {
	waiters map[*waiter]bool // Guarded by the listener's mutex.
	stop    func()
	running sync.WaitGroup
}

func (l *listener) join(through *table, w *waiter) (leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.current
	if p == nil {
		ctx, stop := context.WithCancel(context.Background())
		p = &poll{waiters: map[*waiter]bool{}, stop: stop}
		l.current = p
		p.running.Go(func() { l.fail(p, l.run(ctx, p, through)) })
	}
	p.waiters[w] = true
	listenedTables.Add(1)
	return func() {
		listenedTables.Add(-1)
		if l.remove(p, w) {
			p.stop()
			p.running.Wait()
		}
	}
}

func (l *listener) remove(p *poll, w *waiter) (wasLast bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if delete(p.waiters, w); len(p.waiters) == 0 && l.current == p {
		l.current = nil
	}
	return len(p.waiters) == 0
}

func (l *listener) fail(p *poll, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == p {
		l.current = nil
	}
	for w := range p.waiters {
		w.failed <- err
	}
}

func (l *listener) run(ctx context.Context, p *poll, through *table) error {
	listenedFiles.Add(1)
	defer listenedFiles.Add(-1)
	var (
		counters = map[string]int64{}
		pace     = pace{interval: shortestListenInterval, woke: time.Now()}
	)
	for storekit.Sleep(ctx, pace.nextSleep()) {
		if listenedTables.Load() > fewTables && !pace.isWorthAQuery(through.watch()) {
			continue
		}
		err := through.read(ctx, func(db *session) {
			var (
				name string
				seq  int64
			)
			clear(counters)
			for range db.rows(countersSQL, nil, &name, &seq) {
				counters[foldCase(name)] += seq
			}
		})
		if endsListening(err) {
			return err
		}
		if err == nil && l.notify(p, counters) {
			pace.interval, pace.woke = shortestListenInterval, time.Now()
		}
	}
	return ctx.Err()
}

func (l *listener) notify(p *poll, counters map[string]int64) (changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for w := range p.waiters {
		if counter := counters[w.table]; counter != w.seen {
			w.seen, changed = counter, true
			w.notify()
		}
	}
	return changed
}

// pace decides when a poll looks.
type pace struct {
	interval time.Duration
	woke     time.Time

	writes           int // As the watch counts them.
	written, queried time.Time
}

// nextSleep slows the polls of quiet files when there are many, to 1,000 a second in all.
func (p *pace) nextSleep() time.Duration {
	sleep, slowest := p.interval, time.Duration(listenedFiles.Load())*time.Millisecond
	p.interval = min(2*sleep, max(longestListenInterval, min(slowest, time.Since(p.woke)/16)))
	if sleep > longestListenInterval && sleep == slowest { // They wake the process once for all.
		return time.Until(time.Now().Add(sleep).Truncate(sleep))
	}
	return sleep
}

// isWorthAQuery is true after the file or its log has been written, and then ever more rarely,
// since a commit becomes visible only after it has been flushed.
func (p *pace) isWorthAQuery(watch *sqlitefile.Watch) bool {
	if watch == nil {
		return true
	}
	now := time.Now()
	if writes, known := watch.Writes(); !known || writes != p.writes || p.written.IsZero() {
		p.writes, p.written = writes, now
	}
	if now.Sub(p.queried) < min(now.Sub(p.written)/2, longestUnqueried) {
		return false
	}
	p.queried = now
	return true
}
