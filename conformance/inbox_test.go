package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func checkInboxCase(t *testing.T, name string, variant func(*inboxRig)) verdict {
	t.Helper()
	return checkCase(t, inboxCases(), name, riggedInboxHarness(variant).asStoreHarness())
}

func TestBrokenInboxesAreCaught(t *testing.T) {
	for _, fault := range allInboxFaults() {
		for name := range strings.FieldsSeq(fault.caughtBy) {
			t.Run(fault.name+"/"+name, func(t *testing.T) {
				result := checkInboxCase(t, name, fault.variant)
				require.NotNil(t, result.violation, "the case passed")
				t.Logf("expected: %s; seen: %s", result.violation.expected, result.violation.seen)
			})
		}
	}
}

func TestEveryInboxCaseIsStatedAndCanFail(t *testing.T) {
	catching := slices.Clone(casesForAnInboxToo)
	for _, fault := range allInboxFaults() {
		catching = append(catching, strings.Fields(fault.caughtBy)...)
	}
	var names []string
	for _, c := range inboxCases() {
		assert.NotEmpty(t, storeRules[c.rule()], "%s has no statement of its rule", c.name)
		if c.rule() != "raced" { // Those share their code, and TestEveryOperationIsRacedAndCanFail covers it.
			assert.Contains(t, catching, c.name, "it catches no broken inbox")
		}
		assert.NotContains(t, names, c.name)
		names = append(names, c.name)
	}
	assert.Subset(t, names, casesForAnInboxToo)
}

func TestLawfulInboxesPass(t *testing.T) {
	for name, variant := range map[string]func(*inboxRig){
		"plain":                 func(*inboxRig) {},
		"a connection to spare": withPool(3, 2),
	} {
		for _, c := range inboxCases() {
			t.Run(name+"/"+c.name, func(t *testing.T) {
				if result := checkInboxCase(t, c.name, variant); result.violation != nil {
					t.Error(result.violation.report(c.rule()))
				}
			})
		}
	}
}
