package conformance

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func upkeepCases() []storeCase {
	return []storeCase{
		{name: "retained/deleted_without_retention", run: func(s *scenario) {
			ids := s.commit(note("a"), note("b").key("k"))
			s.wantDrainSet(claimRequest{}, ids...)
			s.wantOrder("Lookup finds", s.stored(ids...))
			s.wantEqual("what Purge deletes", s.purge(ampleLimit), 0)
		}},
		{name: "retained/kept_with_its_times", options: keepPublished, run: keptWithItsTimes},
		{name: "retained/purged_once_expired", options: StoreOptions{Retention: span}, run: func(s *scenario) {
			s.commit(note("a"))
			c := s.claimOne("a", forever)
			s.wait(span / 2)
			start := time.Now()
			c.ack()
			s.eventually("Purge deletes a message whose retention has run out", func() bool { return s.purge(ampleLimit) == 1 })
			s.wantNotSooner("the purge", start, span)
			s.wantOrder("Lookup finds", s.stored("a"))
			s.wantDrain(claimRequest{}, s.commit(note("a").topic(otherTopic))...)
		}},
		{name: "retained/purge_keeps_to_its_limit", options: StoreOptions{Retention: moment}, run: purgeKeepsToItsLimit},
		{name: "retained/nothing_undelivered_is_purged", options: StoreOptions{Retention: moment}, run: func(s *scenario) {
			ids := s.commitOneOfEachStatus()
			ids = append(ids[1:], s.commit(note("freed").key("k"), note("overdue").after(longAgo))...)
			s.claimOne("freed", forever).fail(freeKey)
			s.wait(moment)
			s.wantUnchanged(ids, func() {
				s.wantEqual("what Purge deletes", s.purge(1), 1) // The others must not use up its limit.
				s.wantEqual("what Purge deletes", s.purge(ampleLimit), 0)
			})
		}},

		{name: "status/lookup_order", run: func(s *scenario) {
			ids := s.commit(note("m").times(1200)...)
			s.wantOrder("Lookup of no IDs finds", s.stored())
			s.wantOrder("Lookup of the third, an unknown, the first, the third and the second finds",
				s.stored(ids[2], "unknown", ids[0], ids[2], ids[1]), ids[2], ids[0], ids[1])
			slices.Reverse(ids)
			s.wantOrder("Lookup of all, the last first, finds", s.stored(ids...), ids...)
		}},
		{name: "status/each_status", options: keepPublished, run: eachStatus},
		{name: "status/counts", options: keepPublished, run: countsByStatus},
		{name: "status/oldest_undelivered", options: keepPublished, run: oldestUndelivered},

		{name: "graceful/ended_context", options: StoreOptions{Retention: moment}, run: endedContext},
		{name: "graceful/claim_outlives_its_context", run: func(s *scenario) {
			s.commit(note("a"))
			ctx, cancel := context.WithCancel(s.ctx)
			batch, err := s.Store.Claim(ctx, claimRequest{Limit: 1, Lease: forever})
			cancel()
			s.did("Claim{Limit: 1}, and then cancel its context")
			s.wantNoError("Claim", err)
			s.wait(moment)
			s.wantState("a", evtoutbox.StatusProcessing, 1, 0, 0)
			s.wantNoError("Ack under another context", batch.Ack(s.ctx, batch.Messages()...))
			s.wantOrder("Lookup finds", s.stored("a"))
		}},

		{name: "prompt/wakes_after_each_commit", run: wakesAfterEachCommit},
		{name: "prompt/wakes_after_a_long_transaction", run: func(s *scenario) {
			listenCall := s.listen()
			defer listenCall.stop()
			tx := s.begin("tx")
			tx.enqueue(note("a"))
			s.wait(span)
			listenCall.wantWakeAfter(tx.commit)
		}},
		{name: "prompt/listens_again", run: func(s *scenario) {
			for round := range 2 {
				listenCall := s.listen()
				listenCall.wantWakeAfter(func() { s.commit(note(fmt.Sprint("m-", round))) })
				listenCall.stop()
				s.eventually("Listen returns when its context ends", listenCall.returned.Load)
			}
		}},

		{name: "resilient/check", run: func(s *scenario) {
			s.wantNoError("Check", abilityOf[evtoutbox.Checker](s).Check(s.ctx))
			s.wantNothingReady(claimRequest{})
		}},
	}
}

