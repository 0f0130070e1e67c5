package conform

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/vectors"
)

// producerTrial is the run of all a producer's rules. They take turns on one outbox, and
// share one process while they pass, since either can take seconds to set up.
type producerTrial struct {
	*trial

	vectors vectors.File
	adapter *adapter

	// what is the case that is being tried, and remarks go with a rule that passes.
	what    string
	remarks []string

	// inbox is nil, and noInbox says why, if the store has none.
	inbox   evtoutbox.Store
	noInbox error
}

// producerRules are in the order of the specification.
var producerRules = []struct {
	name  string
	trial func(*producerTrial)
	shows string
}{
	{"atomic", (*producerTrial).atomic, "a commit kept its messages, and a rollback left none"},
	{"faithful", (*producerTrial).faithful, "IDs, topics, keys, headers and payloads were stored unchanged"},
	{"idempotent", (*producerTrial).idempotent, "duplicates and conflicts were reported, changed nothing, and left the transaction usable"},
	{"bounded", (*producerTrial).bounded, "each message past a limit was refused by its field, with the rest of its call"},
	{"cancelled", (*producerTrial).cancelled, "each cancel had its outcome, and followed its transaction"},
	{"priority", (*producerTrial).priority, "priorities were stored as given"},
	{"ordered", (*producerTrial).ordered, "order held within a call, between calls and between transactions"},
	{"scheduled", (*producerTrial).scheduled, "delivery times were stored to the millisecond"},
	{"seen", (*producerTrial).seen, "an ID was new once, and a rollback forgot it"},
}

func producerRuleNames() (names []string) {
	for _, r := range producerRules {
		names = append(names, r.name)
	}
	return names
}

func (s *suite) testProducer(ctx context.Context) (findings []finding, err error) {
	t := &producerTrial{trial: &trial{suite: s, ctx: ctx}, vectors: vectors.Load()}
	defer t.close()
	defer t.stopAdapter()
	if first := t.judge("start", "", (*producerTrial).start); first.Verdict != passed {
		s.showOutput(first)
		return nil, fmt.Errorf("no rule was tested: %s", first.Detail)
	}
	for _, r := range producerRules {
		if s.chosen(r.name) {
			findings = append(findings, t.judge(r.name, r.shows, func(t *producerTrial) {
				t.drain() // What an earlier rule left.
				r.trial(t)
			}))
		}
	}
	return findings, nil
}

func (t *producerTrial) judge(rule, shows string, scenario func(*producerTrial)) finding {
	began := time.Now()
	t.remarks = nil
	end := endingOf(shows, func() { scenario(t) })
	switch end.verdict {
	case passed:
		for _, remark := range slices.Compact(t.remarks) {
			end.detail += "; " + remark
		}
	case failed, inconclusive:
		end.output = t.stopAdapter() // It may hang, or hold locks.
	default:
	}
	return t.suite.findingOf(rule, end, began)
}

// stopAdapter returns the last that the command logged.
func (t *producerTrial) stopAdapter() []string {
	a := t.adapter
	if t.adapter = nil; a == nil {
		return nil
	}
	a.stop()
	return a.lastLines()
}

func (t *producerTrial) inboxName() string { return t.suite.prefix + "inbox" }

// start lets nothing be committed until the producer has shown that it can see the
// scratch outbox. One that ignores its variables would write to a real one.
func (t *producerTrial) start() {
	t.open(t.suite.prefix + "outbox")
	inbox, err := t.openTable(t.inboxName(), true)
	if t.noInbox = err; err == nil {
		t.inbox = inbox.Outbox
		t.call("create a scratch inbox", inbox.Migrate)
	}
	known, other := t.message("known"), t.message("other")
	t.seed(known, other)
	other.Topic += ".other"
	got := t.transact("a first transaction", rollback, enqueue(known), enqueue(other))
	if !slices.ContainsFunc(got[0].Receipts, func(r evtoutbox.Receipt) bool { return r.Duplicate }) && got[1].Error != refusedConflict {
		t.failCasef("a stored ID was neither a duplicate nor a conflict; check that the command reads EVTOUTBOX_STORE and EVTOUTBOX_TABLE, and keeps the rule idempotent")
	}
}

// message returns a small message whose ID and payload have the name.
func (t *producerTrial) message(name string) vectors.Message {
	return vectors.Message{ID: vectors.Text(t.idOf(name)), Topic: defaultTopic, PayloadText: new(vectors.Text(name))}
}

