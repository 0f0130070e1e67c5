package conform

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/vectors"
)

func (t *producerTrial) atomic() {
	// Libraries often have one path for a single message, and another for IDs of their own.
	unnamed := t.message("unnamed")
	unnamed.ID = ""
	calls := []call{enqueue(t.message("one")), enqueue(unnamed), enqueue(t.message("two"), unnamed)}
	for _, end := range []string{rollback, commit, rollback} {
		var want []evtoutbox.Message
		for i, got := range t.transact("a "+end, end, calls...) {
			if msgs := t.stored(calls[i], got); end == commit {
				want = append(want, msgs...)
			}
		}
		t.expect(want...)
	}

	if got := t.transact("with no transaction", noTransaction, enqueue(t.message("outside")))[0]; got.Error == refusedUnsupported {
		t.remarks = append(t.remarks, "a call with no transaction could not be tried")
	} else {
		t.expectRefusal(got, refusedOutside)
		t.remarks = append(t.remarks, "a call with no transaction was refused")
	}
	t.expect()
}

// accept tries the accepted vectors that belong to a rule: each alone, and then
// together, where one call has messages of different shapes.
func (t *producerTrial) accept(belongs func(vectors.Message) bool) {
	var together []vectors.Message
	for _, v := range t.vectors.Accepted {
		if !belongs(v.Message) {
			continue
		}
		want := t.commit(v.Name, v.Message)
		want[0].Payload = v.BodyHex.Unhex()
		t.expect(want...)
		if v.Message.DeliverAfter != "" {
			v.Message.ID = "" // It may still be stored.
		}
		together = append(together, v.Message)
	}
	t.expect(t.commit("the vectors in one call", append(together, t.message("plain"))...)...)
}

var uuidV7 = regexp.MustCompile(`^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`)

func (t *producerTrial) faithful() {
	t.accept(func(m vectors.Message) bool { return m.DeliverAfter == "" && m.Priority == 0 })

	unnamed := t.message("unnamed")
	unnamed.ID = ""
	before := t.now()
	sent := t.expect(t.commit("messages with no ID", unnamed, unnamed)...)[0]
	if !uuidV7.MatchString(sent.ID) {
		t.remarks = append(t.remarks, "a missing ID should become a UUIDv7, and did not")
	}
	if sent.CreatedAt.Before(before.Add(-time.Minute)) || sent.CreatedAt.After(t.now().Add(time.Minute)) {
		t.failCasef("the time of writing was stored as %s; leave it to the database", timeText(sent.CreatedAt))
	}
}

func (t *producerTrial) priority() {
	t.accept(func(m vectors.Message) bool { return m.DeliverAfter == "" && m.Priority != 0 })
}

func (t *producerTrial) scheduled() {
	t.expect(t.commit("a delivery time in an hour", t.later("soon", time.Hour))...)
	t.accept(func(m vectors.Message) bool { return m.DeliverAfter != "" })
}

func (t *producerTrial) idempotent() {
	with := func(msg vectors.Message, topic, key, payload vectors.Text) vectors.Message {
		msg.Topic, msg.Key, msg.PayloadText = topic, &key, &payload
		return msg
	}
	first, keyless := with(t.message("first"), "t", "k", "first"), t.message("keyless")
	want := t.seed(first, keyless)

	a := t.message("a")
	calls := []call{
		enqueue(with(first, "t", "k", "changed")),
		enqueue(a, first, with(keyless, defaultTopic, "", "changed"), t.message("FIRST"), with(a, defaultTopic, "", "changed")),
		enqueue(t.message("b"), a),
		enqueue(),
	}
	duplicates := [][]int{{0}, {1, 2, 4}, {1}, nil}
	for i, got := range t.transact("duplicates", commit, calls...) {
		t.what = fmt.Sprintf("duplicates, in call %d", i+1)
		want = append(want, t.stored(calls[i], got, duplicates[i]...)...)
	}

	twice := t.message("twice")
	for i, c := range []struct {
		what string
		msgs []vectors.Message
	}{
		{"a stored ID with another topic", []vectors.Message{with(first, "T", "k", "first")}},
		{"a stored ID with another key", []vectors.Message{with(first, "t", "K", "first")}},
		{"a stored ID without its key", []vectors.Message{with(first, "t", "", "first")}},
		{"a stored ID that had no key", []vectors.Message{with(keyless, defaultTopic, "k", "keyless")}},
		{"one ID with two topics in a call", []vectors.Message{twice, with(twice, "t", "", "twice")}},
	} {
		refusal, others := t.amid(c.what, i, c.msgs...)
		t.expectRefusal(refusal, refusedConflict)
		want = append(want, others...)
	}
	t.what = "after duplicates and conflicts"
	t.expect(want...)
}

