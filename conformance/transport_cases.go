package conformance

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func transportCases() []transportCase {
	return []transportCase{
		{"faithful/payload", "the body is the payload, byte for byte", "", transportTrial.payloads},
		{"faithful/headers", "all of WireHeaders arrive unchanged", "", transportTrial.headers},
		{"faithful/message_untouched", "Publish does not change the payload or headers", "", transportTrial.untouched},
		{"faithful/replay", "a retry succeeds, and a replay is a new message at the destination", "", transportTrial.replay},
		{"ordered/concurrent_keys", "concurrent calls each deliver their own message, once, and each key keeps its order", "", transportTrial.concurrentKeys},
		{"independent/limit", "as many publishes as the transport declares go at once, and none waits for another's answer", "", transportTrial.limit},
		{"classified/nil_means_stored", "nil means that the destination has the message", "", transportTrial.stored},
		{"classified/unrouted", "a message with nowhere to go is neither delivered nor abandoned: it waits for the mend", "UnroutedTopic", transportTrial.unrouted},
		{"classified/refused", "a message that can never be accepted is Permanent, and takes no other with it", "Spoil", transportTrial.refused},
		{"graceful/ended_context", "an ended context is no reason to abandon a message, or to claim success", "", transportTrial.endedContext},
		{"outage/hang", "Publish ends with its context when the destination hangs, and works again afterwards", "Hang", transportTrial.hang},
		{"outage/restart", "a destination that is down is Unavailable, and the same transport works once it is back", "Stop", transportTrial.restart},
	}
}

func (tr transportTrial) payloads() error {
	everyByte, large := make([]byte, 256), make([]byte, 64<<10)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	_, _ = rand.Read(large) // It never fails.
	var msgs []evtoutbox.ClaimedMessage
	for _, payload := range [][]byte{
		everyByte, nil, {}, large, []byte(" \r\n padded \r\n\r\n"), []byte(`{"z": "\u0000",  "a":9223372036854775807}`),
	} {
		msg := tr.message()
		msg.Payload = payload
		msgs = append(msgs, msg)
	}
	return tr.delivers("binary, empty, large and JSON payloads", msgs...)
}

