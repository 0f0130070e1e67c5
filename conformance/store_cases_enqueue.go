package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var keepPublished = StoreOptions{Retention: forever}

func enqueueCases() []storeCase {
	return []storeCase{
		{name: "atomic/commit_and_rollback", run: func(s *scenario) {
			tx := s.begin("A")
			tx.enqueue(note("dropped").key("k"), note("again"))
			tx.rollback()
			s.wantOrder("Lookup finds", s.stored("dropped", "again"))
			s.wantNothingReady(claimRequest{})

			tx = s.begin("B")
			tx.enqueue()
			s.wantEqual("the receipt for an ID that was rolled back", tx.enqueue(note("again"))[0], evtoutbox.Receipt{ID: "again"})
			tx.enqueue(note("kept").key("k"))
			tx.commit()
			s.wantDrainSet(claimRequest{}, "again", "kept")
		}},
		{name: "atomic/unseen_until_commit", overlaps: true, run: func(s *scenario) {
			tx := s.begin("A")
			tx.enqueue(note("a"))
			s.wantOrder("Lookup finds", s.stored("a"))
			s.wantNothingReady(claimRequest{})
			s.wantNothingReady(claimRequest{IDs: []string{"a"}})
			tx.commit()
			s.wantDrain(claimRequest{}, "a")
		}},
		{name: "atomic/ended_transaction", run: func(s *scenario) {
			for _, end := range []func(*scenarioTx){(*scenarioTx).commit, (*scenarioTx).rollback} {
				tx := s.begin("tx")
				tx.enqueue(note("early"))
				end(tx)
				if _, err := tx.try(note("late")); err == nil {
					s.failExpecting("Enqueue in a transaction that has ended returns an error", "it returned nil")
				}
			}
			s.wantDrain(claimRequest{}, "early")
		}},

		{name: "faithful/odd_bytes_and_text", options: keepPublished, run: func(s *scenario) { s.wantRoundTrip(oddMessages()...) }},
		{name: "faithful/settled_without_its_content", options: keepPublished, run: settledWithoutItsContent},
		{name: "faithful/made_IDs", run: madeIDs},
		{name: "faithful/text_is_compared_exactly", run: textIsComparedExactly},
		{name: "faithful/hook", options: StoreOptions{Enqueue: evtoutbox.EnqueueConfig{Hook: stampingHook}}, run: hookIsApplied},
		{name: "faithful/caller_reuses_its_buffers", run: func(s *scenario) {
			sent := draft{ID: "a", Topic: usualTopic, Payload: []byte("first"), Headers: map[string]string{"N": "1"}}
			tx := s.begin("tx")
			tx.enqueue(sent)
			s.did("overwrite the payload and headers that were passed")
			copy(sent.Payload, "later")
			sent.Headers["N"] = "2"
			tx.commit()
			s.wantSameMessage("Lookup", s.record("a").Message, draft{ID: "a", Topic: usualTopic, Payload: []byte("first"), Headers: map[string]string{"N": "1"}})
		}},

		{name: "idempotent/duplicate_in_every_status", options: keepPublished, run: duplicateInEveryStatus},
		{name: "idempotent/duplicate_in_one_transaction", run: func(s *scenario) {
			tx := s.begin("tx")
			s.wantEqual("the list of receipts", tx.enqueue(note("a").key("k"), note("b").key("k"), note("a").key("k").bytes(3)),
				[]evtoutbox.Receipt{{ID: "a"}, {ID: "b"}, {ID: "a", Duplicate: true}})
			s.wantEqual("the list of receipts", tx.enqueue(note("a").key("k"), note("c").key("k")),
				[]evtoutbox.Receipt{{ID: "a", Duplicate: true}, {ID: "c"}})
			tx.commit()
			s.wantSameMessage("Lookup", s.record("a").Message, note("a").key("k"))
			s.wantDrain(claimRequest{}, "a", "b", "c")
		}},
		{name: "idempotent/conflict", run: conflictAddsNothing},
		{name: "idempotent/ID_is_free_once_deleted", run: func(s *scenario) {
			s.commit(note("a"))
			s.wantDrain(claimRequest{}, "a")
			s.commit(note("a").topic(otherTopic))
			s.wantState("a", evtoutbox.StatusPending, 0, 0, 0)
			s.wantDrain(claimRequest{}, "a")
		}},
		{name: "idempotent/racing_duplicates", run: racingDuplicates},
		{name: "idempotent/duplicate_in_an_open_transaction", overlaps: true, run: overlappingDuplicates},
		{name: "idempotent/committed_after_the_snapshot", overlaps: true, run: duplicateAfterTheSnapshot},

		{name: "bounded/at_the_limits", options: keepPublished, run: func(s *scenario) { s.wantRoundTrip(messagesAtTheLimits()...) }},
		{name: "bounded/past_the_limits", run: pastTheLimits},
		{
			name:    "bounded/raised_size_limit",
			options: StoreOptions{Retention: forever, Enqueue: evtoutbox.EnqueueConfig{MaxMessageBytes: 8 << 20}},
			run:     func(s *scenario) { s.wantRoundTrip(ofSize("largest", 8<<20)) },
		},
	}
}

