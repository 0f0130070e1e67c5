package conformance

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func cancelCases() []storeCase {
	cases := []storeCase{
		{name: "cancelled/each_outcome", options: keepPublished, run: eachCancelOutcome},
		{name: "cancelled/text_stays_text", run: func(s *scenario) {
			var drafts []draft
			for _, text := range trickyTexts {
				drafts = append(drafts, note(text).after(farAhead))
			}
			s.commit(drafts...)
			tx := s.begin("tx")
			tx.wantCancel(evtoutbox.CancelNotFound, "", "%", "abc ", "abc\x00", "abc\xff")
			tx.wantCancel(evtoutbox.Cancelled, trickyTexts[1:]...)
			tx.commit()
			s.wantOrder("Lookup finds", s.stored(trickyTexts...), trickyTexts[0])
		}},
		{name: "cancelled/any_number", run: func(s *scenario) {
			scheduled := s.commit(note("m").after(farAhead).times(evtoutbox.MaxPerRequest + 1)...)
			tx := s.begin("tx")
			tx.wantCancel(evtoutbox.CancelNotFound, draftIDs(note("unknown").times(pastAnyStatement))...)
			tx.wantCancel(evtoutbox.Cancelled, append(scheduled, scheduled[0])...)
			tx.commit()
			s.wantOrder("Lookup finds", s.stored(scheduled...))
		}},
		{name: "cancelled/rolled_back", run: func(s *scenario) {
			tx, id, _ := s.cancelJustInTime()
			tx.rollback()
			c := s.awaitClaim(id)
			s.wantEqual("the message's Attempts", c.Messages()[0].Attempts, evtoutbox.Attempts{Started: 1})
		}},
		{name: "cancelled/rescheduled", run: rescheduled},
		{name: "cancelled/needs_an_open_transaction", run: func(s *scenario) {
			ids := s.commit(note("a").after(farAhead))
			s.wantUnchanged(ids, func() {
				ctx, cancel := context.WithCancel(s.ctx)
				cancel()
				tx := s.begin("tx")
				s.wantError("Cancel, with a context that has ended,", errorOf(tx.Cancel(ctx, "a")), context.Canceled)
				tx.giveUp()
				for _, end := range []func(*scenarioTx){(*scenarioTx).commit, (*scenarioTx).rollback} {
					tx := s.begin("tx")
					end(tx)
					s.wantError("Cancel", errorOf(tx.tryCancel("a")), evtoutbox.ErrNoTransaction)
				}
			})
		}},
		{name: "cancelled/due_since_the_transaction_began", run: func(s *scenario) {
			ids := s.commit(note("a").after(s.clock().Add(span)))
			tx := s.begin("tx")
			tx.enqueue(note("other"))
			s.wait(span)
			tx.wantCancel(evtoutbox.CancelTooLate, ids...)
			tx.commit()
			s.wantDrainSet(claimRequest{}, "a", "other")
		}},
		{name: "cancelled/replaced_after_the_snapshot", overlaps: true, run: replacedAfterTheSnapshot},
		{name: "cancelled/open_until_its_commit", overlaps: true, run: func(s *scenario) {
			tx, id := s.openCancelDelaysNothing()
			tx.commit()
			s.recoverStuck()
			s.wantNothingReady(claimRequest{})
			s.wantOrder("Lookup finds", s.stored(id))
		}},
		{name: "cancelled/open_until_its_rollback", overlaps: true, run: func(s *scenario) {
			tx, id := s.openCancelDelaysNothing()
			tx.rollback()
			s.eventually("the message is sent after all", func() bool {
				s.recoverStuck()
				return slices.Equal(s.drain(claimRequest{}), []string{id})
			})
		}},
		{name: "cancelled/by_several_at_once", run: func(s *scenario) {
			id := s.commit(note("a").after(farAhead))[0]
			var told atomic.Int64
			s.together(2, func(context.Context, int) {
				s.persist("the transaction", func() error {
					cancelled, err := s.cancelAlone(id, true)
					if cancelled {
						told.Add(1)
					}
					return err
				})
			})
			s.wantEqual("the number of committed transactions that were told Cancelled", told.Load(), int64(1))
		}},
		{name: "cancelled/racing_due_times", run: cancelsRaceDueTimes},
	}
	for i, c := range cases {
		cases[i].run = func(s *scenario) {
			tx := s.begin("tx")
			if tx.rollback(); tx.Cancel == nil {
				panic(verdict{notRun: "the harness's Tx has no Cancel"})
			}
			c.run(s)
		}
	}
	return cases
}

