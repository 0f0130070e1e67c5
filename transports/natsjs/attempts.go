package natsjs

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// idBase is the base in which an attempt's ID ends its reply subject.
const idBase = 36

// An attempt is one message that waits for its ack.
type attempt struct {
	id      uint64
	msg     nats.Msg
	sends   atomic.Int32
	ack     pubAck     // Set before a nil outcome.
	outcome chan error // Written once, by whoever takes the attempt from waitingAttempts.
}

// waitingAttempts holds the attempts that have no outcome yet. The client's own
// table of futures would need a timer for each, since it cannot forget one.
type waitingAttempts struct {
	replyPrefix string

	mu     sync.Mutex
	byID   map[uint64]*attempt
	lastID uint64
	closed bool

	stall stall
}

// A stall is a time during which one attempt has stayed the oldest.
type stall struct {
	oldest uint64
	newest uint64 // The newest attempt when the stall began.
	checks int
}

// An attempt that stays the oldest for this many checks is assumed lost.
const (
	resendCheckInterval = time.Second
	checksBeforeResend  = 2
)

// add gives the attempt its ID and its reply subject. It reports false once the
// connection is closed.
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
	var digits [16]byte
	a.msg.Reply = w.replyPrefix + string(strconv.AppendUint(digits[:0], a.id, idBase))
	w.byID[a.id] = a
	return true
}

func (w *waitingAttempts) get(id uint64) *attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.byID[id]
}

// unanswered returns the attempts to send again, since a cluster never answers those that went
// to a leader which has died. It returns none while the oldest attempt keeps changing, so that
// a stream which is only slow gets no extra load.
func (w *waitingAttempts) unanswered() (lost []*attempt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ids := slices.Sorted(maps.Keys(w.byID))
	if len(ids) == 0 {
		return nil
	}
	if ids[0] == w.stall.oldest {
		if w.stall.checks++; w.stall.checks < checksBeforeResend {
			return nil
		}
		for _, id := range ids {
			if id <= w.stall.newest {
				lost = append(lost, w.byID[id])
			}
		}
	}
	w.stall = stall{oldest: ids[0], newest: w.lastID}
	return lost
}

// all returns the attempts, oldest first.
func (w *waitingAttempts) all() []*attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.byID), func(a, b *attempt) int { return cmp.Compare(a.id, b.id) })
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
	w.closed = w.closed || closed
}