func (s *scenario) wantSameMessage(source string, got evtoutbox.Message, want draft) {
	field := func(name string, same bool, got, want any) {
		if !same {
			s.failExpecting(fmt.Sprintf("%s gives the %s %.300s", source, name, fmt.Sprintf("%#v", want)), "%.300s", fmt.Sprintf("%#v", got))
		}
	}
	source = fmt.Sprintf("for %.40q, %s", want.ID, source)
	field("ID", got.ID == want.ID, got.ID, want.ID)
	field("Topic", got.Topic == want.Topic, got.Topic, want.Topic)
	field("Key", got.Key == want.Key, got.Key, want.Key)
	field("Priority", got.Priority == want.Priority, got.Priority, want.Priority)
	field("Headers", maps.Equal(got.Headers, want.Headers), got.Headers, want.Headers)
	field("DeliverAfter", got.DeliverAfter.Equal(want.DeliverAfter), got.DeliverAfter, want.DeliverAfter)
	field("payload length", len(got.Payload) == len(want.Payload), len(got.Payload), len(want.Payload))
	if !bytes.Equal(got.Payload, want.Payload) {
		field("Payload", false, string(got.Payload), string(want.Payload))
	}
}

// wantRoundTrip follows messages through Lookup, Claim and retention.
func (s *scenario) wantRoundTrip(drafts ...draft) {
	s.wantOrder("the receipts name", s.commit(drafts...), draftIDs(drafts)...)
	for _, d := range drafts {
		record := s.record(d.ID)
		s.wantSameMessage("Lookup", record.Message, d)
		c := s.claimOne(d.ID, forever)
		msg := c.Messages()[0]
		s.wantSameMessage("Claim", msg.Message, d)
		if msg.CreatedAt.IsZero() || !msg.CreatedAt.Equal(record.CreatedAt) {
			s.failExpecting("Claim and Lookup give the same CreatedAt, which is not zero", "%v and %v", msg.CreatedAt, record.CreatedAt)
		}
		s.wantEqual("a new message's Replays, from Claim and from Lookup,", [2]int{msg.Replays, record.Replays}, [2]int{})
		c.ack()
		s.wantSameMessage("Lookup after Ack", s.record(d.ID).Message, d)
	}
}

