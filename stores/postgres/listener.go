package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// listenTimeout bounds each step of setting up, and each heartbeat.
	listenTimeout = 5 * time.Second
	// heartbeat is how often the connection is tested, by looking all the tables up again.
	heartbeat = 10 * time.Second
)

// listener is the connection on which all the tables of a pool hear notifications.
type listener struct {
	access

	stop    context.CancelFunc
	stopped chan struct{}

	// These are under the lock of the pool's shared state.
	wanted    map[*watch]bool
	changed   bool
	interrupt context.CancelFunc

	// These belong to its goroutine.
	conn     *pgx.Conn
	channels map[string][]*watch
}

// join adds a watch to the pool's listener, which the first one starts and the last one stops.
func (a access) join(w *watch) (leave func(), _ error) {
	all, on := a.connections.shared, a.listenOn()
	all.mu.Lock()
	defer all.mu.Unlock()
	l := all.listeners[a.listenerKey()]
	if l == nil {
		if on.server != nil && !on.server.listening.tryEnter() {
			return nil, errNoRoomToListen
		}
		ctx, stop := context.WithCancel(context.Background())
		l = &listener{access: a, stop: stop, stopped: make(chan struct{}), wanted: map[*watch]bool{}, interrupt: func() {}}
		all.listeners[a.listenerKey()] = l
		go l.run(ctx)
	}
	l.wanted[w], l.changed = true, true
	l.interrupt()
	return func() { l.leave(w) }, nil
}

func (a access) listenerKey() *shared {
	if a.listenConnections == nil {
		return nil
	}
	return a.listenConnections.shared
}

func (l *listener) locked(work func()) {
	l.connections.mu.Lock()
	defer l.connections.mu.Unlock()
	work()
}

func (l *listener) leave(w *watch) {
	var last bool
	l.locked(func() {
		delete(l.wanted, w)
		if last, l.changed = len(l.wanted) == 0, true; last {
			l.retire()
		}
		l.interrupt()
	})
	if last {
		l.stop()
		<-l.stopped
	}
}

// retire unregisters the listener, so that the next watch starts a new one.
func (l *listener) retire() {
	if l.connections.listeners[l.listenerKey()] == l {
		delete(l.connections.listeners, l.listenerKey())
	}
}

// fail ends one watch, and leaves the others alone.
func (l *listener) fail(w *watch, err error) {
	l.locked(func() {
		if l.wanted[w] {
			delete(l.wanted, w)
			w.failed <- err
		}
	})
}

func (l *listener) run(ctx context.Context) {
	defer close(l.stopped)
	err := l.connect(ctx)
	for beat := time.Now().Add(heartbeat); err == nil; {
		due := !time.Now().Before(beat)
		if due {
			beat = time.Now().Add(heartbeat)
		}
		if err = l.review(ctx, due); err == nil {
			err = l.forward(ctx, beat)
		}
	}
	if l.conn != nil {
		closeSoon(ctx, l.conn)
	}
	if server := l.listenOn().server; server != nil {
		server.listening.leave()
	}
	var orphans []*watch
	l.locked(func() {
		l.retire()
		orphans = slices.Collect(maps.Keys(l.wanted))
	})
	for _, w := range orphans {
		l.fail(w, err)
	}
}

// connect opens the connection, and checks that a test notification from the main pool arrives on it.
func (l *listener) connect(ctx context.Context) error {
	// Hundreds of stores that start at once may be ahead in the pool's queue.
	opening, cancel := context.WithTimeout(ctx, 2*heartbeat)
	defer cancel()
	pooled, err := l.listenOn().acquire(opening)
	if err != nil {
		return err
	}
	l.conn = pooled.keep()
	var backend uint32
	if err := l.query(ctx, into(&backend), "SELECT pg_backend_pid()"); err != nil {
		return err
	}
	if l.listenConnections == nil && backend != l.conn.PgConn().PID() {
		// A pooler gives its clients made-up process IDs. A LISTEN through it would stay on a server
		// connection, and send notifications to that connection's next client.
		return fmt.Errorf("%w: the connection goes through a pooler; give a direct or session-mode one as ListenPool (--wake-url)", evtoutbox.ErrSetup)
	}
	channel := "evtoutbox_test_" + strings.ToLower(rand.Text())
	if err := l.exec(ctx, "LISTEN "+channel); err != nil {
		return err
	}
	other, err := l.connections.acquire(opening)
	if err != nil {
		return err
	}
	_, err = other.Exec(opening, "NOTIFY "+channel)
	if other.release(); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	heard, err := l.next(waiting)
	if err = cmp.Or(err, l.exec(ctx, "UNLISTEN *")); err != nil || heard != nil {
		return err
	}
	return fmt.Errorf(
		"%w: a test notification was not heard; ListenPool (--wake-url) must reach the same database, and not through a transaction-mode pooler", evtoutbox.ErrSetup)
}