func (tr transportTrial) headers() error {
	odd, keyless, longest, crowded := tr.message(), tr.message(), tr.message(), tr.message()
	odd.ID += `.é "%/:`
	odd.Key, odd.Priority = "клиент 7/*>", 7
	odd.Headers = map[string]string{
		"Empty": "", "lower-case": "v", "Non-Ascii": "żółć 注文 🚚", "Punctuation": `a: b, "c";  d=%20\`, "a.b_c~$": "1",
	}
	keyless.Key = ""
	longest.ID += strings.Repeat("i", 255-len(longest.ID))
	longest.Key = strings.Repeat("k", 255)
	crowded.Headers = map[string]string{}
	for i := range 128 {
		crowded.Headers["H"+strconv.Itoa(i)] = strings.Repeat("v", 240)
	}
	return tr.delivers("messages with odd, absent and the largest fields", odd, keyless, longest, crowded)
}

func (tr transportTrial) untouched() error {
	msg := tr.message()
	msg.Headers = map[string]string{"lower-case": "v"}
	before := transportClone(msg)
	if err := tr.publish("a message", msg); err != nil {
		return err
	}
	if !bytes.Equal(msg.Payload, before.Payload) || !maps.Equal(msg.Headers, before.Headers) {
		return transportFinding("published a message and looked at it again",
			fmt.Sprintf("%q %q", before.Payload, before.Headers), fmt.Sprintf("%q %q", msg.Payload, msg.Headers))
	}
	return nil
}

func (tr transportTrial) replay() error {
	msg := tr.message()
	if err := tr.publish("a message twice, as after a lost ack", msg, msg); err != nil {
		return err
	}
	before, err := tr.copies()
	if err != nil {
		return err
	}
	msg.Replays++
	if err := tr.publish("a replay", msg); err != nil {
		return err
	}
	after, err := tr.copies()
	if err != nil {
		return err
	}
	if want, got := len(before[msg.ID])+1, len(after[msg.ID]); got != want {
		return transportFinding("published a message again with Replays = 1", fmt.Sprintf("%d copies; de-duplicate by DeduplicationID", want), got)
	}
	return nil
}

// transportTogether runs the calls at once, and returns the first finding.
func transportTogether(count int, call func(i int) error) error {
	findings := make([]error, count)
	var running sync.WaitGroup
	for i := range count {
		running.Go(func() { findings[i] = call(i) })
	}
	running.Wait()
	return cmp.Or(findings...)
}

func (tr transportTrial) concurrentKeys() error {
	const keys, perKey, what = 32, 8, "on 32 keys at once"
	lines := make([][]evtoutbox.ClaimedMessage, keys)
	for i := range lines {
		key := rand.Text()
		for range perKey {
			msg := tr.message()
			msg.Key = key
			lines[i] = append(lines[i], msg)
		}
	}
	if err := transportTogether(keys, func(i int) error { return tr.publish(what, lines[i]...) }); err != nil {
		return err
	}
	if err := tr.holds(what, slices.Concat(lines...)...); err != nil {
		return err
	}
	held, err := tr.received()
	if err != nil {
		return err
	}
	arrived := map[string][]string{}
	for _, wire := range held {
		id, _ := wire.header(evtoutbox.HeaderID)
		key, _ := wire.header(evtoutbox.HeaderKey)
		arrived[key] = append(arrived[key], id)
	}
	for _, line := range lines {
		var sent []string
		for _, msg := range line {
			sent = append(sent, msg.ID)
		}
		if got := arrived[line[0].Key]; !slices.Equal(got, sent) {
			return transportFinding("published "+what+", in turn on each", fmt.Sprint("on one key, ", sent), got)
		}
	}
	return nil
}

// limit tries transportConcurrency publishes at once, or fewer if the transport says so.
func (tr transportTrial) limit() error {
	count := transportConcurrency
	if limiter, ok := evtoutbox.As[evtoutbox.Limiter](tr.Transport); ok && limiter.MaxConcurrency() > 0 {
		count = min(count, limiter.MaxConcurrency())
	}
	if limiter, ok := evtoutbox.As[evtoutbox.SoftLimiter](tr.Transport); ok && limiter.DefaultConcurrency() > 0 {
		count = min(count, limiter.DefaultConcurrency())
	}
	msgs, what := make([]evtoutbox.ClaimedMessage, count), fmt.Sprintf("%d messages at once", count)
	for i := range msgs {
		msgs[i] = tr.message()
		msgs[i].Key = msgs[i].ID
	}

	held, answer := func() int { return count }, func() {}
	if tr.Hold != nil {
		held, answer = tr.Hold()
	}
	published := make(chan error, 1)
	go func() { published <- transportTogether(count, func(i int) error { return tr.publish(what, msgs[i]) }) }()
	for deadline := time.Now().Add(tr.patience / 2); held() < count && time.Now().Before(deadline); {
		time.Sleep(transportPoll)
	}
	arrived := held()
	answer()
	if err := <-published; arrived < count {
		return transportFinding("published "+what+" while the destination answered none",
			"all to arrive; declare a lower limit as an evtoutbox.Limiter, and give each wrapper an Unwrap", fmt.Sprint(arrived, " arrived"))
	} else if err != nil {
		return err
	}
	return tr.holds(what, msgs...)
}

func (tr transportTrial) stored() error {
	for range 10 {
		if err := tr.delivers("a message", tr.message()); err != nil {
			return err
		}
	}
	return nil
}

func (tr transportTrial) unrouted() error {
	msg := tr.message()
	msg.Topic = tr.UnroutedTopic
	if outcome := tr.attempt(tr.patience/10, msg); outcome.class != transportUnavailable && outcome.class != transportPlain {
		return transportFinding("published to "+msg.Topic, "an Unavailable or plain error", outcome)
	}
	return tr.delivers("to a good topic afterwards", tr.message())
}

func (tr transportTrial) refused() error {
	// They share no key, so that they may be in flight together.
	msgs := make([]evtoutbox.ClaimedMessage, 33)
	for i := range msgs {
		msgs[i] = tr.message()
		msgs[i].Key = msgs[i].ID
	}
	spoiled := len(msgs) / 2
	tr.Spoil(&msgs[spoiled].Message)
	const what = "good messages at the same time as a spoiled one"
	if err := transportTogether(len(msgs), func(i int) error {
		if i != spoiled {
			return tr.publish(what, msgs[i])
		}
		if outcome := tr.attempt(tr.patience, msgs[i]); outcome.class != transportPermanent {
			return transportFinding("published a spoiled message", string(transportPermanent), outcome)
		}
		return nil
	}); err != nil {
		return err
	}
	if err := tr.holds(what, slices.Delete(msgs, spoiled, spoiled+1)...); err != nil {
		return err
	}
	return tr.delivers("a good message after a spoiled one", tr.message())
}

func (tr transportTrial) endedContext() error {
	const what = "with a cancelled context"
	ctx, cancel := context.WithCancel(tr.ctx)
	cancel()
	msg := tr.message()
	switch outcome := tr.call(ctx, msg); outcome.class {
	case transportDelivered:
		return tr.holds(what, msg)
	case transportPlain, transportUnavailable:
		return tr.delivers("the same message with a live context", msg)
	default:
		return transportFinding("published "+what, "an Unavailable or plain error", outcome)
	}
}

func (tr transportTrial) hang() error {
	return tr.throughOutage("a hang", tr.Hang, func(msg evtoutbox.ClaimedMessage) error {
		return transportTogether(16, func(i int) error {
			attempt, did := msg, "published with a deadline while the destination hung"
			if i > 0 {
				attempt = tr.message()
				attempt.Key = attempt.ID
			}
			ctx, cancel := context.WithTimeout(tr.ctx, transportDeadline)
			defer cancel()
			cancelled := i%2 == 1
			if cancelled {
				did = "published while the destination hung, then cancelled a context that had no deadline"
				ctx, cancel = context.WithCancel(context.WithoutCancel(tr.ctx))
				defer cancel()
				time.AfterFunc(transportDeadline, cancel)
			}
			outcome := tr.call(ctx, attempt)
			if tr.isOutage(outcome) || cancelled && outcome.class == transportPlain {
				return nil
			}
			return transportFinding(did, "an Unavailable error, soon after the context ended", outcome)
		})
	})
}

func (tr transportTrial) restart() error {
	return tr.throughOutage("a restart", tr.Stop, func(msg evtoutbox.ClaimedMessage) error {
		// The first may meet a connection that is not yet known to be dead.
		for _, first := range []bool{true, false} {
			outcome := tr.attempt(transportDeadline, msg)
			for deadline := time.Now().Add(tr.patience); !first && tr.NoReplyIsPlain && outcome.class == transportPlain && time.Now().Before(deadline); {
				time.Sleep(transportPoll)
				outcome = tr.attempt(transportDeadline, msg)
			}
			if outcome.class != transportUnavailable && (!first || !tr.isOutage(outcome)) {
				return transportFinding("published while the destination was down", string(transportUnavailable), outcome)
			}
		}
		return tr.checkIsNotSetup()
	})
}

func (tr transportTrial) checkIsNotSetup() error {
	checker, ok := evtoutbox.As[evtoutbox.Checker](tr.Transport)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(tr.ctx, tr.patience/10)
	defer cancel()
	if err := checker.Check(ctx); errors.Is(err, evtoutbox.ErrSetup) {
		return transportFinding("called Check while the destination was down", "no ErrSetup, which would stop the relay", err)
	}
	return nil
}

// throughOutage publishes a message before a fault, lets during fail to publish
// a second, and expects both at the destination in the end.
func (tr transportTrial) throughOutage(fault string, begin func() func(), during func(evtoutbox.ClaimedMessage) error) error {
	before, caught := tr.message(), tr.message()
	if err := tr.persist("before "+fault, before); err != nil {
		return err
	}
	end := begin()
	finding := during(caught)
	end()
	// Recovering even after a finding keeps it from spoiling the next case.
	if err := cmp.Or(finding, tr.persist("after "+fault, caught)); err != nil {
		return err
	}
	return tr.holds("before and after "+fault, before, caught)
}
