package webhook_test

import (
	"sync"
	"sync/atomic"
)

// A hold keeps requests from being answered.
type hold struct {
	arrived  atomic.Int32
	answered chan struct{}
	answer   func()
}

func newHold() *hold {
	h := &hold{answered: make(chan struct{})}
	h.answer = sync.OnceFunc(func() { close(h.answered) })
	return h
}

func (h *hold) count() int { return int(h.arrived.Load()) }

func (h *hold) wait() {
	h.arrived.Add(1)
	<-h.answered
}
