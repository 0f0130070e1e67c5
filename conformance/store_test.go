package conformance

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// impatient shortens the wait for what a broken store will never do.
type impatient struct{ testing.TB }

func (tb impatient) Context() context.Context {
	return context.WithValue(tb.TB.Context(), patienceKey{}, 2*time.Second)
}

func checkStoreCase(t *testing.T, name string, harness StoreHarness) verdict {
	t.Helper()
	return checkCase(t, storeCases(), name, harness)
}

// checkCase runs a case on a fake clock, where waits cost nothing and a
// loaded machine cannot excuse a store that is early.
func checkCase(t *testing.T, cases []storeCase, name string, harness StoreHarness) (result verdict) {
	t.Helper()
	i := slices.IndexFunc(cases, func(c storeCase) bool { return c.name == name })
	require.GreaterOrEqual(t, i, 0, "there is no case %q", name)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(30 * 365 * 24 * time.Hour) // The fake clock starts before longAgo.
		result = cases[i].check(impatient{t}, harness)
	})
	return result
}

func allStoreFaults() []storeFault {
	return slices.Concat(enqueueFaults(), claimFaults(), leaseFaults(), attemptFaults(), upkeepFaults(), hintFaults(), suspectHintFaults(), adminFaults(), raceFaults(), limitFaults(), abilityFaults())
}

func TestBrokenStoresAreCaught(t *testing.T) {
	for _, fault := range allStoreFaults() {
		for name := range strings.FieldsSeq(fault.caughtBy) {
			t.Run(fault.name+"/"+name, func(t *testing.T) {
				result := checkStoreCase(t, name, riggedHarness(fault.variant))
				require.NotNil(t, result.violation, "the case passed")
				t.Logf("expected: %s; seen: %s", result.violation.expected, result.violation.seen)
			})
		}
	}
}

func TestEveryStoreRuleIsStatedAndCanFail(t *testing.T) {
	// A store's own check has nothing to break but its answer.
	caught := map[string]bool{"resilient": checkStoreCase(t, "resilient/check", wrapped(func(s evtoutbox.Store) evtoutbox.Store {
		return failingCheck{s}
	})).violation != nil}
	for _, fault := range allStoreFaults() {
		for name := range strings.FieldsSeq(fault.caughtBy) {
			caught[storeCase{name: name}.rule()] = true
		}
	}
	names := map[string]bool{}
	for _, c := range storeCases() {
		assert.NotEmpty(t, storeRules[c.rule()], "%s has no statement of its rule", c.name)
		assert.True(t, caught[c.rule()], "no broken store breaks the rule of %s", c.name)
		assert.False(t, names[c.name], "two cases are named %s", c.name)
		names[c.name] = true
	}
}

// The kit must not ask for more than the contract does. Each of these stores
// uses one of its freedoms to the full.
func TestLawfulStoresPass(t *testing.T) {
	for name, variant := range map[string]func(*rig){
		"plain":                      lawfulSubscriptions,
		"one message to a claim":     withRequest(func(q *claimRequest) { q.Limit = min(q.Limit, 1) }),
		"two messages to a claim":    withRequest(func(q *claimRequest) { q.Limit = min(q.Limit, 2) }),
		"sizes are overestimated":    withRequest(func(q *claimRequest) { q.MaxBytes = (q.MaxBytes + 2) / 3 }),
		"clock is ten minutes off":   clockAhead,
		"CreatedAt in whole seconds": coarseCreatedAt,
		"an open claim hides all":    openClaimHides,
		"every hint is ignored":      ignoresEveryHint,
		"loses deadlocks":            losesDeadlocks,
		"slow": func(r *rig) {
			withRequest(func(*claimRequest) { time.Sleep(span + moment) })(r)
		},
	} {
		for _, c := range storeCases() {
			if name == "slow" && c.rule() == "history" {
				continue // At that pace, its hundreds of claims would outlast a case.
			}
			t.Run(name+"/"+c.name, func(t *testing.T) {
				if result := checkStoreCase(t, c.name, riggedHarness(variant)); result.violation != nil {
					t.Error(result.violation.report(c.rule()))
				}
			})
		}
	}
}

func clockAhead(r *rig) {
	const ahead = 10 * time.Minute
	shift := func(by time.Duration, times ...*time.Time) {
		for _, at := range times {
			if !at.IsZero() {
				*at = at.Add(by)
			}
		}
	}
	withWrite(func(m *evtoutbox.Message) { shift(-ahead, &m.DeliverAfter) })(r)
	withRecords(func(m *evtoutbox.Record) {
		shift(ahead, &m.DeliverAfter, &m.CreatedAt, &m.RetryAt, &m.PublishedAt, &m.ExpiresAt)
	})(r)
	withBatch(func(_ *rig, b *rigBatch) {
		for i := range b.messages {
			shift(ahead, &b.messages[i].DeliverAfter, &b.messages[i].CreatedAt)
		}
	})(r)
	withFilter(func(f *filter) { shift(-ahead, &f.Since, &f.Before) })(r)
}

func coarseCreatedAt(r *rig) {
	const lost = 700 * time.Millisecond
	time.Sleep(lost) // The fake clock is on a whole second.
	withRecords(func(m *evtoutbox.Record) { m.CreatedAt = m.CreatedAt.Truncate(time.Second) })(r)
	withBatch(func(_ *rig, b *rigBatch) {
		for i, msg := range b.messages {
			b.messages[i].CreatedAt = msg.CreatedAt.Truncate(time.Second)
		}
	})(r)
	withFilter(func(f *filter) {
		f.Since, f.Before = f.Since.Add(time.Second-1).Truncate(time.Second), f.Before.Add(time.Second-1).Truncate(time.Second)
	})(r)
	r.count = func(ctx context.Context) (evtoutbox.Counts, error) {
		counts, err := r.inner.Count(ctx)
		if counts.OldestUndelivered > 0 {
			counts.OldestUndelivered += lost
		}
		return counts, err
	}
}

