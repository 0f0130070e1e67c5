package conform

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	// waitingMessages is far more than a relay may probe with in probeWindow.
	waitingMessages = 300

	probeWindow        = 3 * time.Second
	maxProbesPerSecond = 30
)

// topicDown ends its outage with rejections, which show as well as successes do that
// the destination is back.
func topicDown(t *trial) {
	t.beginOutage(numbered("down", waitingMessages, message{topic: "conform.down"}), "a topic that was down")

	rejected := map[string]bool{} // The webhook runs one script at a time.
	allRejected := make(chan struct{})
	t.webhook.follow(func(r *request) reply {
		if !rejected[r.name] {
			if rejected[r.name] = true; len(rejected) == waitingMessages {
				close(allRejected)
			}
		}
		return reply{status: http.StatusUnprocessableEntity}
	})
	t.await("the flow to resume once a topic that had been down answered with rejections", func() bool {
		select {
		case <-allRejected:
			return true
		default:
			return false
		}
	})
}

func destinationDown(t *trial) {
	down := numbered("down", waitingMessages, message{})
	for i := range down {
		down[i].topic = "conform." + down[i].name
	}
	t.beginOutage(down, fmt.Sprint(len(down), " topics that were down"))
	t.webhook.follow(func(*request) reply { return accept() })
	t.awaitAll()
}

// beginOutage answers these messages with 503. It returns once the relay is only
// probing with them, and has delivered a message on another topic.
func (t *trial) beginOutage(down []message, what string) {
	t.config.maxFailures = 1
	t.webhook.follow(func(r *request) reply {
		if strings.HasPrefix(r.name, "down") {
			return reply{status: http.StatusServiceUnavailable}
		}
		return accept()
	})
	t.commit(down...)
	t.startRelay()
	t.await("a first request", func() bool { return len(t.webhook.allRequests()) > 0 })

	// First attempts may begin before the outage is known, so any calm stretch will do.
	first, recent := t.webhook.allRequests()[0], 0
	if !t.within(probeWindow+t.patience(), func() bool {
		t.requireNotAbandoned(first.name)
		since, requests := time.Now().Add(-probeWindow), t.webhook.allRequests()
		recent = 0
		if i := slices.IndexFunc(requests, func(r *request) bool { return r.at.After(since) }); i >= 0 {
			recent = len(requests) - i
		}
		return first.at.Before(since) && recent > 0 && recent <= maxProbesPerSecond*int(probeWindow.Seconds())
	}) {
		t.failf("%s got %d requests in the last %v; a relay must probe, and at most %d times a second", what, recent, probeWindow, maxProbesPerSecond)
	}
	t.commit(message{name: "elsewhere"})
	t.await("a message on another topic to be delivered beside "+what, func() bool { return t.webhook.has("elsewhere") && t.settled("elsewhere") })
}

// retryAfter throttles enough keys that a relay might take their whole topic to be down.
func retryAfter(t *trial) {
	const brief = 2 * time.Second
	t.config.maxFailures = 1
	asked := map[string]time.Duration{"brief": brief}
	msgs := numbered("throttled", 5, message{})
	for i, m := range msgs {
		msgs[i].key, asked[m.name] = m.name, time.Hour
	}
	t.webhook.follow(func(r *request) reply {
		if wait := asked[r.name]; wait > 0 && r.attempt == 1 {
			return reply{status: http.StatusTooManyRequests, header: http.Header{"Retry-After": {fmt.Sprint(wait.Seconds())}}}
		}
		return accept()
	})
	awaitDelivery := func(name, what string) {
		t.await(what, func() bool {
			for throttled, wait := range asked {
				if requests := t.webhook.requestsFor(throttled); len(requests) > 1 && requests[1].at.Sub(requests[0].at) < wait-clockSlack {
					t.failCertainf("Retry-After asked for %v, and the next attempt came after %v", wait, requests[1].at.Sub(requests[0].at).Round(time.Millisecond))
				}
			}
			t.requireNotAbandoned(name)
			return t.webhook.has(name) && t.settled(name)
		})
	}
	t.commit(append(msgs, message{name: "brief", key: "brief"})...)
	t.startRelay()
	t.await("a first request", func() bool { return len(t.webhook.allRequests()) > 0 })
	t.pause(3 * t.config.poll)
	t.commit(message{name: "other", key: "other"})
	awaitDelivery("other", "another key of the topic to be delivered, while some had Retry-After")
	awaitDelivery("brief", "a message to be sent again once its Retry-After had passed")
}
