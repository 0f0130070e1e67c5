package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/receiverkit"
)

// Each request tells the broker how long it may take, and franz-go waits ten seconds more for
// the reply. That is too long for a silent connection, but a short fixed limit would fail a
// slow one. So a connection is dropped when no byte moves for a grace period, which grows if
// replies keep arriving late.
const (
	shortestGrace = 1500 * time.Millisecond
	longestGrace  = 10 * time.Second
	graceKept     = time.Minute // After the last sign that it was needed.

	// refuseFor is how long dials to a silent broker fail at once. The client sends a broker's
	// requests one by one and dials for each, so a request for the new leaders could otherwise
	// queue behind ten slow dials.
	refuseFor = 250 * time.Millisecond

	writeChunk = 256 << 10
)

var errSilent = errors.New("the broker did not answer the last connection")

type dialFunc = func(ctx context.Context, network, host string) (net.Conn, error)

// A connSet holds the connections of one client.
type connSet struct {
	ctx      context.Context
	dialer   dialFunc
	overhead time.Duration // What the client adds to a request's own time.

	mu        sync.Mutex // It guards each watchedConn too.
	open      map[*watchedConn]struct{}
	silentAt  map[string]time.Time     // When a new connection to the host last went unanswered.
	dialTook  map[string]time.Duration // How long the host's last answer to a dial took.
	slowGrace time.Duration
	slowUntil time.Time
	firstLate time.Time // When the first of a run of late replies came.
}

func newConnSet(ctx context.Context, dialer dialFunc, overhead time.Duration) *connSet {
	return &connSet{ctx: ctx, dialer: dialer, overhead: overhead,
		open: map[*watchedConn]struct{}{}, silentAt: map[string]time.Time{}, dialTook: map[string]time.Duration{}}
}