// openClaimHides scans nothing for a second after a claim that is still open.
func openClaimHides(r *rig) {
	var latest atomic.Pointer[rigBatch]
	var until atomic.Int64
	withBatch(func(_ *rig, b *rigBatch) {
		if len(b.messages) > 0 {
			latest.Store(b)
			until.Store(time.Now().Add(hidingTime).UnixNano())
		}
	})(r)
	withRequest(func(q *claimRequest) {
		if b := latest.Load(); b != nil && len(q.IDs) == 0 && time.Now().UnixNano() < until.Load() {
			records, _ := r.inner.Lookup(context.Background(), claimedIDs(b.messages)...)
			if slices.ContainsFunc(records, func(r evtoutbox.Record) bool { return r.Status == evtoutbox.StatusProcessing }) {
				q.Limit = 0
			}
		}
	})(r)
}

func wrapped(wrap func(evtoutbox.Store) evtoutbox.Store) StoreHarness {
	return StoreHarness{New: func(tb testing.TB, opts StoreOptions) StoreFixture {
		fixture := riggedHarness(func(*rig) {}).New(tb, opts)
		fixture.Store = wrap(fixture.Store)
		return fixture
	}}
}

type (
	opaqueStore      struct{ evtoutbox.Store }
	transparentStore struct{ evtoutbox.Store }
	failingCheck     struct{ evtoutbox.Store }
)

func (s transparentStore) Unwrap() evtoutbox.Store { return s.Store }
func (failingCheck) Check(context.Context) error   { return evtoutbox.ErrSetup }

func TestStoreCasesThatCannotRunSayWhy(t *testing.T) {
	opaque := wrapped(func(s evtoutbox.Store) evtoutbox.Store { return opaqueStore{s} })
	assert.Equal(t, verdict{notRun: "the store does not implement evtoutbox.Listener"}, checkStoreCase(t, "prompt/listens_again", opaque))
	assert.Equal(t, verdict{notRun: "the store does not implement evtoutbox.Counter"}, checkStoreCase(t, "status/counts", opaque))
	assert.Equal(t, verdict{notRun: "the store does not implement evtoutbox.AdminStore"}, checkStoreCase(t, "paused/until_resumed", opaque))

	transparent := wrapped(func(s evtoutbox.Store) evtoutbox.Store { return transparentStore{s} })
	assert.Equal(t, verdict{}, checkStoreCase(t, "prompt/listens_again", transparent))

	transparent.SingleWriter = true
	assert.Contains(t, checkStoreCase(t, "complete/late_commit", transparent).notRun, "SingleWriter")
}

// singleWriter makes a transaction and every other write wait for each other, so
// a case that overlaps them without saying so deadlocks.
func singleWriter(r *rig) {
	lock := make(chan struct{}, 1)
	pass := func() { lock <- struct{}{}; <-lock }
	withTx(func(_ *rig, inner Tx, tx *Tx) {
		lock <- struct{}{}
		tx.Commit = func(ctx context.Context) error { defer func() { <-lock }(); return inner.Commit(ctx) }
		tx.Rollback = func(ctx context.Context) error { defer func() { <-lock }(); return inner.Rollback(ctx) }
	})(r)
	withRequest(func(*claimRequest) { pass() })(r)
	r.recoverStuck = func(ctx context.Context) (int, error) { pass(); return r.inner.RecoverStuck(ctx) }
}

func TestSingleWriterStorePasses(t *testing.T) {
	harness := riggedHarness(func(r *rig) {
		singleWriter(r)
		lawfulSubscriptions(r)
	})
	harness.SingleWriter = true
	for _, c := range storeCases() {
		assert.Nil(t, checkStoreCase(t, c.name, harness).violation, c.name)
	}
}

func TestStoreFailureTellsTheStory(t *testing.T) {
	result := checkStoreCase(t, "ordered/behind_a_claimed_head", riggedHarness(skipLocked))
	require.NotNil(t, result.violation)
	report := result.violation.report("ordered")
	assert.Contains(t, report, "rule:     ordered. A message is claimed only with or after those before it")
	assert.Contains(t, report, `1. tx: Enqueue ["a" (key "k") "b" (key "k", topic "mail")]`)
	assert.Contains(t, report, `3. claim 1: Claim{Limit: 1} → ["a"]`)
	assert.Contains(t, report, `expected: claiming and acking until nothing is ready delivers: ["free"]`)
	assert.Contains(t, report, `seen:     ["b" "c" "free"]`)
}

func TestModelShrinksToAShortStory(t *testing.T) {
	harness := riggedHarness(withFailures(func(_ []evtoutbox.Failure, f *evtoutbox.Failure) { f.Counted = false }))
	result := checkStoreCase(t, "model/with_retention", harness)
	require.NotNil(t, result.violation)
	assert.LessOrEqual(t, len(result.violation.stepLog), 6, result.violation.report("model"))
	assert.Equal(t, result, checkStoreCase(t, "model/with_retention", harness), "the same seed tells the same story")
}

func TestModelAgreesWithTheMemoryStoreOnOtherSeeds(t *testing.T) {
	harness := riggedHarness(func(*rig) {})
	harness.RequireHints = true
	for harness.Seed = 1; harness.Seed <= 10; harness.Seed++ {
		for _, c := range slices.Concat(modelCases(), historyCases()) {
			if result := checkStoreCase(t, c.name, harness); result.violation != nil {
				t.Fatal(result.violation.report(c.rule()))
			}
		}
	}
}