// amid enqueues messages that should be refused, between good ones, in the second of three
// calls. It returns that call's result, and the messages that the transaction must have stored.
func (t *producerTrial) amid(what string, n int, msgs ...vectors.Message) (result, []evtoutbox.Message) {
	good := func(name string) []vectors.Message { return []vectors.Message{t.message(fmt.Sprint(name, "-", n))} }
	calls := []call{enqueue(good("earlier-call")...), enqueue(slices.Concat(good("same-call-before"), msgs, good("same-call-after"))...), enqueue(good("later-call")...)}
	got := t.transact(what, commit, calls...)
	stored := slices.Concat(t.stored(calls[0], got[0]), t.stored(calls[2], got[2]))
	if got[1].Error == "" {
		stored = append(stored, t.stored(calls[1], got[1])...)
	}
	return got[1], stored
}

func (t *producerTrial) bounded() {
	plain := func(field string) string { return strings.ToLower(strings.ReplaceAll(field, "_", "")) }
	// The first vector that is past the default size shows whether the library has that limit.
	hasDefault, asked := false, false
	for i, v := range t.vectors.Refused {
		got, want := t.amid(v.Name, i, v.Message)
		if v.DefaultLimit && !asked {
			hasDefault, asked = got.Error != "", true
		}
		if v.DefaultLimit && !hasDefault {
			t.expectRefusal(got, "")
			t.remarks = append(t.remarks, "a message should be limited to 960 KiB by default, and was not")
		} else if t.expectRefusal(got, refusedInvalid); plain(got.Field) != plain(v.Field) {
			t.failCasef("the refusal names the field %.32q, and not %q", got.Field, v.Field)
		}
		t.expect(want...)
	}
}

func (t *producerTrial) ordered() {
	// The large call has more values than one statement can bind on any SQL database.
	const large = 10000
	var want []evtoutbox.Message
	count := 0
	next := func(n, keyedEvery int) (c call) {
		for i := range n {
			count++
			// Neither IDs, payloads nor priorities follow the order.
			msg := t.message(fmt.Sprint("m", count*7919%10007+count/10007*10007))
			if count%3 == 0 {
				msg.ID = ""
			}
			if i%keyedEvery == 0 {
				msg.Key, msg.Priority = new(vectors.Text("order-1")), count%4
			}
			c.Enqueue = append(c.Enqueue, msg)
		}
		return c
	}
	for _, calls := range [][]call{{next(20, 1), next(1, 1), next(5, 1)}, {next(1, 1)}, {next(large, 50)}} {
		for i, got := range t.transact(fmt.Sprintf("a call with %d messages", len(calls[0].Enqueue)), commit, calls...) {
			want = append(want, t.stored(calls[i], got)...)
		}
	}
	t.what = "messages on one key"
	sent := slices.DeleteFunc(t.expect(want...), func(m evtoutbox.ClaimedMessage) bool { return m.Key == "" })
	want = slices.DeleteFunc(want, func(m evtoutbox.Message) bool { return m.Key == "" })
	for i, got := range sent {
		if place := slices.IndexFunc(want, func(m evtoutbox.Message) bool { return m.ID == got.ID }); place != i {
			t.failCasef("number %d would be sent before number %d", place+1, i+1)
		}
	}
}

