package conformance

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// transportPatience bounds what should take moments, on any machine.
	transportPatience = 30 * time.Second

	// transportDeadline is given to a publish that cannot succeed.
	transportDeadline = 300 * time.Millisecond

	// transportConcurrency is more than the pools of common clients hold by default.
	transportConcurrency = 200

	transportPoll = 20 * time.Millisecond
)

// A transportCase returns its finding, so that the suite can itself be tested.
type transportCase struct {
	name  string
	rule  string
	needs string // The harness's field, if it is one that can be missing.
	run   func(transportTrial) error
}

func (c transportCase) check(ctx context.Context, harness TransportHarness, patience time.Duration) error {
	if err := c.run(transportTrial{TransportHarness: harness, ctx: ctx, patience: patience}); err != nil {
		return fmt.Errorf("\nrule:     %s\n%w", c.rule, err)
	}
	return nil
}

// A transportTrial is one run of one case.
type transportTrial struct {
	TransportHarness
	ctx      context.Context
	patience time.Duration
}

func transportFinding(did, expected string, saw any) error {
	return fmt.Errorf("done:     %s\nexpected: %s\nseen:     %v", did, expected, saw)
}

// A transportOutcome is what came of one call of Publish.
type transportOutcome struct {
	class transportClass
	err   error
}

type transportClass string

const (
	transportDelivered   transportClass = "nil"
	transportPlain       transportClass = "a plain error"
	transportPermanent   transportClass = "a Permanent error"
	transportUnavailable transportClass = "an Unavailable error"
	transportStuck       transportClass = "no return, long after the context ended"
	transportPanicked    transportClass = "a panic"
)

func (o transportOutcome) String() string {
	if o.err == nil {
		return string(o.class)
	}
	return fmt.Sprintf("%s: %v", o.class, o.err)
}

func transportOutcomeOf(err error) transportOutcome {
	switch {
	case err == nil:
		return transportOutcome{transportDelivered, nil}
	case errors.Is(err, evtoutbox.ErrPermanent):
		return transportOutcome{transportPermanent, err}
	case errors.Is(err, evtoutbox.ErrUnavailable):
		return transportOutcome{transportUnavailable, err}
	}
	return transportOutcome{transportPlain, err}
}

func (tr transportTrial) message() evtoutbox.ClaimedMessage {
	id := rand.Text()
	return evtoutbox.ClaimedMessage{
		Message:   evtoutbox.Message{ID: id, Topic: tr.Topic, Key: "key", Payload: []byte("payload of " + id)},
		CreatedAt: time.Date(2024, time.February, 29, 23, 59, 58, 123456000, time.FixedZone("", 3600)),
		Attempts:  evtoutbox.Attempts{Started: 1},
	}
}

// call makes one attempt, and survives a transport that panics or never returns.
func (tr transportTrial) call(ctx context.Context, msg evtoutbox.ClaimedMessage) transportOutcome {
	result := make(chan transportOutcome, 1)
	go func() {
		defer func() {
			if value := recover(); value != nil {
				result <- transportOutcome{transportPanicked, fmt.Errorf("%v", value)}
			}
		}()
		result <- transportOutcomeOf(tr.Transport.Publish(ctx, msg))
	}()
	select {
	case outcome := <-result:
		return outcome
	case <-ctx.Done():
	}
	// Clients' own timeouts start at about five seconds, and must not pass for this.
	select {
	case outcome := <-result:
		return outcome
	case <-time.After(tr.patience / 10):
		return transportOutcome{class: transportStuck}
	}
}

func (tr transportTrial) attempt(timeout time.Duration, msg evtoutbox.ClaimedMessage) transportOutcome {
	ctx, cancel := context.WithTimeout(tr.ctx, timeout)
	defer cancel()
	return tr.call(ctx, msg)
}

// publish expects the first attempt at each message to succeed.
func (tr transportTrial) publish(what string, msgs ...evtoutbox.ClaimedMessage) error {
	for _, msg := range msgs {
		if outcome := tr.attempt(tr.patience, msg); outcome.class != transportDelivered {
			return transportFinding("published "+what, "nil", outcome)
		}
	}
	return nil
}

