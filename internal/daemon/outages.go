package daemon

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/connect"
)

// outages are the topics whose latest publish found the destination unavailable.
type outages struct {
	// memory is how long one is believed without a further probe. Probes stop when
	// the messages are discarded, paused, or delivered by another relay.
	memory time.Duration

	any    atomic.Bool // Spares a healthy destination the lock.
	mu     sync.Mutex
	topics map[string]outage
}

type outage struct {
	cause         error
	since, expiry time.Time
}

func (o *outages) note(topic string, err error) {
	const maxTopics = 1000
	down := errors.Is(err, evtoutbox.ErrUnavailable) && !errors.Is(err, evtoutbox.ErrPermanent)
	if !down && !o.any.Load() {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch known, found := o.topics[topic]; {
	case !down:
		delete(o.topics, topic)
	case found || len(o.topics) < maxTopics:
		if !found {
			known.since = time.Now()
		}
		known.cause, known.expiry = err, time.Now().Add(o.memory)
		if made, ok := errors.AsType[*outageError](err); ok {
			known.cause = made.cause
		}
		if asked, ok := errors.AsType[*evtoutbox.RetryAfterError](err); ok {
			known.expiry = known.expiry.Add(max(asked.Delay, 0))
		}
		if o.topics == nil {
			o.topics = map[string]outage{}
		}
		o.topics[topic] = known
	}
	o.any.Store(len(o.topics) > 0)
}

// problem returns the oldest outage, or nil.
func (o *outages) problem(part string) (oldest *problem) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for topic, known := range o.topics {
		if time.Now().After(known.expiry) {
			delete(o.topics, topic)
		} else if oldest == nil || known.since.Before(oldest.since) {
			lead := "unavailable for the topic " + topic + ": "
			oldest = &problem{part: part, cause: lead + known.cause.Error(), summary: lead + connect.Summary(known.cause), since: known.since}
		}
	}
	return oldest
}