// dial connects to a broker. For a host that it has dialled before, it waits only the grace
// period, or twice as long as the last dial took. A vanished host or a frozen broker may never
// answer, and the client's requests for new leaders wait behind each dial.
func (ls *connSet) dial(ctx context.Context, network, host string) (net.Conn, error) {
	// The client takes this for a refusal, and asks another broker.
	refusal := &net.OpError{Op: "dial", Net: network, Err: fmt.Errorf("%s: %w", host, errSilent)}
	var overdue <-chan time.Time
	ls.mu.Lock()
	silent := time.Since(ls.silentAt[host]) < refuseFor
	if took, tried := ls.dialTook[host]; tried {
		overdue = time.After(max(ls.grace(time.Now()), 2*took))
	}
	ls.mu.Unlock()
	if silent {
		return nil, refusal
	}

	var conn net.Conn
	outcome, left := make(chan error), make(chan struct{})
	defer close(left)
	go func() { // It continues after a timeout, to learn whether the host was only slow.
		var err error
		conn, err = ls.timeDial(network, host)
		select {
		case outcome <- err:
		case <-left:
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	var err error
	select {
	case err = <-outcome:
	case <-overdue:
		err = refusal
	case <-ctx.Done():
		return nil, &net.OpError{Op: "dial", Net: network, Err: ctx.Err()}
	}

	ls.mu.Lock()
	defer ls.mu.Unlock()
	if err != nil {
		if errors.Is(err, errSilent) || isTimeout(err) {
			ls.silentAt[host] = time.Now()
		}
		return nil, err
	}
	l := &watchedConn{Conn: conn, connSet: ls, host: host}
	ls.open[l] = struct{}{}
	return l, nil
}

func (ls *connSet) timeDial(network, host string) (net.Conn, error) {
	began := time.Now()
	conn, err := receiverkit.Hedge(ls.ctx,
		func(ctx context.Context) (net.Conn, error) { return ls.dialer(ctx, network, host) },
		func(spare net.Conn) { _ = spare.Close() })
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if !isTimeout(err) {
		ls.dialTook[host] = time.Since(began)
	} else if _, tried := ls.dialTook[host]; !tried {
		ls.dialTook[host] = 0
	}
	return conn, err
}

func isTimeout(err error) bool {
	failed, ok := errors.AsType[net.Error](err)
	return ok && failed.Timeout()
}

func (ls *connSet) grace(now time.Time) time.Duration {
	if now.Before(ls.slowUntil) {
		return ls.slowGrace
	}
	return shortestGrace
}

// noteDelay raises the grace period after a live broker has answered late by delay.
func (ls *connSet) noteDelay(delay time.Duration) {
	if now := time.Now(); 2*delay > shortestGrace {
		ls.slowGrace, ls.slowUntil = min(max(2*delay, ls.grace(now)), ls.overhead), now.Add(graceKept)
	}
}

// noteLateReply records a reply that came after its connection was dropped. A broker that wakes
// from a pause sends many at once, so it counts as slow only if a later request is late too.
func (ls *connSet) noteLateReply(asked, due time.Time) {
	switch now := time.Now(); {
	case asked.After(ls.firstLate.Add(ls.overhead)):
		ls.firstLate = now
	case asked.After(ls.firstLate):
		ls.noteDelay(now.Sub(due))
	}
}

// closeQuietSince closes every connection that has been quiet since then, so that the client
// need not time out on each in turn. The client redials any that was alive.
func (ls *connSet) closeQuietSince(since time.Time, except *watchedConn) {
	for l := range ls.open {
		if l != except && !l.heard.IsZero() && l.heard.Before(since) && l.overdue.IsZero() {
			go l.Conn.Close() // Sending TLS's close_notify can block.
		}
	}
}

// A watchedConn is a connection that times out early when silent. The client sets a deadline
// before each request and reply.
type watchedConn struct {
	net.Conn
	connSet *connSet
	host    string

	readBy, writeBy time.Time     // The client's deadlines.
	allowed         time.Duration // The time that the request gave the broker.
	heard           time.Time     // When bytes last came.
	asked, overdue  time.Time     // When a reply was first awaited and when it was due, once it has been given up.
}

func (l *watchedConn) SetDeadline(deadline time.Time) error {
	return errors.Join(l.SetReadDeadline(deadline), l.SetWriteDeadline(deadline))
}

func (l *watchedConn) SetReadDeadline(deadline time.Time) error {
	l.connSet.mu.Lock()
	defer l.connSet.mu.Unlock()
	l.readBy, l.allowed = deadline, 0
	if !deadline.IsZero() {
		l.allowed = max(time.Until(deadline)-l.connSet.overhead, 0)
	}
	return l.Conn.SetReadDeadline(deadline)
}

func (l *watchedConn) SetWriteDeadline(deadline time.Time) error {
	l.connSet.mu.Lock()
	defer l.connSet.mu.Unlock()
	l.writeBy = deadline
	return l.Conn.SetWriteDeadline(deadline)
}

// setEarlierDeadline sets our deadline or the client's, whichever is earlier, and reports
// whether it set ours.
func setEarlierDeadline(set func(time.Time) error, ours, clients time.Time) bool {
	sooner := ours.Before(clients)
	if !sooner {
		ours = clients
	}
	_ = set(ours) // It fails only on a closed connection, as the next call will.
	return sooner
}

func (l *watchedConn) Read(p []byte) (int, error) {
	ls, began := l.connSet, time.Now()
	ls.mu.Lock()
	due, clients := began.Add(l.allowed), l.readBy
	shortened := setEarlierDeadline(l.Conn.SetReadDeadline, due.Add(ls.grace(began)), clients)
	ls.mu.Unlock()

	n, err := l.Conn.Read(p)

	ls.mu.Lock()
	defer ls.mu.Unlock()
	if n > 0 {
		l.heard = time.Now()
		ls.noteDelay(l.heard.Sub(due))
	} else if interrupted := !l.readBy.Equal(clients); shortened && !interrupted && errors.Is(err, os.ErrDeadlineExceeded) {
		if l.asked, l.overdue = began, due; l.heard.IsZero() {
			ls.silentAt[l.host] = time.Now()
		} else {
			ls.closeQuietSince(began, l)
		}
	}
	return n, err
}

func (l *watchedConn) Write(p []byte) (written int, err error) {
	ls := l.connSet
	for chunk := range slices.Chunk(p, writeChunk) {
		began := time.Now()
		ls.mu.Lock()
		setEarlierDeadline(l.Conn.SetWriteDeadline, began.Add(ls.grace(began)), l.writeBy)
		ls.mu.Unlock()

		n, err := l.Conn.Write(chunk)
		written += n
		if took := time.Since(began); 2*took > shortestGrace {
			// An unfinished request gets no late reply to show that the broker was alive, so
			// assume that it is slow.
			ls.mu.Lock()
			ls.noteDelay(took)
			ls.mu.Unlock()
		}
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (l *watchedConn) Close() error {
	ls := l.connSet
	ls.mu.Lock()
	_, wasOpen := ls.open[l]
	delete(ls.open, l)
	asked, due := l.asked, l.overdue
	ls.mu.Unlock()
	if due.IsZero() {
		return l.Conn.Close()
	}
	if wasOpen {
		go l.awaitLateReply(asked, due)
	}
	return nil
}

func (l *watchedConn) awaitLateReply(asked, due time.Time) {
	ls := l.connSet
	defer l.Conn.Close()
	defer context.AfterFunc(ls.ctx, func() { _ = l.Conn.Close() })()
	_ = l.Conn.SetReadDeadline(due.Add(ls.overhead))
	if n, _ := l.Conn.Read(make([]byte, 1)); n > 0 {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		ls.noteLateReply(asked, due)
	}
}
