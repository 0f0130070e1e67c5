package conformance

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// caseTimeout ends a case whose store hangs.
	caseTimeout = 3 * time.Minute

	// forever is a lease, delay or retention that no case outlasts.
	forever = time.Hour

	// moment is a lease or retention that a case waits out.
	moment = 5 * time.Millisecond

	// span is a delay that is long enough for a case to notice if a store ends it early.
	span = 400 * time.Millisecond

	// clockSlack allows for databases that keep time to the millisecond, and for
	// the coarse clocks of some systems.
	clockSlack = 20 * time.Millisecond
)

// patienceKey lets the kit's own tests wait less for stores that they know to
// be broken.
type patienceKey struct{}

// scenario is one case's store, and a log of the steps done to it. Its methods end the case, by a
// panic that play catches, at the first violation.
type scenario struct {
	StoreFixture

	tb      testing.TB
	harness StoreHarness
	ctx     context.Context

	// patience is how long to wait for something that is due now.
	patience time.Duration

	label  string   // Begins its steps in the step log.
	claims []*claim // The mutex guards it.
	*stage
}

// stage is what the scenarios of one case share.
type stage struct {
	// overlapping is set while scripts run together.
	overlapping atomic.Bool

	mu      sync.Mutex
	stepLog []string
	openTxs map[*scenarioTx]struct{}
}

// on returns a scenario of the same case on another store, such as a queue.
func (s *scenario) on(label string, store evtoutbox.Store) *scenario {
	return &scenario{
		StoreFixture: StoreFixture{Store: store, Begin: s.Begin},
		tb:           s.tb, harness: s.harness, ctx: s.ctx, patience: s.patience, label: label, stage: s.stage,
	}
}

func play(tb testing.TB, harness StoreHarness, options StoreOptions, script func(*scenario)) verdict {
	fixture := harness.New(tb, options)
	if fixture.Store == nil || fixture.Begin == nil {
		tb.Fatal("conformance: StoreHarness.New returned a fixture without Store or Begin; set both")
	}
	ctx, cancel := context.WithTimeout(tb.Context(), caseTimeout)
	defer cancel()
	s := &scenario{
		StoreFixture: fixture, tb: tb, harness: harness, ctx: ctx,
		patience: 20 * time.Second,
		stage:    &stage{openTxs: map[*scenarioTx]struct{}{}},
	}
	if patience, ok := ctx.Value(patienceKey{}).(time.Duration); ok {
		s.patience = patience
	}
	defer func() {
		// An open transaction would block the harness's clean-up.
		for tx := range s.openTxs {
			_ = tx.Rollback(context.WithoutCancel(ctx))
		}
	}()
	return verdictOf(func() { script(s) })
}

func verdictOf(script func()) (result verdict) {
	defer func() {
		if cause := recover(); cause != nil {
			var ours bool
			if result, ours = cause.(verdict); !ours {
				panic(cause)
			}
		}
	}()
	script()
	return verdict{}
}

// together runs n scripts at once. The first violation cancels the context that
// the others were given, and ends the case when they have returned.
func (s *scenario) together(n int, script func(ctx context.Context, i int)) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	defer s.overlapping.Store(s.overlapping.Swap(true))
	var running sync.WaitGroup
	breaches := make(chan verdict, n)
	for i := range n {
		running.Go(func() {
			if result := verdictOf(func() { script(ctx, i) }); result.violation != nil {
				breaches <- result
				cancel()
			}
		})
	}
	running.Wait()
	if len(breaches) > 0 {
		panic(<-breaches)
	}
}

// retried repeats a call that loses a deadlock or the like, as a relay does. Only a call
// that overlaps others can.
func (s *scenario) retried(call string, try func() error) error {
	const mostTries = 10
	for tries := 1; ; tries++ {
		err := try()
		if err == nil || tries == mostTries || !s.overlapping.Load() || errors.Is(err, evtoutbox.ErrClaimLost) ||
			s.harness.Retryable != nil && !s.harness.Retryable(err) {
			return err
		}
		s.did("%s fails, and is tried again: %v", call, err)
		time.Sleep(time.Duration(tries*tries) * moment)
	}
}

// persist repeats a producer's or receiver's work, which may lose a race with any error.
func (s *scenario) persist(call string, try func() error) {
	s.eventually(call+" succeeds when it is tried again", func() bool {
		err := try()
		if err != nil {
			s.did("%s fails: %v", call, err)
		}
		return err == nil
	})
}

// did adds a step to the step log. A step that repeats the last is left out.
func (s *scenario) did(format string, args ...any) {
	step := s.label + fmt.Sprintf(format, args...)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.stepLog) == 0 || s.stepLog[len(s.stepLog)-1] != step {
		s.stepLog = append(s.stepLog, step)
	}
}