// channelsSQL returns the OID of each table, or zero, and whether the table has the trigger. It reads
// only the catalog, so that a problem with one table does not fail the others.
const channelsSQL = `
SELECT coalesce(relation, 0)::bigint, (SELECT true FROM pg_trigger WHERE tgrelid = relation AND tgname = 'evtoutbox_notify') IS TRUE
FROM (
    SELECT place, CASE WHEN schema = '' THEN to_regclass(quote_ident(name))::oid ELSE (
        SELECT oid FROM pg_class WHERE relname = name::name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = schema::name)
    ) END AS relation
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS given (schema, name, place)
    OFFSET 0
) AS found
ORDER BY place`

type foundTable struct {
	OID      int64
	Notifies bool
}

// review starts listening for new watches, and stops for those that have left. With all, it also fails
// the watches whose tables were dropped, replaced or lost their trigger.
func (l *listener) review(ctx context.Context, all bool) error {
	var wanted map[*watch]bool
	l.locked(func() { wanted, l.changed = maps.Clone(l.wanted), false })
	channels, before := map[string][]*watch{}, map[*watch]string{}
	for channel, watches := range l.channels {
		for _, w := range watches {
			if before[w] = channel; wanted[w] && !all {
				channels[channel] = append(channels[channel], w)
				delete(wanted, w)
			}
		}
	}
	asked := slices.Collect(maps.Keys(wanted))
	var found []foundTable
	if len(asked) > 0 {
		schemas, tables := column(asked, func(w *watch) string { return w.names.schema }), column(asked, func(w *watch) string { return w.names.table })
		if err := l.query(ctx, allInto(&found, pgx.RowToStructByPos[foundTable]), channelsSQL, schemas, tables); err != nil {
			return err
		}
	}
	var joined []*watch
	for i, w := range asked {
		switch channel := fmt.Sprint("evtoutbox_", found[i].OID); {
		case found[i].OID == 0:
			l.fail(w, fmt.Errorf("%w: there is no table %s; %s", evtoutbox.ErrSetup, w.names.qualified(""), w.names.missingRemedy()))
		case !found[i].Notifies:
			l.fail(w, fmt.Errorf("%w: %s has no wake-up trigger; create it as `evtoutbox migrate --print` shows, or set NoNotify (--no-notify)",
				evtoutbox.ErrSetup, w.names.qualified("")))
		case cmp.Or(before[w], channel) != channel:
			l.fail(w, errors.New("the table has been replaced"))
		default:
			if channels[channel] = append(channels[channel], w); before[w] == "" {
				joined = append(joined, w)
			}
		}
	}
	if err := l.switchTo(ctx, channels); err != nil {
		return err
	}
	for _, w := range joined {
		w.notify(true)
	}
	return nil
}

func (l *listener) switchTo(ctx context.Context, channels map[string][]*watch) error {
	var commands []string
	for channel := range l.channels {
		if channels[channel] == nil {
			commands = append(commands, "UNLISTEN "+channel)
		}
	}
	for channel := range channels {
		if l.channels[channel] == nil {
			commands = append(commands, "LISTEN "+channel)
		}
	}
	if l.channels = channels; len(commands) == 0 {
		return nil
	}
	return l.exec(ctx, strings.Join(commands, ";"))
}

// forward delivers notifications until the time, or until a watch comes or goes.
func (l *listener) forward(ctx context.Context, until time.Time) error {
	waiting, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	l.locked(func() {
		if l.interrupt = cancel; l.changed {
			cancel()
		}
	})
	for {
		heard, err := l.next(waiting)
		if heard == nil {
			return cmp.Or(ctx.Err(), err)
		}
		for _, w := range l.channels[heard.Channel] {
			// A queue's notification has a payload. Every commit on a queue notifies, so it needs no
			// recheck.
			w.notify(heard.Payload == "")
		}
	}
}

// next returns neither a notification nor an error if the context ends first.
func (l *listener) next(ctx context.Context) (*pgconn.Notification, error) {
	heard, err := l.conn.WaitForNotification(ctx)
	if ctx.Err() != nil && !l.conn.IsClosed() {
		err = nil
	}
	return heard, err
}

func (l *listener) exec(ctx context.Context, sql string) error {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	_, err := l.conn.Exec(ctx, sql)
	return err
}

func (l *listener) query(ctx context.Context, read reader, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	rows, _ := l.conn.Query(ctx, sql, slices.Concat(unprepared, args)...)
	return read(rows)
}
