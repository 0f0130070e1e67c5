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

// A request tells the broker how long it may take. franz-go allows ten seconds more for
// the whole reply, which is too long to wait on a silent link, and one fixed time cannot
// also suit a slow one. So a connection is given up when no byte moves for a short
// grace, and the grace grows when replies keep turning out to have been only late.
const (
	shortestGrace = 1500 * time.Millisecond
	longestGrace  = 10 * time.Second
	graceKept     = time.Minute // After the last sign that it was needed.

	// The client takes a broker's requests in turn, and dials again for each. If each dial waited
	// on a silent broker, a request for the new leaders could queue behind ten of them.
	refuseFor = 250 * time.Millisecond

	writeChunk = 256 << 10
)

var errSilent = errors.New("the broker did not answer the last connection")

type dialFunc = func(ctx context.Context, network, host string) (net.Conn, error)

// links are the connections of one client.
type links struct {
	ctx      context.Context
	dialer   dialFunc
	overhead time.Duration // What the client adds to a request's own time.

	mu        sync.Mutex // It guards each link too.
	open      map[*link]struct{}
	silentAt  map[string]time.Time     // When a new connection to the host last went unanswered.
	dialTook  map[string]time.Duration // How long the host's last answer to a dial took.
	slowGrace time.Duration
	slowUntil time.Time
	firstLate time.Time // When the first of a run of late replies came.
}

func newLinks(ctx context.Context, dialer dialFunc, overhead time.Duration) *links {
	return &links{ctx: ctx, dialer: dialer, overhead: overhead,
		open: map[*link]struct{}{}, silentAt: map[string]time.Time{}, dialTook: map[string]time.Duration{}}
}

// dial gives a host that it has tried before only the grace, or twice the time that it last
// needed. A vanished host takes no connection, nor does a frozen broker once its queue is
// full, and the client's requests for new leaders wait behind each dial.
func (ls *links) dial(ctx context.Context, network, host string) (net.Conn, error) {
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
	go func() { // It goes on alone, to learn whether the host was only slow.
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
	l := &link{Conn: conn, links: ls, host: host}
	ls.open[l] = struct{}{}
	return l, nil
}

func (ls *links) timeDial(network, host string) (net.Conn, error) {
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

func (ls *links) grace(now time.Time) time.Duration {
	if now.Before(ls.slowUntil) {
		return ls.slowGrace
	}
	return shortestGrace
}

// noteDelay takes how much longer than its request's own time a live broker took.
func (ls *links) noteDelay(delay time.Duration) {
	if now := time.Now(); 2*delay > shortestGrace {
		ls.slowGrace, ls.slowUntil = min(max(2*delay, ls.grace(now)), ls.overhead), now.Add(graceKept)
	}
}

// noteLateReply takes a reply that had been given up. A broker that wakes from a pause sends
// many at once, and is not slow unless a request that it gets afterwards is late too.
func (ls *links) noteLateReply(asked, due time.Time) {
	switch now := time.Now(); {
	case asked.After(ls.firstLate.Add(ls.overhead)):
		ls.firstLate = now
	case asked.After(ls.firstLate):
		ls.noteDelay(now.Sub(due))
	}
}

// closeQuietSince spares the client finding each dead connection in turn. It dials
// again for any that was alive.
func (ls *links) closeQuietSince(since time.Time, except *link) {
	for l := range ls.open {
		if l != except && !l.heard.IsZero() && l.heard.Before(since) && l.overdue.IsZero() {
			go l.Conn.Close() // TLS's farewell can block.
		}
	}
}

// A link is one connection. The client sets a deadline before each request and reply.
type link struct {
	net.Conn
	links *links
	host  string

	readBy, writeBy time.Time     // The client's deadlines.
	allowed         time.Duration // The time that the request gave the broker.
	heard           time.Time     // When bytes last came.
	asked, overdue  time.Time     // When a reply was first awaited and when it was due, once it has been given up.
}

func (l *link) SetDeadline(deadline time.Time) error {
	return errors.Join(l.SetReadDeadline(deadline), l.SetWriteDeadline(deadline))
}

func (l *link) SetReadDeadline(deadline time.Time) error {
	l.links.mu.Lock()
	defer l.links.mu.Unlock()
	l.readBy, l.allowed = deadline, 0
	if !deadline.IsZero() {
		l.allowed = max(time.Until(deadline)-l.links.overhead, 0)
	}
	return l.Conn.SetReadDeadline(deadline)
}

func (l *link) SetWriteDeadline(deadline time.Time) error {
	l.links.mu.Lock()
	defer l.links.mu.Unlock()
	l.writeBy = deadline
	return l.Conn.SetWriteDeadline(deadline)
}

// tighten sets a deadline if it is sooner than the client's, and reports whether it is.
func tighten(set func(time.Time) error, ours, clients time.Time) bool {
	sooner := ours.Before(clients)
	if !sooner {
		ours = clients
	}
	_ = set(ours) // It fails only on a closed connection, as the next call will.
	return sooner
}

func (l *link) Read(p []byte) (int, error) {
	ls, began := l.links, time.Now()
	ls.mu.Lock()
	due, clients := began.Add(l.allowed), l.readBy
	tightened := tighten(l.Conn.SetReadDeadline, due.Add(ls.grace(began)), clients)
	ls.mu.Unlock()

	n, err := l.Conn.Read(p)

	ls.mu.Lock()
	defer ls.mu.Unlock()
	if n > 0 {
		l.heard = time.Now()
		ls.noteDelay(l.heard.Sub(due))
	} else if interrupted := !l.readBy.Equal(clients); tightened && !interrupted && errors.Is(err, os.ErrDeadlineExceeded) {
		if l.asked, l.overdue = began, due; l.heard.IsZero() {
			ls.silentAt[l.host] = time.Now()
		} else {
			ls.closeQuietSince(began, l)
		}
	}
	return n, err
}

func (l *link) Write(p []byte) (written int, err error) {
	ls := l.links
	for chunk := range slices.Chunk(p, writeChunk) {
		began := time.Now()
		ls.mu.Lock()
		tighten(l.Conn.SetWriteDeadline, began.Add(ls.grace(began)), l.writeBy)
		ls.mu.Unlock()

		n, err := l.Conn.Write(chunk)
		written += n
		if took := time.Since(began); 2*took > shortestGrace {
			// Half a request gets no late reply, so slowness has the benefit of the doubt.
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

func (l *link) Close() error {
	ls := l.links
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

func (l *link) awaitLateReply(asked, due time.Time) {
	ls := l.links
	defer l.Conn.Close()
	defer context.AfterFunc(ls.ctx, func() { _ = l.Conn.Close() })()
	_ = l.Conn.SetReadDeadline(due.Add(ls.overhead))
	if n, _ := l.Conn.Read(make([]byte, 1)); n > 0 {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		ls.noteLateReply(asked, due)
	}
}
