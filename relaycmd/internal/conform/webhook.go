package conform

import (
	"crypto/rand"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/ledger"
)

// webhook is a trial's destination. It records each request, and answers as its
// script says.
type webhook struct {
	server *http.Server
	ledger *ledger.Ledger
	// Its URLs are hard to guess, so that no other program's request is held against a relay.
	origin, path string

	mu        sync.Mutex
	script    func(*request) reply
	names     map[string]string // by ID
	requests  []*request
	byName    map[string][]*request
	strangers []string
}

// request is one attempt by a relay.
type request struct {
	name    string
	attempt int // From one.
	relay   int // An index of trial.relays.
	at      time.Time
	method  string
	header  http.Header
	body    []byte

	release chan reply
}

// reply is how to answer. With no status, the request hangs until it is released.
type reply struct {
	status int
	delay  time.Duration
	header http.Header
}

func accept() reply { return reply{status: http.StatusOK} }
func hang() reply   { return reply{} }

// hangOn is a script that accepts all but one message.
func hangOn(name string) func(*request) reply {
	return func(r *request) reply {
		if r.name == name {
			return hang()
		}
		return accept()
	}
}

// answer releases a request that hangs.
func (r *request) answer(status int) { r.release <- reply{status: status} }

const maxBodyBytes = 9 << 20

func listen(l *ledger.Ledger) (*webhook, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w := &webhook{
		ledger: l, origin: "http://" + listener.Addr().String(), path: "/" + rand.Text()[:10] + "/",
		names: map[string]string{}, byName: map[string][]*request{},
		script: func(*request) reply { return accept() },
	}
	w.server = &http.Server{Handler: w, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = w.server.Serve(listener) }()
	return w, nil
}

func (w *webhook) close() { _ = w.server.Close() }

func (w *webhook) urlFor(relay int) string { return w.origin + w.path + strconv.Itoa(relay) }

// follow sets the script, which is called for one request at a time.
func (w *webhook) follow(script func(*request) reply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.script = script
}

func (w *webhook) expect(id, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.names[id] = name
}

func (w *webhook) ServeHTTP(out http.ResponseWriter, in *http.Request) {
	number, ours := strings.CutPrefix(in.URL.Path, w.path)
	relay, err := strconv.Atoi(number)
	body, readErr := io.ReadAll(io.LimitReader(in.Body, maxBodyBytes))
	if !ours || err != nil || readErr != nil {
		out.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	r := &request{relay: relay, at: time.Now(), method: in.Method, header: in.Header, body: body, release: make(chan reply, 1)}
	answer := w.admit(r)
	var delayed <-chan time.Time
	if answer.status != 0 {
		delayed = time.After(answer.delay)
	}
	select {
	case <-delayed:
	case answer = <-r.release:
	case <-in.Context().Done():
		panic(http.ErrAbortHandler) // To return would be to answer 200.
	}
	if answer.status/100 == 2 {
		w.ledger.Arrived(r.name)
	}
	maps.Copy(out.Header(), answer.header)
	out.WriteHeader(answer.status)
}

func (w *webhook) admit(r *request) reply {
	w.mu.Lock()
	defer w.mu.Unlock()
	id := r.header.Get(evtoutbox.HeaderID)
	if r.name = w.names[id]; r.name == "" {
		// A relay that ignores EVTOUTBOX_TABLE may be sending someone's real messages.
		// This answer neither loses them nor uses their budget.
		w.strangers = append(w.strangers, id)
		return reply{status: http.StatusServiceUnavailable}
	}
	w.requests, w.byName[r.name] = append(w.requests, r), append(w.byName[r.name], r)
	r.attempt = len(w.byName[r.name])
	return w.script(r)
}

func (w *webhook) stranger() (id string, found bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.strangers) == 0 {
		return "", false
	}
	return w.strangers[0], true
}

func (w *webhook) allRequests() []*request {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clip(w.requests)
}

func (w *webhook) requestsFor(name string) []*request {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clip(w.byName[name])
}

func (w *webhook) has(name string) bool { return len(w.requestsFor(name)) > 0 }