// persist tries as a relay would, until the message is published.
func (tr transportTrial) persist(what string, msg evtoutbox.ClaimedMessage) error {
	for deadline := time.Now().Add(tr.patience); ; time.Sleep(transportPoll) {
		outcome := tr.attempt(tr.patience/3, msg)
		if outcome.class == transportDelivered {
			return nil
		}
		if !tr.isOutage(outcome) || time.Now().After(deadline) {
			return transportFinding(fmt.Sprintf("published %s, again and again for up to %s", what, tr.patience), "Unavailable errors at most, then nil", outcome)
		}
	}
}

func (tr transportTrial) isOutage(outcome transportOutcome) bool {
	return outcome.class == transportUnavailable || tr.NoReplyIsPlain && outcome.class == transportPlain
}

// received reads the destination, with header names in lower case.
func (tr transportTrial) received() ([]WireMessage, error) {
	ctx, cancel := context.WithTimeout(tr.ctx, tr.patience)
	defer cancel()
	held, err := tr.Received(ctx)
	if err != nil {
		return nil, transportFinding("called the harness's Received", "the destination's messages", err)
	}
	folded := make([]WireMessage, len(held))
	for i, wire := range held {
		folded[i] = WireMessage{Headers: make(map[string]string, len(wire.Headers)), Body: wire.Body}
		for name, value := range wire.Headers {
			folded[i].Headers[strings.ToLower(name)] = value
		}
	}
	return folded, nil
}

func (w WireMessage) header(name string) (string, bool) {
	value, ok := w.Headers[strings.ToLower(name)]
	return value, ok
}

// copies returns what the destination holds, by message ID.
func (tr transportTrial) copies() (map[string][]WireMessage, error) {
	held, err := tr.received()
	byID := map[string][]WireMessage{}
	for _, wire := range held {
		id, _ := wire.header(evtoutbox.HeaderID)
		byID[id] = append(byID[id], wire)
	}
	return byID, err
}

// holds expects the destination to have each message now, intact.
func (tr transportTrial) holds(what string, msgs ...evtoutbox.ClaimedMessage) error {
	copies, err := tr.copies()
	if err != nil {
		return err
	}
	did := "published " + what + ", got nil, and read the destination"
	for _, msg := range msgs {
		if len(copies[msg.ID]) == 0 {
			return transportFinding(did, fmt.Sprintf("a message whose %s is %q", evtoutbox.HeaderID, msg.ID), "none")
		}
		for _, wire := range copies[msg.ID] {
			if expected, saw := wire.differenceFrom(msg); expected != "" {
				return transportFinding(did, expected, saw)
			}
		}
	}
	return nil
}

func (w WireMessage) differenceFrom(msg evtoutbox.ClaimedMessage) (expected, saw string) {
	if !bytes.Equal(w.Body, msg.Payload) {
		const body = "a body of %d bytes that begins %.40q"
		return fmt.Sprintf(body, len(msg.Payload), msg.Payload), fmt.Sprintf(body, len(w.Body), w.Body)
	}
	for name, want := range msg.WireHeaders() {
		switch got, ok := w.header(name); {
		case !ok:
			return fmt.Sprintf("the header %s: %.80q", name, want), "no such header"
		case got != want:
			return fmt.Sprintf("the header %s: %.80q", name, want), fmt.Sprintf("%.80q", got)
		}
	}
	if key, ok := w.header(evtoutbox.HeaderKey); ok && msg.Key == "" {
		return "no " + evtoutbox.HeaderKey + " header, since there is no key", fmt.Sprintf("%q", key)
	}
	return "", ""
}

// delivers publishes copies, so that a transport that changes a message cannot
// change what is expected of it.
func (tr transportTrial) delivers(what string, msgs ...evtoutbox.ClaimedMessage) error {
	for _, msg := range msgs {
		if err := tr.publish(what, transportClone(msg)); err != nil {
			return err
		}
	}
	return tr.holds(what, msgs...)
}

func transportClone(msg evtoutbox.ClaimedMessage) evtoutbox.ClaimedMessage {
	msg.Payload, msg.Headers = bytes.Clone(msg.Payload), maps.Clone(msg.Headers)
	return msg
}
