package inspect_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

func TestAHealthyOutboxHasNoFindingAndCostsTwoReads(t *testing.T) {
	for _, recorded := range []bool{true, false} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.finds()
			store := evtoutbox.Store(r.Store)
			if !recorded {
				store = unrecorded{store}
			}
			r.runOn(store, refuses("", nil, 300*time.Millisecond), evtoutbox.Config{})
			r.enqueue(1, evtoutbox.Message{Topic: "later", DeliverAfter: time.Now().Add(time.Hour)})
			for second := range 200 {
				if second < 100 {
					r.enqueue(20, order)
					r.enqueue(1, ofAda)
				}
				r.reads = 0
				r.finds()
				assert.Equal(t, 2, r.reads, "the summary and the relays")
				pass(time.Second)
			}
			assert.Equal(t, inspect.Scheduled, r.why("", "m1").Cause)
		})
	}
}

func TestNoRelay(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(3, order)
		r.finds()
		assert.Equal(t, inspect.NoRelay, r.why("", "m1").Cause)
		pass(10 * time.Second)
		f := r.finds("critical no-relay")
		assert.Contains(t, f.Summary, "as far as the store knows")
		assert.Equal(t, "3 messages wait, the oldest for 10s.", f.Extent())
		assert.Equal(t, "relay; status --min-relays 1", commands(f))

		stop := r.run(accepts, evtoutbox.Config{Name: "eu-1"})
		r.finds()
		stop()
		pass(5 * time.Second)
		assert.Equal(t, `No relay is running: the last, "eu-1", was stopped 5s ago.`, r.finds("warning no-relay").Summary)

		r.report(evtoutbox.RelayRecord{ID: "eu-2", Stopped: true, Error: "the login was refused"})
		r.enqueue(1, order)
		assert.Contains(t, r.finds("critical no-relay").Summary, "with an error: the login was refused.")
	})
}

func TestRelaysThatDieTogetherAreNoCrashLoop(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for n := range 5 {
			r.report(evtoutbox.RelayRecord{ID: fmt.Sprint("r", n), Started: time.Now().Add(-time.Hour)})
			pass(time.Second)
		}
		r.enqueue(1, order)
		pass(26 * time.Second)
		assert.Contains(t, r.finds("critical no-relay").Summary, `"r4", has been silent for 27s`)
	})
}

func TestCrashLoop(t *testing.T) {
	for _, stopError := range []string{"", "no such table"} {
		for _, period := range []time.Duration{time.Second, 10 * time.Second} {
			inBubble(t, func(t *testing.T, r *rig) {
				r.enqueue(2, order)
				for n := range int(50 * time.Second / period) {
					r.report(evtoutbox.RelayRecord{ID: fmt.Sprint("r", n), Stopped: stopError != "", Error: stopError})
					pass(period)
				}
				f := r.finds("critical crash-loop")
				assert.Contains(t, f.Summary, stopError)
				assert.Equal(t, 2, f.Waiting)
				assert.Equal(t, inspect.CrashLoop, r.why("", "m1").Cause)

				r.run(accepts, evtoutbox.Config{})
				pass(20 * time.Second)
				r.finds()
			})
		}
	}
}

func TestCrashLoopBesideASteadyRelayIsAWarningThatPasses(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.run(accepts, evtoutbox.Config{})
		for n := range 3 {
			r.finds()
			pass(20 * time.Second)
			r.report(evtoutbox.RelayRecord{ID: fmt.Sprint("r", n), Stopped: true, Error: "bad flag"})
		}
		r.finds("warning crash-loop")
		pass(7 * time.Minute)
		r.finds()
	})
}

func TestACrashLoopHaltsNothingWhileItsLatestRelayDelivers(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		for n := range 3 { // Deploys of a service that exits without stopping its relay.
			pass(4 * time.Minute)
			r.report(evtoutbox.RelayRecord{ID: fmt.Sprint("r", n), Started: time.Now().Add(-3 * time.Minute)})
		}
		pass(30 * time.Second)
		r.run(accepts, config{Routes: []route{{Topic: "mail", Transport: answers(errDown)}}})
		r.finds("warning crash-loop")
		r.enqueue(20, mail)
		pass(2 * time.Minute)
		r.finds("critical destination-down", "warning crash-loop")
	})
}

func TestTheGapBetweenAStopAndAStartIsNotCritical(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.run(accepts, config{})()
		r.enqueue(1, order)
		pass(5 * time.Second)
		r.finds("warning no-relay")
		pass(5 * time.Second)
		r.finds("critical no-relay")
	})
}

func TestAStoppedRelaysRecordDoesNotDenyOneAtWork(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.run(accepts, config{})()
		r.runOn(unrecorded{r.Store}, refuses("", nil, time.Second), config{})
		r.enqueue(100, ofAda)
		pass(15500 * time.Millisecond)
		r.finds()
		pass(25 * time.Second)
		r.finds("warning cannot-tell")
	})
}

func TestRestartsAreNoCrashLoop(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		for range 5 {
			stop := r.run(accepts, evtoutbox.Config{})
			pass(20 * time.Second)
			r.finds()
			stop()
		}
	})
}

func TestReadOnlyStore(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.readOnly = "it is a standby"
		stop := r.run(accepts, evtoutbox.Config{})
		r.finds() // The reader is on a replica.
		stop()
		r.enqueue(1, order)
		assert.Contains(t, r.finds("critical read-only").Summary, "it is a standby")
	})
}

func TestStoreOutageIsReportedOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(1, order)
		outages := []evtoutbox.Outage{{Scope: evtoutbox.OutageOfStore, Error: "permission denied", Began: time.Now()}}
		pass(time.Minute)
		r.report(evtoutbox.RelayRecord{ID: "a", Outages: outages})
		r.report(evtoutbox.RelayRecord{ID: "b", Outages: outages})
		assert.Equal(t, `For 1m0s, the relays "a" and "b" could not claim or settle messages: permission denied.`, r.finds("critical store-outage").Summary)
	})
}

func TestRecordsThatCannotBeReadAreNotTakenForNoRelay(t *testing.T) {
	for _, fault := range []error{errors.ErrUnsupported, evtoutbox.BadSetup(errors.New("denied"), "grant it")} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.fleetError = fault
			r.enqueue(1, order)
			assert.Equal(t, inspect.CannotTell, r.why("", "m1").Cause)
			pass(time.Minute)
			r.finds("warning cannot-tell")
		})
	}
}

func TestARelayThatLeavesNoRecordIsKnownByItsWork(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.runOn(unrecorded{r.Store}, refuses("", nil, time.Second), evtoutbox.Config{})
		r.enqueue(100, ofAda)
		pass(40500 * time.Millisecond)
		r.finds("warning cannot-tell")
	})
	inBubble(t, func(t *testing.T, r *rig) {
		r.runOn(unrecorded{r.Store}, answers(evtoutbox.Unavailable(errors.New("connection refused"))), evtoutbox.Config{})
		r.enqueue(50, order)
		pass(40 * time.Second)
		assert.Contains(t, r.finds("warning retrying").Summary, "connection refused")
	})
}

func TestRecordsStayShortPlainText(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		hostile := "\x1b[2J\n\u202e" + strings.Repeat("é", 5000)
		r.report(evtoutbox.RelayRecord{ID: "a", Name: hostile, Stopped: true, Error: hostile})
		require.NoError(t, r.SaveRelay(t.Context(), "b", []byte(`"no record"`), time.Hour))
		summary := r.finds("warning no-relay").Summary
		assert.Equal(t, evtoutbox.CleanErrorText(summary), summary)
		assert.Less(t, len([]rune(summary)), 700)
	})
}