func keptWithItsTimes(s *scenario) {
	s.commit(note("a"))
	c := s.claimOne("a", forever)
	s.wait(span / 2)
	before := s.clock()
	c.ack()
	record := s.wantState("a", evtoutbox.StatusPublished, 1, 1, 0)
	after := s.clock()
	s.wantBetween("PublishedAt", record.PublishedAt, before, after)
	s.wantBetween("ExpiresAt, less the retention,", record.ExpiresAt.Add(-forever), before, after)
	s.wantEqual("what Purge deletes", s.purge(ampleLimit), 0)
	s.wantNothingReady(claimRequest{})
	s.wantOrder("Lookup finds", s.stored("a"), "a")
}

func purgeKeepsToItsLimit(s *scenario) {
	ids := s.commit(note("m").times(7)...)
	s.wantDrainSet(claimRequest{}, ids...)
	s.wait(moment)
	s.wantUnchanged(ids, func() { s.wantEqual("what Purge deletes", []int{s.purge(0), s.purge(-1)}, []int{0, 0}) })
	for left := len(ids); left > 0; {
		purged := s.purge(3)
		if purged < 1 || purged > 3 {
			s.failExpecting("Purge(3) deletes one, two or three of the expired messages", "it returned %d", purged)
		}
		left -= purged
		s.wantEqual("the number of messages left", len(s.stored(ids...)), left)
	}
}

func eachStatus(s *scenario) {
	ids := s.commitOneOfEachStatus()
	want := map[string]evtoutbox.Status{}
	for _, id := range ids {
		want[id] = evtoutbox.Status(id)
	}
	s.commit(note("due").after(longAgo), note("head").key("k"), note("follower").key("k"), note("second try"), note("retry is due"), note("mended"))
	s.claimOne("head", forever).fail(holdKey)
	for _, id := range []string{"second try", "retry is due", "mended"} {
		s.claimOne(id, forever).fail(retryNow)
	}
	s.claimOne("second try", forever)
	s.claimOne("mended", forever).ack()
	maps.Copy(want, map[string]evtoutbox.Status{
		"due": evtoutbox.StatusPending, "follower": evtoutbox.StatusPending, "second try": evtoutbox.StatusProcessing,
		"retry is due": evtoutbox.StatusRetrying, "mended": evtoutbox.StatusPublished,
	})

	for id, status := range want {
		record := s.record(id)
		s.wantEqual(fmt.Sprintf("the status of %q", id), record.Status, status)
		isSet := func(field string, set, want bool) {
			s.wantEqual(fmt.Sprintf("whether %q, which is %s, has a %s", id, status, field), set, want)
		}
		isSet("RetryAt", !record.RetryAt.IsZero(), status == evtoutbox.StatusRetrying)
		isSet("Reason", record.Reason != "", status == evtoutbox.StatusAbandoned)
		isSet("PublishedAt", !record.PublishedAt.IsZero(), status == evtoutbox.StatusPublished)
		isSet("LastError", record.LastError != "", record.Attempts.Failed > 0)
	}
}

func (s *scenario) count() evtoutbox.Counts {
	counts, err := abilityOf[evtoutbox.Counter](s).Count(s.ctx)
	s.did("Count → %+v", counts)
	s.wantNoError("Count", err)
	return counts
}

func (s *scenario) wantCounts(want map[evtoutbox.Status]int) {
	got := map[evtoutbox.Status]int{}
	for status, n := range s.count().ByStatus {
		if n != 0 {
			got[status] = n
		}
	}
	s.wantEqual("ByStatus", got, want)
}

func countsByStatus(s *scenario) {
	s.wantCounts(map[evtoutbox.Status]int{})
	s.commitOneOfEachStatus()
	s.commit(note("head").key("k"), note("due").after(longAgo), note("future").after(farAhead), note("skipped").topic("down"))
	s.commit(note("follower").key("k").times(50)...)
	s.claimOne("head", forever).fail(retryLater)
	s.claim(claimRequest{Limit: ampleLimit, SkipTopics: []string{"down"}}).close()
	s.wantCounts(map[evtoutbox.Status]int{
		evtoutbox.StatusPublished: 1, evtoutbox.StatusAbandoned: 1, evtoutbox.StatusProcessing: 1,
		evtoutbox.StatusRetrying: 2, evtoutbox.StatusScheduled: 2, evtoutbox.StatusPending: 53,
	})
}

