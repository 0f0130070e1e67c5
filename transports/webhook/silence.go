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

	// stallGrace is how long no request is cancelled, after an endpoint has proved to stall.
	stallGrace = time.Minute

	// maxCutOff bounds the IDs remembered, since another relay may deliver their messages.
	maxCutOff = 4096
)

var errLinkHealed = errors.New("the link went silent, and works again on a new connection")

// A linkWatch tells a silent network from a slow endpoint. While requests go unanswered, it
// probes with new connections. If the probes get no answer either, the network is silent. When
// a probe is answered again, the older requests are cancelled so that they can be sent again.
//
// An endpoint with no free thread looks the same, and its requests would be cancelled for ever.
// So a second silence during the same message is blamed on the endpoint.
type linkWatch struct {
	// probe reports whether anything answered before the context ended.
	probe func(ctx context.Context, last dialTarget) bool

	mu         sync.Mutex
	waiting    map[*activeRequest]struct{}
	watching   bool
	lastReply  time.Time
	lastTarget dialTarget
	// probingSince is when the first probe began that has had no answer, and silentUntil
	// is when the last of those gave up. Both are zero while the link is known to work.
	probingSince, silentUntil time.Time

	cutOff        map[string]bool // The IDs of messages that were cancelled, and have had no reply since.
	noCancelUntil time.Time
}

// A dialTarget is what a request connected to: the endpoint or a proxy.
type dialTarget struct {
	hostPort string
	socket   string // The IP address and port, if it is known.
}

// An activeRequest is a request in flight. The linkWatch's mutex guards it.
type activeRequest struct {
	id         string // The message's.
	began      time.Time
	connSince  time.Time // The connection is at least this old.
	cancel     context.CancelCauseFunc
	conn       net.Conn // Beneath any TLS, whose close_notify could block a Close.
	connecting bool     // It has no connection, so nothing is sent.
	dialing    bool     // It is not merely waiting for a free one.
}

// begin returns the context to send with. Call end, and cancel once the reply is read.
func (w *linkWatch) begin(ctx context.Context, id string) (context.Context, *activeRequest) {
	e := &activeRequest{id: id, began: time.Now()}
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
		GetConn: func(hostPort string) { locked(func() { e.connecting, w.lastTarget.hostPort = true, hostPort }) },
		GotConn: func(got httptrace.GotConnInfo) {
			locked(func() {
				e.connecting, e.conn, e.connSince = false, got.Conn, time.Now().Add(-got.IdleTime)
				if secured, ok := got.Conn.(*tls.Conn); ok {
					e.conn = secured.NetConn()
				}
				if _, ok := e.conn.(*net.TCPConn); ok && (!got.Reused || w.lastTarget.socket == "") {
					w.lastTarget.socket = e.conn.RemoteAddr().String()
				}
			})
		},
		ConnectStart: func(network, address string) {
			locked(func() {
				if e.dialing = true; strings.HasPrefix(network, "tcp") {
					w.lastTarget.socket = address
				}
			})
		},
		TLSHandshakeStart: func() { locked(func() { e.dialing = true }) },
	}), e
}

// A linkState is what is known of the network when a request ends.
type linkState struct {
	conn       net.Conn
	connecting bool
	silent     bool // Probes go unanswered.
	alone      bool // No request has had a reply since this one began.
}

func (w *linkWatch) end(e *activeRequest, replied bool) linkState {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.waiting, e)
	if replied {
		w.lastReply = time.Now()
		delete(w.cutOff, e.id)
		if w.predatesFailedProbe(e) { // The endpoint was only too busy to take a new connection.
			w.probingSince, w.silentUntil = time.Time{}, time.Time{}
		}
	}
	// A request that ends sooner starts no probe, so the silence may be long over.
	silent := !w.silentUntil.IsZero() && time.Since(e.began) > probePause
	return linkState{conn: e.conn, connecting: e.connecting, silent: silent, alone: w.lastReply.Before(e.began)}
}

// predatesFailedProbe reports whether a request or its connection is older than the first
// unanswered probe. A reply on a newer one may mean that a silent link has healed.
func (w *linkWatch) predatesFailedProbe(e *activeRequest) bool {
	if w.probingSince.IsZero() {
		return false
	}
	if e.began.Before(w.probingSince) || e.conn != nil && e.connSince.Before(w.probingSince) {
		return true
	}
	if e.conn == nil || !reflect.ValueOf(e.conn).Comparable() { // A dialer's own type could make == panic.
		return false
	}
	for other := range w.waiting { // HTTP/2 shares connections.
		if other.conn == e.conn && other.connSince.Before(w.probingSince) {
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
			w.cancelStranded(began)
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

func (w *linkWatch) probeIsDue() (last dialTarget, due bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	silent := !w.silentUntil.IsZero()
	if w.lastTarget.hostPort == "" || !silent && time.Since(w.lastReply) < probeAfter {
		return dialTarget{}, false
	}
	for e := range w.waiting {
		if silent || time.Since(e.began) >= probeAfter {
			w.probingSince = cmp.Or(w.probingSince, time.Now())
			return w.lastTarget, true
		}
	}
	return dialTarget{}, false
}

func (w *linkWatch) noteSilence() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.probingSince.IsZero() {
		w.silentUntil = time.Now()
	}
}

// cancelStranded cancels the requests that began before or during a silence, once a probe has
// been answered.
func (w *linkWatch) cancelStranded(probeBegan time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var sent []*activeRequest
	for e := range w.waiting {
		stranded := e.began.Before(w.silentUntil)
		switch {
		case e.connecting && (stranded || e.dialing && probeBegan.Sub(e.began) >= probeAfter):
			e.cancel(errLinkHealed)
		case stranded && w.cutOff[e.id]:
			w.noCancelUntil = time.Now().Add(stallGrace)
		case stranded:
			sent = append(sent, e)
		}
	}
	if time.Now().After(w.noCancelUntil) {
		if len(w.cutOff) > maxCutOff {
			clear(w.cutOff)
		}
		for _, e := range sent {
			w.cutOff[e.id] = true
			e.cancel(errLinkHealed)
		}
	}
	w.probingSince, w.silentUntil = time.Time{}, time.Time{}
}
