package natsjs

import (
	"sync"

	"github.com/nats-io/nats.go"
)

// idBase is the base in which an attempt's ID ends its reply subject.
const idBase = 36

// An attempt is one call of Publish.
type attempt struct {
	id      uint64
	msg     nats.Msg
	outcome chan error // Written once, by whoever takes the attempt from waitingAttempts.
}

// waitingAttempts holds the attempts that have no outcome yet. The client's own
// table of futures would need a timer for each, since it cannot forget one.
type waitingAttempts struct {
	mu     sync.Mutex
	byID   map[uint64]*attempt
	lastID uint64
	closed bool
}

// add gives the attempt its ID. It reports false once the connection is closed.
func (w *waitingAttempts) add(a *attempt) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return false
	}
	if w.byID == nil {
		w.byID = map[uint64]*attempt{}
	}
	w.lastID++
	a.id = w.lastID
	w.byID[a.id] = a
	return true
}

func (w *waitingAttempts) has(id uint64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.byID[id] != nil
}

// take removes an attempt. It returns nil if someone else already has.
func (w *waitingAttempts) take(id uint64) *attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	a := w.byID[id]
	delete(w.byID, id)
	return a
}

func (w *waitingAttempts) failAll(err error, closed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, a := range w.byID {
		a.outcome <- err
	}
	clear(w.byID)
	w.closed = closed
}