func oldestUndelivered(s *scenario) {
	s.wantEqual("OldestUndelivered of an empty store", s.count().OldestUndelivered, time.Duration(0))
	s.commit(note("published"), note("abandoned").key("held"), note("scheduled").after(farAhead))
	s.claimOne("published", forever).ack()
	s.claimOne("abandoned", forever).fail(holdKey)
	s.wait(span / 4)
	s.wantEqual("OldestUndelivered, with nothing that waits for a relay,", s.count().OldestUndelivered, time.Duration(0))

	// The oldest message was written between these two times.
	var from, to time.Time
	write := func(d draft) {
		from = time.Now()
		s.commit(d)
		to = time.Now()
		from = from.Add(-lostPrecision(s.record(d.ID).CreatedAt))
		s.wait(span / 4)
	}
	wantAge := func(of string) {
		least := time.Since(to)
		got := s.count().OldestUndelivered
		if most := time.Since(from); got < least-clockSlack || got > most+clockSlack {
			s.failExpecting(fmt.Sprintf("OldestUndelivered is the age of %s, between %s and %s", of, least, most), "%s", got)
		}
	}
	write(note("overdue").after(longAgo))
	wantAge("a message whose DeliverAfter is before its CreatedAt")
	c := s.claimOne("overdue", forever)
	wantAge("the claimed message")
	c.fail(retryNow)
	wantAge("the retrying message")
	s.claimOne("overdue", forever).ack()

	write(note("follower").key("held"))
	s.commit(note("younger").priority(1))
	s.claim(claimRequest{Limit: ampleLimit}).close()
	wantAge("the message behind an abandoned one")
}

func endedContext(s *scenario) {
	ids := s.commit(note("ready"), note("held"), note("stuck"), note("expired"))
	s.claimOne("expired", forever).ack()
	held := s.claimOne("held", forever)
	s.claimOne("stuck", moment)
	s.wait(moment)

	cancelled, cancel := context.WithCancel(s.ctx)
	cancel()
	late, stop := context.WithDeadline(s.ctx, longAgo)
	defer stop()
	for _, ctx := range []context.Context{cancelled, late} {
		try := func(name string, call func() error) {
			s.did("%s, with a context that has ended (%v)", name, ctx.Err())
			s.wantUnchanged(ids, func() { s.wantError(name, call(), ctx.Err()) })
		}
		try("Claim", func() error { return errorOf(s.Store.Claim(ctx, claimRequest{Limit: ampleLimit})) })
		try("RecoverStuck", func() error { return errorOf(s.Store.RecoverStuck(ctx)) })
		try("Purge", func() error { return errorOf(s.Store.Purge(ctx, ampleLimit)) })
		try("Lookup", func() error { return errorOf(s.Store.Lookup(ctx, ids...)) })
		try("Ack", func() error { return held.Ack(ctx, held.Messages()...) })
		try("Fail", func() error { return held.Fail(ctx, evtoutbox.Failure{Message: held.Messages()[0]}) })
		try("Release", func() error { return held.Release(ctx, held.Messages()...) })
		try("Extend", func() error { return held.Extend(ctx) })
		try("Close", func() error { return held.Close(ctx) })
		try("Enqueue", func() error {
			tx := s.begin("tx")
			defer tx.giveUp()
			return errorOf(tx.Enqueue(ctx, evtoutbox.Message(note("new"))))
		})
	}
	// A batch must not take a call that failed for one that was done.
	held.close()
	s.wantState("held", evtoutbox.StatusPending, 0, 0, 0)
}

func errorOf[T any](_ T, err error) error { return err }

// listenCall is a running call of Listen.
type listenCall struct {
	scenario *scenario
	stop     context.CancelFunc
	wakes    atomic.Int64
	returned atomic.Bool
	err      error // Set before returned.
}

func (s *scenario) listen() *listenCall {
	listener := abilityOf[evtoutbox.Listener](s)
	ctx, stop := context.WithCancel(s.ctx)
	b := &listenCall{scenario: s, stop: stop}
	b.wantWakeAfter(func() {
		s.did("Listen")
		go func() {
			b.err = listener.Listen(ctx, func() { b.wakes.Add(1) })
			b.returned.Store(true)
		}()
	})
	return b
}

func (b *listenCall) wantWakeAfter(action func()) {
	before := b.wakes.Load()
	action()
	b.scenario.eventually("a call of wake", func() bool {
		if b.returned.Load() {
			b.scenario.failExpecting("Listen runs until its context ends", "it returned: %v", b.err)
		}
		return b.wakes.Load() > before
	})
}

// wakesAfterEachCommit has two listeners, as two relays would.
func wakesAfterEachCommit(s *scenario) {
	first, second := s.listen(), s.listen()
	defer first.stop()
	defer second.stop()
	for _, d := range note("m").times(3) {
		first.wantWakeAfter(func() {
			second.wantWakeAfter(func() { s.commit(d) })
		})
		s.wantDrain(claimRequest{}, d.ID)
	}
}
