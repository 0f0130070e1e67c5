package webhook

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http/httptrace"
	"reflect"
	"strings"
	"sync"
	"time"
)

const (
	// probeAfter is how long requests wait, with no reply to any, before the link is probed.
	probeAfter   = time.Second
	probeTimeout = 2 * time.Second
	probePause   = 100 * time.Millisecond

	// lateReplyWait lets a reply that was sent just before a probe's answer arrive.
	lateReplyWait = 200 * time.Millisecond

	// patienceKept is how long an endpoint that has proved to stall is not cut off.
	patienceKept = time.Minute

	// maxCutOff bounds the IDs remembered, since another relay may deliver their messages.
	maxCutOff = 4096
)

var errLinkHealed = errors.New("the link went silent, and works again on a new connection")

// A linkWatch tells a silent link from a slow endpoint. While requests go unanswered
// it probes with new connections. If probes have no answer either, the link is silent.
// When one is answered again, the requests from before are cut off, to be sent anew.
//
// An endpoint with no thread to spare looks the same, and would be cut off for ever.
// So a second silence during the same message is put down to the endpoint.
type linkWatch struct {
	// probe reports whether anything answered before the context ended.
	probe func(ctx context.Context, last route) bool

	mu        sync.Mutex
	waiting   map[*exchange]struct{}
	watching  bool
	lastReply time.Time
	lastRoute route
	// doubtedSince is when the first probe began that has had no answer, and silentUntil
	// is when the last of those gave up. Both are zero while the link is known to work.
	doubtedSince, silentUntil time.Time

	cutOff       map[string]bool // The IDs of messages that were, and have had no reply since.
	patientUntil time.Time
}

// A route is where a request's connection led: to the endpoint or to a proxy.
type route struct {
	hostPort string
	socket   string // The IP address and port, if it is known.
}

// An exchange is a request in flight. The watch's mutex guards it.
type exchange struct {
	id         string // The message's.
	began      time.Time
	connSince  time.Time // The connection is at least this old.
	cancel     context.CancelCauseFunc
	conn       net.Conn // Beneath any TLS, whose farewell could block a Close.
	connecting bool     // It has no connection, so nothing is sent.
	dialing    bool     // It is not merely waiting for a free one.
}

// begin returns the context to send with. Call end, and cancel once the reply is read.
func (w *linkWatch) begin(ctx context.Context, id string) (context.Context, *exchange) {
	e := &exchange{id: id, began: time.Now()}
	ctx, e.cancel = context.WithCancelCause(ctx)
	locked := func(change func()) {
		w.mu.Lock()
		defer w.mu.Unlock()
		change()
	}
	locked(func() {
		if w.waiting[e] = struct{}{}; !w.watching {
			w.watching = true
			time.AfterFunc(probePause, w.watch)
		}
	})
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(hostPort string) { locked(func() { e.connecting, w.lastRoute.hostPort = true, hostPort }) },
		GotConn: func(got httptrace.GotConnInfo) {
			locked(func() {
				e.connecting, e.conn, e.connSince = false, got.Conn, time.Now().Add(-got.IdleTime)
				if secured, ok := got.Conn.(*tls.Conn); ok {
					e.conn = secured.NetConn()
				}
				if _, ok := e.conn.(*net.TCPConn); ok && (!got.Reused || w.lastRoute.socket == "") {
					w.lastRoute.socket = e.conn.RemoteAddr().String()
				}
			})
		},
		ConnectStart: func(network, address string) {
			locked(func() {
				if e.dialing = true; strings.HasPrefix(network, "tcp") {
					w.lastRoute.socket = address
				}
			})
		},
		TLSHandshakeStart: func() { locked(func() { e.dialing = true }) },
	}), e
}

// An ending is what is known of the link when a request ends.
type ending struct {
	conn       net.Conn
	connecting bool
	silent     bool // Probes go unanswered.
	alone      bool // No request has had a reply since this one began.
}

func (w *linkWatch) end(e *exchange, replied bool) ending {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.waiting, e)
	if replied {
		w.lastReply = time.Now()
		delete(w.cutOff, e.id)
		if w.predatesDoubt(e) { // The endpoint was only too busy to take a new connection.
			w.doubtedSince, w.silentUntil = time.Time{}, time.Time{}
		}
	}
	// A request that ends sooner starts no probe, so the silence may be long over.
	silent := !w.silentUntil.IsZero() && time.Since(e.began) > probePause
	return ending{conn: e.conn, connecting: e.connecting, silent: silent, alone: w.lastReply.Before(e.began)}
}

// predatesDoubt reports whether a request or its connection is older than the first
// unanswered probe. A reply on a newer one may mean that a silent link has healed.
func (w *linkWatch) predatesDoubt(e *exchange) bool {
	if w.doubtedSince.IsZero() {
		return false
	}
	if e.began.Before(w.doubtedSince) || e.conn != nil && e.connSince.Before(w.doubtedSince) {
		return true
	}
	if e.conn == nil || !reflect.ValueOf(e.conn).Comparable() { // A dialer's own type could make == panic.
		return false
	}
	for other := range w.waiting { // HTTP/2 shares connections.
		if other.conn == e.conn && other.connSince.Before(w.doubtedSince) {
			return true
		}
	}
	return false
}

// watch runs again and again for as long as any request waits.
func (w *linkWatch) watch() {
	pause := probePause
	if last, due := w.probeIsDue(); due {
		began := time.Now()
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		answered := w.probe(ctx, last)
		cancel()
		if answered {
			time.Sleep(lateReplyWait)
			w.cutStranded(began)
			pause = probeAfter
		} else {
			w.noteSilence()
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watching = len(w.waiting) > 0; w.watching {
		time.AfterFunc(pause, w.watch)
	}
}

func (w *linkWatch) probeIsDue() (last route, due bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	silent := !w.silentUntil.IsZero()
	if w.lastRoute.hostPort == "" || !silent && time.Since(w.lastReply) < probeAfter {
		return route{}, false
	}
	for e := range w.waiting {
		if silent || time.Since(e.began) >= probeAfter {
			w.doubtedSince = cmp.Or(w.doubtedSince, time.Now())
			return w.lastRoute, true
		}
	}
	return route{}, false
}

func (w *linkWatch) noteSilence() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.doubtedSince.IsZero() {
		w.silentUntil = time.Now()
	}
}

// cutStranded follows a probe that was answered.
func (w *linkWatch) cutStranded(probeBegan time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var sent []*exchange
	for e := range w.waiting {
		stranded := e.began.Before(w.silentUntil)
		switch {
		case e.connecting && (stranded || e.dialing && probeBegan.Sub(e.began) >= probeAfter):
			e.cancel(errLinkHealed)
		case stranded && w.cutOff[e.id]:
			w.patientUntil = time.Now().Add(patienceKept)
		case stranded:
			sent = append(sent, e)
		}
	}
	if time.Now().After(w.patientUntil) {
		if len(w.cutOff) > maxCutOff {
			clear(w.cutOff)
		}
		for _, e := range sent {
			w.cutOff[e.id] = true
			e.cancel(errLinkHealed)
		}
	}
	w.doubtedSince, w.silentUntil = time.Time{}, time.Time{}
}