func oddMessages() []draft {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	const quoted = `'); DROP TABLE outbox; -- "\ %s %_ $1 ? {a,b} <b>&`
	return []draft{
		{ID: "every byte", Topic: usualTopic, Payload: everyByte},
		{ID: "nil payload", Topic: usualTopic},
		{ID: "empty payload", Topic: usualTopic, Payload: []byte{}, Headers: map[string]string{}},
		{ID: "json", Topic: usualTopic, Payload: []byte(`{"z": "\u0000",  "a":9223372036854775807, "a":1.10}`)},
		{ID: "注文-é-🙂", Topic: "注文.créée", Key: "e\u0301🙂", Headers: map[string]string{"Name": "Zoë 🙂 \u2028 \ufffd"}},
		{ID: quoted, Topic: quoted, Key: quoted, Payload: []byte(quoted), Headers: map[string]string{"Quoted": quoted}},
		{ID: "$id", Topic: "$topic", Key: "$key", Headers: map[string]string{"$set": "$value", "a.b": `\u0000`, "!#$%&'*+-.^_`|~": "null"}},
		{ID: "007", Topic: "1e3", Key: "0", Payload: []byte("0012"), Headers: map[string]string{"1": "01", "MiXed-case": "true", "Empty": ""}},
		{ID: "NULL", Topic: "null", Key: "NULL"},
		{ID: "507f1f77bcf86cd799439011", Topic: usualTopic},
		{ID: "0190A3F2-7B5C-7DEF-8123-456789ABCDEF", Topic: usualTopic},
		{
			ID: "every field", Topic: otherTopic, Key: "k", Payload: []byte("x"), Headers: map[string]string{"A": "b"}, Priority: -7,
			DeliverAfter: longAgo.Add(123 * time.Millisecond).In(time.FixedZone("", 5*3600+45*60)),
		},
		note("at the epoch").after(time.Unix(0, 0)),
		note("before the epoch").after(time.Unix(-86400, 0)),
	}
}

// settledWithoutItsContent clears Payload and Headers in the batch's own slice,
// as the relay does, before each kind of settle.
func settledWithoutItsContent(s *scenario) {
	want := note("a").key("k")
	want.Headers = map[string]string{"A": "b"}
	s.commit(want)
	for _, settle := range []func(*claim){
		func(c *claim) { c.release() }, (*claim).close, func(c *claim) { c.fail(retryNow) }, func(c *claim) { c.ack() },
	} {
		c := s.claimOne("a", forever)
		msg := &c.Messages()[0]
		s.wantSameMessage("Claim", msg.Message, want)
		s.did("%s: set Payload and Headers to nil", c.name)
		msg.Payload, msg.Headers = nil, nil
		settle(c)
		s.wantSameMessage("Lookup", s.record("a").Message, want)
	}
	s.wantState("a", evtoutbox.StatusPublished, 2, 2, 1)
}

func madeIDs(s *scenario) {
	ids := s.commit(note(""), note(""), note(""))
	for _, id := range ids {
		if parsed, err := uuid.Parse(id); err != nil || parsed.Version() != 7 {
			s.failExpecting("the receipt for a message with no ID has a UUIDv7", "%q", id)
		}
	}
	s.wantDrainSet(claimRequest{}, ids...)
}

// textIsComparedExactly finds a collation that ignores case or accents, and a
// column that turns digits into a number.
func textIsComparedExactly(s *scenario) {
	var drafts []draft
	for _, text := range []string{"e", "E", "é", "e\u0301", "1", "01", "1.0"} {
		drafts = append(drafts, note(text).key(text).topic(text))
	}
	ids := s.commit(drafts...)
	s.wantOrder("Lookup finds", s.stored(ids...), ids...)
	s.wantDrainSet(claimRequest{SkipTopics: []string{"e", "1", "%", "_", ".*", "*"}}, "E", "é", "e\u0301", "01", "1.0")
}

var errHookRefused = errors.New("the hook refuses this message")

func stampingHook(_ context.Context, msg *evtoutbox.Message) error {
	if msg.ID == "refused" {
		return errHookRefused
	}
	msg.Headers["Stamp"] += msg.ID
	return nil
}

func hookIsApplied(s *scenario) {
	s.did("configure a hook that adds the ID as the header Stamp, and refuses the ID %q", "refused")
	tx := s.begin("tx")
	_, err := tx.try(note("refused"))
	s.wantError("Enqueue", err, errHookRefused)
	tx.giveUp()

	want := note("a")
	want.Headers = map[string]string{"Stamp": "a"}
	s.commit(note("a"))
	s.wantSameMessage("Lookup", s.record("a").Message, want)
}