// later is [producerTrial.message] with a delivery time.
func (t *producerTrial) later(name string, delay time.Duration) vectors.Message {
	msg := t.message(name)
	msg.DeliverAfter = t.now().Add(delay).UTC().Format("2006-01-02T15:04:05.000Z")
	return msg
}

// seed stores messages without the producer.
func (t *producerTrial) seed(msgs ...vectors.Message) (stored []evtoutbox.Message) {
	for _, msg := range msgs {
		stored = append(stored, msg.Decode())
	}
	t.call("insert messages", func(ctx context.Context) error {
		return t.store.Transact(ctx, func(enqueue driverkit.Enqueue) error {
			_, err := enqueue(ctx, stored...)
			return err
		})
	})
	return stored
}

// drain plays the relay, and returns all that is due, in the order in which it would be sent.
func (t *producerTrial) drain() (sent []evtoutbox.ClaimedMessage) {
	for more := true; more; {
		t.call("claim messages", func(ctx context.Context) error {
			batch, err := t.store.Outbox.Claim(ctx, evtoutbox.ClaimRequest{Limit: evtoutbox.MaxPerRequest, Lease: forever})
			if err != nil {
				return err
			}
			claimed := batch.Messages()
			sent, more = append(sent, claimed...), len(claimed) > 0
			return joinLines(batch.Ack(ctx, claimed...), batch.Close(ctx))
		})
	}
	return sent
}

func (t *producerTrial) lookup(store evtoutbox.Store, ids ...string) (records []evtoutbox.Record) {
	t.call("read what is stored", func(ctx context.Context) (err error) {
		records, err = store.Lookup(ctx, ids...)
		return err
	})
	return records
}

// expect checks that a relay would send these messages and no others, except that those
// whose time has not come must wait. It returns what was sent.
func (t *producerTrial) expect(want ...evtoutbox.Message) []evtoutbox.ClaimedMessage {
	due, now := map[string]evtoutbox.Message{}, t.now()
	for _, msg := range want {
		if _, twice := due[msg.ID]; twice {
			t.failCasef("two messages were given the ID %.64q", msg.ID)
		}
		if !msg.DeliverAfter.After(now) {
			due[msg.ID] = msg
		} else if records := t.lookup(t.store.Outbox, msg.ID); len(records) == 0 {
			t.failCasef("the message %.64q was not stored", msg.ID)
		} else {
			t.compare(msg, records[0].Message)
		}
	}
	sent := t.drain()
	for _, got := range sent {
		msg, found := due[got.ID]
		switch {
		case got.Invalid != nil:
			t.failCasef("a relay cannot read what was stored: %v", got.Invalid)
		case !found:
			t.failCasef("the message %.64q would be sent, and should not be", got.ID)
		}
		t.compare(msg, got.Message)
		delete(due, got.ID)
	}
	if len(due) > 0 {
		t.failCasef("the message %.64q would not be sent", slices.Min(slices.Collect(maps.Keys(due))))
	}
	return sent
}

func (t *producerTrial) compare(want, got evtoutbox.Message) {
	// A library may add the trace context.
	maps.DeleteFunc(got.Headers, func(name, _ string) bool { return name == "traceparent" || name == "tracestate" || name == "baggage" })
	switch {
	case got.Topic != want.Topic:
		t.failCasef("the topic %.64q was stored as %.64q", want.Topic, got.Topic)
	case got.Key != want.Key:
		t.failCasef("the key %.64q was stored as %.64q", want.Key, got.Key)
	case !maps.Equal(got.Headers, want.Headers):
		t.failCasef("the headers %.200s were stored as %.200s", fmt.Sprintf("%q", want.Headers), fmt.Sprintf("%q", got.Headers))
	case got.Priority != want.Priority:
		t.failCasef("the priority %d was stored as %d", want.Priority, got.Priority)
	case !got.DeliverAfter.Equal(want.DeliverAfter):
		t.failCasef("the delivery time %s was stored as %s", timeText(want.DeliverAfter), timeText(got.DeliverAfter))
	case !bytes.Equal(got.Payload, want.Payload):
		at := 0
		for at < min(len(got.Payload), len(want.Payload)) && got.Payload[at] == want.Payload[at] {
			at++
		}
		t.failCasef("the payload was changed: from byte %d, %.24q was stored as %.24q", at, want.Payload[at:], got.Payload[at:])
	}
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return "(none)"
	}
	return t.UTC().Format(time.RFC3339Nano)
}