func (tx *scenarioTx) tryCancel(ids ...string) ([]evtoutbox.Cancellation, error) {
	s := tx.scenario
	s.did("%s: Cancel %s", tx.name, brief(ids))
	report, err := tx.Cancel(s.ctx, slices.Clone(ids)...)
	if err == nil {
		reported := make([]string, len(report))
		for i, c := range report {
			reported[i] = c.ID
		}
		s.wantOrder("Cancel reports on", reported, ids...)
	}
	return report, err
}

func (tx *scenarioTx) cancel(ids ...string) []evtoutbox.Cancellation {
	report, err := tx.tryCancel(ids...)
	tx.scenario.wantNoError("Cancel", err)
	return report
}

func (tx *scenarioTx) wantCancel(want evtoutbox.CancelOutcome, ids ...string) {
	for _, c := range tx.cancel(ids...) {
		if c.Outcome != want {
			tx.scenario.failExpecting(fmt.Sprintf("the outcome for %q is %s", c.ID, want), "%s", c.Outcome)
		}
	}
}

// cancelAlone reports whether a transaction of its own was told Cancelled, and committed.
func (s *scenario) cancelAlone(id string, commit bool) (bool, error) {
	tx := s.begin("cancel of " + id)
	report, err := tx.tryCancel(id)
	if err != nil || !commit {
		tx.giveUp()
		return false, err
	}
	err = tx.tryCommit()
	return err == nil && report[0].Outcome == evtoutbox.Cancelled, err
}

// cancelJustInTime returns an open transaction that has cancelled a message which is due
// within the lead. On a slow machine it tries again with a longer one.
func (s *scenario) cancelJustInTime() (_ *scenarioTx, id string, lead time.Duration) {
	for lead = span; lead < 100*span; lead *= 3 {
		id = s.commit(note(fmt.Sprint("due in ", lead)).key("k").priority(1).after(s.clock().Add(lead)))[0]
		tx := s.begin("A")
		if tx.cancel(id)[0].Outcome == evtoutbox.Cancelled {
			return tx, id, lead
		}
		tx.rollback()
		s.eventually("the message is sent", func() bool { return len(s.drain(claimRequest{IDs: []string{id}})) > 0 })
	}
	s.failExpecting("a message that is not yet due can be cancelled", "none could")
	return nil, "", 0
}

func (s *scenario) openCancelDelaysNothing() (*scenarioTx, string) {
	before := s.commit(note("too late").topic(otherTopic), note("neighbour").key("k").after(longAgo))
	tx, id, lead := s.cancelJustInTime()
	tx.wantCancel(evtoutbox.CancelTooLate, "too late")
	tx.wantCancel(evtoutbox.CancelNotFound, "unknown")

	// A call that waits for the transaction ends with this context.
	ctx, cancel := context.WithTimeout(s.ctx, lead+2*s.patience)
	defer cancel()
	beside := s.on("beside A: ", s.Store)
	beside.ctx = ctx
	beside.wait(lead)
	after := beside.commit(note("unknown too").key("k"), note("overdue").key("k").after(longAgo))
	beside.recoverStuck()
	beside.wantDrainSet(claimRequest{Limit: 1}, append(before, after...)...)
	beside.wantNothingReady(claimRequest{IDs: []string{id}})
	beside.purge(ampleLimit)
	return tx, id
}

