package evtoutbox

import (
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// This file says what to store for each result. It does no I/O.

// refusal returns the failure of a message that must not be sent, or nil.
func (c *Config) refusal(m *trackedMessage) *Failure {
	if m.state.Crashes >= c.PoisonGap {
		return c.abandonment(m, ReasonPoison,
			fmt.Sprintf("%d attempts never reported back, so this message may be what kills the relay", m.state.Crashes))
	}
	fault := m.Invalid
	if fault == nil {
		fault = m.onWire().Validate()
	}
	if fault != nil {
		return c.abandonment(m, ReasonInvalid, errorText(fault))
	}
	text := "no route matches the topic %q; add one, or a transport for all other topics"
	switch copying, ok := m.batch.batch.(*copyBatch); {
	case ok && !copying.wants(m.Topic):
		text = "no subscription matches the topic %q; add one, or widen one's topic"
	case m.route != nil:
		return nil
	case m.Subscription != "":
		text = "this relay's topic for the subscription does not match %q; widen it, or discard the copy"
	}
	return c.countedFailure(m, c.Backoff, fmt.Sprintf(text, m.Topic), 0)
}

// failure returns what to store for a message, or nil if it was published or not tried.
func (c *Config) failure(m *trackedMessage) (failure *Failure) {
	result := m.state.Result
	switch result.Class {
	case schedule.Untried, schedule.Published:
		return nil
	case schedule.Refused:
		return m.refusal
	case schedule.Postponed:
		return &Failure{Message: m.ClaimedMessage, Error: fmt.Sprintf("not tried: the route %q is down or has no room in flight", m.route.Topic), Delay: m.state.Delay}
	case schedule.Interrupted:
		return &Failure{Message: m.ClaimedMessage, Error: "cut off as the relay stopped: " + errorText(result.Err)}
	case schedule.Unavailable:
		failure = &Failure{Message: m.ClaimedMessage, Error: errorText(result.Err), Delay: m.state.Delay}
	case schedule.Permanent:
		failure = c.abandonment(m, ReasonPermanent, errorText(result.Err))
		failure.Counted = true
	case schedule.Failed:
		failure = c.countedFailure(m, m.route.Backoff, errorText(result.Err), result.RetryAfter)
	}
	failure.ClearsSuspicion = m.state.Crashes > 0
	return failure
}

func (c *Config) countedFailure(m *trackedMessage, backoff Backoff, text string, retryAfter time.Duration) *Failure {
	failure := &Failure{Message: m.ClaimedMessage, Error: text}
	switch delay, retry := backoff.survivingPanic(m.Attempts.Failed + 1); {
	case !retry:
		failure = c.abandonment(m, ReasonExhausted, text)
	case retryAfter > 0:
		failure.Delay = retryAfter
	default:
		failure.Delay = max(delay, 0)
	}
	failure.Counted = true
	return failure
}

func (c *Config) abandonment(m *trackedMessage, reason Reason, text string) *Failure {
	return &Failure{Message: m.ClaimedMessage, Error: text, Abandon: reason, FreesKey: c.SkipAbandoned}
}

// status is the message's status according to the outcome that the relay stored, or empty if it stored
// none.
func (m *trackedMessage) status() Status {
	switch {
	case !m.stored || m.state.Result.Class == schedule.Untried:
		return ""
	case m.failure == nil:
		return StatusPublished
	case m.failure.Abandon != "":
		return StatusAbandoned
	}
	return StatusRetrying
}