func (t *producerTrial) cancelled() {
	const yes, tooLate, notFound = evtoutbox.Cancelled, evtoutbox.CancelTooLate, evtoutbox.CancelNotFound
	cancel := func(names ...string) (c call) {
		for _, name := range names {
			c.Cancel = append(c.Cancel, t.idOf(name))
		}
		return c
	}
	outcomes := func(got result, want ...evtoutbox.CancelOutcome) {
		if got.Error == refusedUnsupported {
			t.skip("the library has no cancel")
		}
		if t.expectRefusal(got, ""); !slices.Equal(got.Outcomes, want) {
			t.failCasef("the outcomes were %.16q, and not %q", got.Outcomes, want)
		}
	}
	// These times are near enough for a clock in the wrong zone to swap them.
	seeded := t.seed(t.later("reminder", time.Hour), t.later("moved", time.Hour), t.later("kept", time.Hour), t.later("due", -time.Minute), t.message("unscheduled"))

	outcomes(t.transact("a cancel that is rolled back", rollback, cancel("reminder"))[0], yes)
	if len(t.lookup(t.store.Outbox, t.idOf("reminder"))) == 0 {
		t.failCasef("the message is gone")
	}
	moved := enqueue(t.later("moved", 2*time.Hour))
	got := t.transact("a cancel of one message of each kind", commit,
		cancel("due", "reminder", "unknown", "unscheduled", "reminder", "KEPT"), cancel("reminder", "moved"), moved)
	outcomes(got[0], tooLate, yes, notFound, tooLate, yes, notFound)
	t.what = "a second cancel, and an enqueue that reschedules"
	outcomes(got[1], notFound, yes)
	want := append(t.stored(moved, got[2]), seeded[2:]...)
	if t.what = "after cancels"; len(t.lookup(t.store.Outbox, t.idOf("reminder"))) > 0 {
		t.failCasef("a message that was reported as cancelled is still stored")
	}
	t.expect(want...)
}

func (t *producerTrial) seen() {
	receiver, ok := evtoutbox.As[evtoutbox.Inbox](t.inbox)
	if !ok {
		t.skip(fmt.Sprint("the store has no inbox: ", t.noInbox))
	}
	mark := func(name string) call { return call{MarkSeen: t.idOf(name)} }
	firsts := func(got []result, want ...bool) {
		for i, first := range want {
			if got[i].Error == refusedUnsupported {
				t.skip("the library has no mark_seen")
			}
			if t.expectRefusal(got[i], ""); got[i].First == nil || *got[i].First != first {
				t.failCasef("in call %d, first should be %t", i+1, first)
			}
		}
	}
	// As at the start, nothing is committed until the producer has seen the scratch inbox.
	t.call("receive a message", func(ctx context.Context) error {
		_, err := receiver.Receive(ctx, t.message("received").Decode())
		return err
	})
	firsts(t.transact("an ID that is in EVTOUTBOX_INBOX", rollback, mark("received")), false)
	firsts(t.transact("a new ID", rollback, mark("id")), true)
	firsts(t.transact("an ID that was rolled back, and then again", commit, mark("id"), mark("id")), true, false)
	work := enqueue(t.message("work"))
	got := t.transact("an ID that was committed, and one in upper case", commit, mark("id"), mark("ID"), work)
	firsts(got, false, true)
	t.expect(t.stored(work, got[2])...)

	t.what = "a marked ID"
	records := t.lookup(t.inbox, t.idOf("id"))
	if len(records) == 0 || records[0].Status != evtoutbox.StatusPublished {
		t.failCasef("the inbox does not have it as processed")
	}
	now := t.now()
	if marked := records[0].PublishedAt; now.Sub(marked).Abs() > time.Hour {
		t.failCasef("the time of marking was stored as %s", timeText(marked))
	}
	if expiry := records[0].ExpiresAt; expiry.Before(now.Add(23 * time.Hour)) {
		t.failCasef("it expires at %s; keep it for seven days by default", timeText(expiry))
	}
}
