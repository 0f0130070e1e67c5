package evtoutbox

import (
	"errors"
	"fmt"
	"time"
)

// This file decides what becomes of a message. It does no I/O.

type attemptClass int

const (
	published attemptClass = iota
	failed
	permanent
	unavailable
	// interrupted: the relay cut the attempt off, so it says nothing of the message.
	interrupted
)

// attemptResult is a transport's answer, classified.
type attemptResult struct {
	class      attemptClass
	err        error
	text       string
	retryAfter time.Duration

	clientUnusable bool
}

func classifyAttempt(err error, cutOff bool) (result attemptResult) {
	if err == nil {
		return attemptResult{class: published}
	}
	// The methods of a typed nil may panic. Sprint survives that, and what is left
	// is a plain failure.
	result = attemptResult{class: failed, err: err, text: CleanErrorText(fmt.Sprint(err))}
	defer func() { _ = recover() }()
	switch {
	case errors.Is(err, ErrPermanent):
		result.class = permanent
	case cutOff:
		result.class = interrupted
	case errors.Is(err, ErrUnavailable):
		result.class = unavailable
	}
	result.clientUnusable = errors.Is(err, ErrClientUnusable)
	if wish, ok := errors.AsType[*RetryAfterError](err); ok {
		result.retryAfter = max(wish.Delay, 0)
	}
	return result
}

// refusal returns the failure of a message that must not be sent, or nil.
func (c *Config) refusal(p *parcel) *Failure {
	if unreported := p.Attempts.Gap() - 1; unreported >= c.PoisonGap {
		return c.abandonment(p, ReasonPoison,
			fmt.Sprintf("%d attempts never reported back, so this message may be what kills the relay", unreported))
	}
	fault := p.Invalid
	if fault == nil {
		fault = p.Validate()
	}
	if fault != nil {
		return c.abandonment(p, ReasonInvalid, CleanErrorText(fault.Error()))
	}
	if p.route == nil {
		text := fmt.Sprintf("no route matches the topic %q; add one, or a transport for all other topics", p.Topic)
		return c.countedFailure(p, c.Backoff, attemptResult{text: text})
	}
	return nil
}

// failure returns what to store for an attempt, or nil if it published the message.
func (c *Config) failure(p *parcel, result attemptResult, news breakerNews) *Failure {
	switch result.class {
	case published:
		return nil
	case permanent:
		failure := c.abandonment(p, ReasonPermanent, result.text)
		failure.Counted = true
		return failure
	case interrupted:
		return &Failure{Message: p.ClaimedMessage, Error: "cut off as the relay stopped: " + result.text}
	case unavailable:
		delay := result.retryAfter
		if delay == 0 {
			delay = outageDelay(p, news.untracked)
		}
		return &Failure{Message: p.ClaimedMessage, Error: result.text, Delay: delay}
	default:
		return c.countedFailure(p, p.route.Backoff, result)
	}
}

// outageDelay is longer than the pause between probes, so that another message
// gets the next one. On a topic with no breaker, it is all that paces retries.
func outageDelay(p *parcel, untracked bool) time.Duration {
	longest := 2 * time.Second
	if untracked {
		longest = time.Minute
	}
	return doubled(500*time.Millisecond, longest, p.Attempts.Finished-p.Attempts.Failed)
}

func (c *Config) countedFailure(p *parcel, backoff Backoff, result attemptResult) *Failure {
	failure := &Failure{Message: p.ClaimedMessage, Error: result.text}
	switch delay, retry := backoff.survivingPanic(p.Attempts.Failed + 1); {
	case !retry:
		failure = c.abandonment(p, ReasonExhausted, result.text)
	case result.retryAfter > 0:
		failure.Delay = result.retryAfter
	default:
		failure.Delay = max(delay, 0)
	}
	failure.Counted = true
	return failure
}

func (c *Config) abandonment(p *parcel, reason Reason, text string) *Failure {
	return &Failure{Message: p.ClaimedMessage, Error: text, Abandon: reason, FreesKey: c.SkipAbandoned}
}

// postponement moves a message out of the way of claims for other routes.
func postponement(p *parcel) *Failure {
	text := fmt.Sprintf("not tried: the route %q has no room in flight", p.route.Topic)
	return &Failure{Message: p.ClaimedMessage, Error: text, Delay: outageDelay(p, true)}
}
