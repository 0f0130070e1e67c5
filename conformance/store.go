package conformance

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	defaultParallelCases = 4

	noStoreMaker = "conformance: StoreHarness.New is nil; set it to a function that makes an empty store"
)

// RunStoreConformance checks a store against the contract of [evtoutbox.Store],
// in subtests named "rule/case". Each case gets a store of its own.
//
// It finds optional abilities with [evtoutbox.As]. A case that needs one that
// the store lacks, or a hint that it ignores, or that [StoreHarness.SingleWriter]
// rules out, is skipped with the reason and listed again in the test's log at the end.
func RunStoreConformance(t *testing.T, harness StoreHarness) {
	t.Helper()
	if harness.New == nil {
		t.Fatal(noStoreMaker)
	}
	runCases(t, storeCases(), harness)
}

func runCases(t *testing.T, cases []storeCase, harness StoreHarness) {
	t.Helper()
	var (
		running sync.WaitGroup
		mu      sync.Mutex
		notRun  = map[string][]string{}
	)
	// Most cases wait for a database or a clock, so more of them can run at
	// once than t.Parallel would allow.
	slots := make(chan struct{}, max(1, cmp.Or(harness.Parallel, defaultParallelCases)))
	for _, c := range cases {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(c.name, func(t *testing.T) {
				if c.long && testing.Short() {
					t.Skip("not run under -short")
				}
				switch result := c.check(t, harness); {
				case result.notRun != "":
					mu.Lock()
					notRun[result.notRun] = append(notRun[result.notRun], c.name)
					mu.Unlock()
					t.Skip("not run: " + result.notRun)
				case result.violation != nil:
					t.Error(result.violation.report(c.rule()))
				}
			})
		})
	}
	running.Wait()
	for _, why := range slices.Sorted(maps.Keys(notRun)) {
		slices.Sort(notRun[why])
		t.Logf("%d cases were not run: %s: %s", len(notRun[why]), why, strings.Join(notRun[why], ", "))
	}
}

// storeCase is one check of one rule.
type storeCase struct {
	name string // The rule's name, a slash, and what is checked.
	run  func(*scenario)

	options StoreOptions

	// overlaps marks a case that writes while a transaction is open.
	overlaps bool

	// long marks a case that -short leaves out.
	long bool

	// direct, if set, takes the place of run, for a case that makes its own stores.
	direct func(testing.TB, StoreHarness, StoreOptions) verdict
}

func storeCases() []storeCase {
	// The long cases go first, so that the short ones fill in around them.
	return slices.Concat(
		modelCases(), historyCases(), backlogCases(), asideCases(), hintCases(), adminCases(),
		raceCases(nil, slices.Concat(storeOperations(), outboxOperations())), limitCases(),
		[]storeCase{{name: "raced/many_renewals_against_recovery", run: renewalsAgainstRecovery}},
		enqueueCases(), claimCases(), orderCases(), leaseCases(), attemptCases(), upkeepCases(),
		subscriptionCases(), cancelCases(), eraseCases(), idleCases(), registryCases(), deferredAckCases(),
	)
}

func (c storeCase) rule() string {
	rule, _, _ := strings.Cut(c.name, "/")
	return rule
}

// check runs the case on a new store. It returns what it found and fails no
// test, so that the kit itself can be tested against broken stores.
func (c storeCase) check(tb testing.TB, harness StoreHarness) verdict {
	if c.overlaps && harness.SingleWriter {
		return verdict{notRun: "it writes while another transaction is open, and the harness declares SingleWriter"}
	}
	if c.direct != nil {
		return c.direct(tb, harness, c.options)
	}
	return play(tb, harness, c.options, c.run)
}

// abilityOf returns an optional ability of the store, or ends the case as not run.
func abilityOf[T any](s *scenario) T {
	ability, found := evtoutbox.As[T](s.Store)
	if !found {
		panic(verdict{notRun: "the store does not implement " + reflect.TypeFor[T]().String()})
	}
	return ability
}

// abilityName returns the name of an ability if the store has it, and otherwise nothing.
func abilityName[T any](s *scenario) string {
	if _, found := evtoutbox.As[T](s.Store); !found {
		return ""
	}
	return reflect.TypeFor[T]().String()
}