func duplicateInEveryStatus(s *scenario) {
	ids := s.commitOneOfEachStatus()
	s.wantUnchanged(ids, func() {
		tx := s.begin("tx")
		for _, id := range ids {
			again := note(id).bytes(3).priority(9)
			s.wantEqual("the receipt", tx.enqueue(again)[0], evtoutbox.Receipt{ID: id, Duplicate: true})
		}
		s.wantEqual("the list of receipts", tx.enqueue(note("new"), note(ids[0])), []evtoutbox.Receipt{{ID: "new"}, {ID: ids[0], Duplicate: true}})
		tx.commit()
	})
	s.wantDrainSet(claimRequest{}, "pending", "new")
}

// commitOneOfEachStatus leaves six messages, each with its status as its ID. It
// needs retention.
func (s *scenario) commitOneOfEachStatus() []string {
	ids := s.commit(note("published"), note("abandoned"), note("retrying"), note("processing"), note("pending"), note("scheduled").after(farAhead))
	s.claimOne("published", forever).ack()
	s.claimOne("abandoned", forever).fail(holdKey)
	s.claimOne("retrying", forever).fail(retryLater)
	s.claimOne("processing", forever)
	return ids
}

func conflictAddsNothing(s *scenario) {
	s.commit(note("stored").key("k"))
	tx := s.begin("tx")
	tx.enqueue(note("before"))
	for _, clash := range []draft{
		note("stored").key("k").topic(otherTopic), note("stored").key("other"), note("stored"),
		note("before").key("k"), note("left").topic(otherTopic),
	} {
		_, err := tx.try(note("left"), clash, note("right"))
		s.wantError("Enqueue", err, evtoutbox.ErrIDConflict)
	}
	tx.enqueue(note("after"))
	tx.commit()
	s.wantSameMessage("Lookup", s.record("stored").Message, note("stored").key("k"))
	s.wantDrainSet(claimRequest{}, "stored", "before", "after")
}

// racingDuplicates allows a loser any error, since the kit cannot tell a
// database's retryable conflict from another.
func racingDuplicates(s *scenario) {
	const writers = 3
	for _, d := range note("raced").times(4) {
		winners := make(chan string, writers)
		s.together(writers, func(_ context.Context, i int) {
			tx, mine := s.begin(fmt.Sprint("writer ", i)), d
			mine.Payload = []byte(tx.name)
			receipts, err := tx.try(mine)
			if err != nil {
				tx.giveUp()
			} else if tx.tryCommit() == nil && len(receipts) == 1 && !receipts[0].Duplicate {
				winners <- tx.name
			}
		})
		s.wantEqual("the number of writers that committed "+d.ID+" and were told that it was new", len(winners), 1)
		s.wantEqual("the stored payload", string(s.record(d.ID).Payload), <-winners)
		s.wantOrder("the claim takes", s.claimDue(claimRequest{Limit: ampleLimit}).ids, d.ID)
	}
}

// overlappingDuplicates forces the overlap that a race leaves to chance. The second
// writer may wait for the first, or fail at Enqueue or at its commit.
func overlappingDuplicates(s *scenario) {
	txs := []*scenarioTx{s.begin("first"), s.begin("second")}
	txs[0].enqueue(note("a"))
	var toldNew [2]bool
	secondHasWritten := make(chan struct{})
	s.together(2, func(_ context.Context, i int) {
		if i == 0 {
			select {
			case <-secondHasWritten:
			case <-time.After(300 * time.Millisecond): // It is waiting for this commit.
			}
			toldNew[0] = txs[0].tryCommit() == nil
			return
		}
		receipts, err := txs[1].try(note("a"))
		close(secondHasWritten)
		if err != nil {
			txs[1].giveUp()
			return
		}
		toldNew[1] = txs[1].tryCommit() == nil && len(receipts) == 1 && !receipts[0].Duplicate
	})
	s.wantEqual("whether exactly one writer committed a and was told that it was new", toldNew[0] != toldNew[1], true)
	s.wantDrain(claimRequest{}, "a")
}

