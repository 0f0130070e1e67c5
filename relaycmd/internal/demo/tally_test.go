package demo

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestTheTallyCatchesEachFault(t *testing.T) {
	placed := []order{{1, "Ada", delivered}, {2, "Ada", rolledBack}, {3, "Ada", delivered}, {4, "Bo", oversize}, {5, "Bo", held}}
	for wrongLine, streamed := range map[string]string{
		"":            "order-1 order-3",
		"lost":        "order-1",
		"delivered":   "order-1 order-3 order-3",
		"rolled back": "order-1 order-2 order-3",
		"out of":      "order-3 order-1",
		"customer's":  "order-1 order-3 order-5",
	} {
		found := evidence{
			committed: []string{"order-1", "order-3", "order-4", "order-5"},
			streamed:  strings.Fields(streamed),
			stored:    map[string]evtoutbox.Status{"order-4": evtoutbox.StatusAbandoned, "order-5": evtoutbox.StatusPending},
		}
		var out strings.Builder
		err := narrator{out: &out}.report(t.Context(), found.figures(placed))
		if wrongLine == "" {
			require.NoError(t, err, "%s", &out)
			continue
		}
		require.Error(t, err, streamed)
		require.Regexp(t, wrongLine+".*WRONG", out.String())
	}
}
