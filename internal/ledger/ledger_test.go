package ledger_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/internal/ledger"
)

func Example() {
	var l ledger.Ledger
	l.Committed(ledger.Entry{ID: "placed", Key: "order-1"}, ledger.Entry{ID: "paid", Key: "order-1"}, ledger.Entry{ID: "audit"})
	l.Arrived("paid")
	l.Arrived("placed")
	fmt.Println(l.Report().Err())
	// Output:
	// 1 lost (audit)
	// 1 out of order (paid before placed)
}

func TestReport(t *testing.T) {
	// An ID's first letter is its key, and x is none. A ? marks a commit in doubt.
	for name, c := range map[string]struct{ written, arrived, faults, duplicates string }{
		"nothing":                    {},
		"keys interleave":            {written: "a1 b1 a2 b2", arrived: "b1 b2 a1 a2"},
		"no key has no order":        {written: "x1 x2", arrived: "x2 x1"},
		"a late duplicate":           {written: "a1 a2", arrived: "a1 a2 a1 a1", duplicates: "a1 a1"},
		"a repeat keeps its place":   {written: "a1 a2 a1", arrived: "a1 a2"},
		"in doubt, and absent":       {written: "a1? a2", arrived: "a2"},
		"in doubt, and present":      {written: "a1? a2", arrived: "a1 a2"},
		"in doubt, and overtaken":    {written: "a1? a2", arrived: "a2 a1", faults: "1 out of order (a2 before a1)"},
		"in doubt, then committed":   {written: "a1? a1", faults: "1 lost (a1)"},
		"lost":                       {written: "a1 a2 a3 a4 a5", arrived: "a1", faults: "4 lost (a2, a3, a4, …)"},
		"invented":                   {written: "a1", arrived: "a1 b1", faults: "1 invented (b1)"},
		"past one that never came":   {written: "a1 a2", arrived: "a2", faults: "1 lost (a1)\n1 out of order (a2 before a1)"},
		"two past one":               {written: "a1 a2 a3", arrived: "a2 a3 a1", faults: "2 out of order (a2 before a1, a3 before a1)"},
		"a duplicate mends no order": {written: "a1 a2", arrived: "a2 a1 a2", faults: "1 out of order (a2 before a1)", duplicates: "a2"},
	} {
		t.Run(name, func(t *testing.T) {
			var l ledger.Ledger
			for id := range strings.FieldsSeq(c.arrived) { // Arrivals may be recorded first.
				l.Arrived(id)
			}
			for word := range strings.FieldsSeq(c.written) {
				id, inDoubt := strings.CutSuffix(word, "?")
				record := l.Committed
				if inDoubt {
					record = l.InDoubt
				}
				record(ledger.Entry{ID: id, Key: strings.Trim(id[:1], "x")})
			}
			report := l.Report()
			if c.faults == "" {
				assert.NoError(t, report.Err())
			} else {
				assert.EqualError(t, report.Err(), c.faults)
			}
			assert.Equal(t, c.duplicates, strings.Join(report.Duplicates, " "))
		})
	}
}
