package natsjs

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// idBase is the base in which an attempt's ID ends its reply subject.
const idBase = 36

// An attempt is one call of Publish.
type attempt struct {
	id      uint64
	msg     nats.Msg
	resent  atomic.Bool
	outcome chan error // Written once, by whoever takes the attempt from waitingAttempts.
}

// waitingAttempts holds the attempts that have no outcome yet. The client's own
// table of futures would need a timer for each, since it cannot forget one.
type waitingAttempts struct {
	mu     sync.Mutex
	byID   map[uint64]*attempt
	lastID uint64
	closed bool

	silence silence
}

// silence is a time during which one attempt has stayed the oldest.
type silence struct {
	oldest uint64
	newest uint64 // when it began
	looks  int
}

// After silenceLooks, each silenceLook apart, what is unanswered is taken for lost.
const (
	silenceLook  = time.Second
	silenceLooks = 2
)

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

func (w *waitingAttempts) get(id uint64) *attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.byID[id]
}

// unanswered returns the attempts to send again. A cluster says nothing of those that
// went to a leader which has since died. A stream that is only slow answers the oldest
// first, and is not given more to do.
func (w *waitingAttempts) unanswered() (lost []*attempt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ids := slices.Sorted(maps.Keys(w.byID))
	if len(ids) == 0 {
		return nil
	}
	if ids[0] == w.silence.oldest {
		if w.silence.looks++; w.silence.looks < silenceLooks {
			return nil
		}
		for _, id := range ids {
			if id <= w.silence.newest {
				lost = append(lost, w.byID[id])
			}
		}
	}
	w.silence = silence{oldest: ids[0], newest: w.lastID}
	return lost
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