func eachCancelOutcome(s *scenario) {
	late := without(s.commitOneOfEachStatus(), []string{"scheduled"})
	late = append(late, s.commit(note("due").after(longAgo), note("tried").after(longAgo), note("head").key("k"), note("follower").key("k"))...)
	s.commit(note("keyed").key("k").after(farAhead), note("bystander").after(farAhead))
	s.claimOne("tried", forever).fail(retryLater)
	s.claimOne("head", forever).fail(retryLater)
	s.claim(claimRequest{Limit: ampleLimit}).close()

	s.wantUnchanged(append(late, "bystander"), func() {
		tx := s.begin("tx")
		tx.cancel()
		tx.wantCancel(evtoutbox.CancelTooLate, late...)
		s.wantEqual("the report", tx.cancel("scheduled", "Scheduled", "pending", "scheduled", "keyed"), []evtoutbox.Cancellation{
			{ID: "scheduled", Outcome: evtoutbox.Cancelled}, {ID: "Scheduled", Outcome: evtoutbox.CancelNotFound},
			{ID: "pending", Outcome: evtoutbox.CancelTooLate}, {ID: "scheduled", Outcome: evtoutbox.Cancelled}, {ID: "keyed", Outcome: evtoutbox.Cancelled},
		})
		tx.wantCancel(evtoutbox.CancelNotFound, "scheduled")
		tx.commit()
	})
	s.wantOrder("Lookup finds", s.stored("scheduled", "keyed"))
	s.wantDrainSet(claimRequest{}, "pending", "due")
}

func rescheduled(s *scenario) {
	first, second := note("a").key("k").after(farAhead), note("a").topic(otherTopic).bytes(3).after(farAhead.Add(time.Hour))
	reschedule := func(d draft) *scenarioTx {
		tx := s.begin("tx")
		tx.wantCancel(evtoutbox.Cancelled, "a")
		s.wantEqual("the receipt", tx.enqueue(d)[0], evtoutbox.Receipt{ID: "a"})
		return tx
	}
	s.wantUnchanged(s.commit(first), func() { reschedule(second).rollback() })
	reschedule(second).commit()
	s.wantSameMessage("Lookup", s.record("a").Message, second)

	tx := reschedule(first)
	tx.wantCancel(evtoutbox.Cancelled, "a")
	tx.enqueue(note("a"))
	tx.wantCancel(evtoutbox.CancelTooLate, "a")
	tx.commit()
	s.wantDrain(claimRequest{}, "a")
}

// replacedAfterTheSnapshot finds a store that judges a message by an old read, and then
// deletes whatever has its ID.
func replacedAfterTheSnapshot(s *scenario) {
	s.commit(note("old"), note("a").after(farAhead))
	tx := s.begin("A")
	tx.wantCancel(evtoutbox.CancelTooLate, "old") // This read takes the snapshot.

	other := s.begin("B")
	other.wantCancel(evtoutbox.Cancelled, "a")
	other.enqueue(note("a"))
	other.commit()

	switch report, err := tx.tryCancel("a"); {
	case err != nil:
		tx.giveUp()
	case tx.tryCommit() == nil && report[0].Outcome == evtoutbox.Cancelled:
		s.failExpecting("the message that now has that ID is due, and so is not cancelled", "%s", report[0].Outcome)
	}
	s.wantDrainSet(claimRequest{}, "old", "a")
}

// cancelsRaceDueTimes cancels each message close to its due time, while two relays claim.
func cancelsRaceDueTimes(s *scenario) {
	const cancellers, step = 2, 2 * moment
	drafts := note("m").times(40)
	first, start := s.clock().Add(span), time.Now().Add(span)
	for i := range drafts {
		drafts[i].DeliverAfter = first.Add(time.Duration(i) * step)
	}
	ids := s.commit(drafts...)

	var mu sync.Mutex
	var cancelled, sent []string
	add := func(list *[]string, ids ...string) {
		mu.Lock()
		defer mu.Unlock()
		*list = append(*list, ids...)
	}
	var finished atomic.Int64
	s.together(cancellers+2, func(ctx context.Context, worker int) {
		if worker >= cancellers {
			for finished.Load() < cancellers && ctx.Err() == nil {
				c := s.claimOnce(claimRequest{Limit: 3})
				add(&sent, c.ids...)
				c.ack()
				time.Sleep(moment)
			}
			return
		}
		defer finished.Add(1)
		for i := worker; i < len(ids); i += cancellers {
			time.Sleep(time.Until(start.Add(time.Duration(i-i%5) * step)))
			// One that loses the race with an error has cancelled nothing.
			if committed, _ := s.cancelAlone(ids[i], i%7 != 3); committed {
				add(&cancelled, ids[i])
			}
		}
	})
	s.eventually("every message is cancelled or sent", func() bool {
		s.recoverStuck()
		sent = append(sent, s.drain(claimRequest{})...)
		return len(s.stored(ids...)) == 0
	})
	s.wantSet("the messages that were sent are those not reported as cancelled", sent, without(ids, cancelled)...)
}