// duplicateAfterTheSnapshot finds a store that looks for an ID with a read that cannot
// see it, and then passes on the duplicate-key error of its insert.
func duplicateAfterTheSnapshot(s *scenario) {
	s.commit(note("old"))
	tx := s.begin("A")
	tx.enqueue(note("old"), note("before")) // A duplicate has to be read, which takes the snapshot.
	s.commit(note("a"))
	receipts, err := tx.try(note("a").bytes(3), note("after"))
	if err == nil {
		s.wantEqual("the list of receipts", receipts, []evtoutbox.Receipt{{ID: "a", Duplicate: true}, {ID: "after"}})
		err = tx.tryCommit()
	} else {
		tx.giveUp()
	}
	s.wantSameMessage("Lookup", s.record("a").Message, note("a"))
	switch {
	case err == nil:
		s.wantDrainSet(claimRequest{}, "old", "before", "a", "after")
	case s.harness.Retryable == nil:
		panic(verdict{notRun: fmt.Sprintf("set the harness's Retryable, to say whether a producer may get %q", err)})
	case !s.harness.Retryable(err):
		s.failExpecting("a duplicate receipt, or an error that is Retryable", "the error: %v", err)
	}
}

// ofSize returns a message whose Size is exactly n, and which does not compress.
func ofSize(id string, n int) draft {
	d := note(id).bytes(n - len(id) - len(usualTopic))
	state := uint32(1)
	for i := range d.Payload {
		state = state*1664525 + 1013904223
		d.Payload[i] = byte(state >> 24)
	}
	return d
}

func messagesAtTheLimits() []draft {
	// Quotes and angle brackets grow when they are written as JSON.
	headers := map[string]string{}
	for i := range 128 {
		headers[fmt.Sprintf("H-%04d", i)] = strings.Repeat(`"<`, 125)
	}
	return []draft{
		{ID: strings.Repeat("i", 255), Topic: strings.Repeat("t", 255), Key: strings.Repeat("k", 255)},
		{ID: strings.Repeat("語", 85), Topic: strings.Repeat("語", 85), Key: strings.Repeat("語", 85)},
		{ID: "headers", Topic: usualTopic, Headers: headers},
		note("lowest").priority(math.MinInt16),
		note("highest").priority(math.MaxInt16),
		ofSize("largest", 960<<10),
	}
}

func pastTheLimits(s *scenario) {
	tooLong := strings.Repeat("x", 256)
	withHeader := func(name, value string) draft {
		d := note("bad")
		d.Headers = map[string]string{name: value}
		return d
	}
	tx := s.begin("tx")
	tx.enqueue(note("before"))
	for _, bad := range []draft{
		note(tooLong), note("nul\x00"), note(" space"),
		note("bad").topic(""), note("bad").topic(tooLong), note("bad").topic("\xff"),
		note("bad").key(tooLong), note("bad").key("line\nbreak"),
		note("bad").priority(math.MaxInt16 + 1), note("bad").priority(math.MinInt16 - 1),
		note("bad").after(farAhead.AddDate(8000, 0, 0)),
		withHeader("Outbox-Id", "x"), withHeader("a b", "x"), withHeader("A", "x\r\ny"), withHeader("A", strings.Repeat("x", 32<<10)),
		ofSize("bad", 960<<10+1),
	} {
		_, err := tx.try(note("left"), bad, note("right"))
		s.wantError("Enqueue", err, evtoutbox.ErrInvalidMessage)
	}
	last := note("last").after(time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC))
	tx.enqueue(note("after"), last)
	tx.commit()
	s.wantSameMessage("Lookup", s.record("last").Message, last)
	s.wantDrainSet(claimRequest{}, "before", "after")
}