func (s *scenario) failExpecting(expected, seenFormat string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	panic(verdict{violation: &violation{stepLog: slices.Clone(s.stepLog), expected: expected, seen: fmt.Sprintf(seenFormat, args...)}})
}

func (s *scenario) wantNoError(call string, err error) {
	if err != nil {
		s.failExpecting(call+" succeeds", "the error: %v", err)
	}
}

func (s *scenario) wantError(call string, err, want error) {
	if !errors.Is(err, want) {
		s.failExpecting(fmt.Sprintf("%s returns an error that wraps %q", call, want), "it returned: %v", err)
	}
}

func (s *scenario) wantEqual(what string, got, want any) {
	if !reflect.DeepEqual(got, want) {
		s.failExpecting(fmt.Sprintf("%s is %+v", what, want), "%+v", got)
	}
}

// wantOrder requires exactly these IDs, in this order.
func (s *scenario) wantOrder(what string, got []string, want ...string) {
	if slices.Equal(got, want) {
		return
	}
	at := 0
	for at < len(got) && at < len(want) && got[at] == want[at] {
		at++
	}
	if at > 3 {
		s.failExpecting(what+": "+brief(want), "the first %d are right, and then comes %s", at, brief(got[at:]))
	}
	s.failExpecting(what+": "+brief(want), "%s", brief(got))
}

// wantSet requires exactly these IDs, in any order.
func (s *scenario) wantSet(what string, got []string, want ...string) {
	s.wantOrder(what+", in any order", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))...)
}

// wantNotSooner requires that this long has passed since the start. A slow
// machine can only make that more true.
func (s *scenario) wantNotSooner(what string, start time.Time, wait time.Duration) {
	if waited := time.Since(start); waited < wait-clockSlack {
		s.failExpecting(fmt.Sprintf("%s no sooner than after %s", what, wait), "it happened within %s", waited.Round(time.Millisecond))
	}
}

// eventually polls until the condition holds.
func (s *scenario) eventually(what string, holds func() bool) {
	deadline := time.Now().Add(s.patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		last := time.Now().After(deadline)
		if holds() {
			return
		}
		if last {
			s.failExpecting(what, "that had not happened after %s", s.patience)
		}
		time.Sleep(pause)
	}
}

// wait lets the database's clock move on by at least this much.
func (s *scenario) wait(d time.Duration) {
	s.did("wait %s", d)
	time.Sleep(d + clockSlack)
}

func (s *scenario) lookup(ids ...string) []evtoutbox.Record {
	records, err := s.Store.Lookup(s.ctx, ids...)
	s.wantNoError("Lookup", err)
	return records
}

// stored returns those of the IDs that Lookup finds.
func (s *scenario) stored(ids ...string) []string {
	var found []string
	for _, record := range s.lookup(ids...) {
		found = append(found, record.ID)
	}
	return found
}

func (s *scenario) record(id string) evtoutbox.Record {
	records := s.lookup(id)
	if len(records) != 1 || records[0].ID != id {
		s.failExpecting(fmt.Sprintf("Lookup finds %q", id), "%d records: %s", len(records), brief(s.stored(id)))
	}
	return records[0]
}

func (s *scenario) wantState(id string, status evtoutbox.Status, started, finished, failed int) evtoutbox.Record {
	record, want := s.record(id), evtoutbox.Attempts{Started: started, Finished: finished, Failed: failed}
	if record.Status != status || record.Attempts != want {
		s.failExpecting(fmt.Sprintf("%q is %s, with %+v", id, status, want), "it is %s, with %+v", record.Status, record.Attempts)
	}
	return record
}

// wantUnchanged requires that the action leaves these messages as they are.
func (s *scenario) wantUnchanged(ids []string, action func()) {
	before := s.lookup(ids...)
	action()
	after := s.lookup(ids...)
	s.wantEqual("the number of stored messages among "+brief(ids), len(after), len(before))
	for i := range before {
		if !reflect.DeepEqual(before[i], after[i]) {
			s.failExpecting(fmt.Sprintf("%q is unchanged: %+v", before[i].ID, before[i]), "%+v", after[i])
		}
	}
}

// counted adds up what the tries of a call have changed.
func (s *scenario) counted(call string, try func() (int, error)) (total int, _ error) {
	err := s.retried(call, func() error {
		n, err := try()
		total += n
		return err
	})
	return total, err
}

func (s *scenario) recoverStuck() int {
	freed, err := s.counted("RecoverStuck", func() (int, error) { return s.Store.RecoverStuck(s.ctx) })
	s.did("RecoverStuck → %d", freed)
	s.wantNoError("RecoverStuck", err)
	return freed
}

func (s *scenario) purge(limit int) int {
	purged, err := s.counted("Purge", func() (int, error) { return s.Store.Purge(s.ctx, limit) })
	s.did("Purge(%d) → %d", limit, purged)
	s.wantNoError("Purge", err)
	return purged
}
