package bundled_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func TestARelayThatCannotStartLeavesTheCauseInItsStore(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		run(t, 0, "migrate", "--store", store)
		opened := must(newConnector().OpenStore(connect.StoreSettings{Address: at(store)}, connect.AsFound))
		defer opened.Close()
		admin := must(evtoutbox.NewAdmin(opened.Outbox, evtoutbox.AdminConfig{}))
		for cause, test := range map[string]struct {
			code int
			args []string
		}{
			"no such file":                     {1, []string{"relay", "--transport-file", "absent"}},
			"needs the variable BROKER":        {2, []string{"relay", "--config", fileOf(t, "transport: ${BROKER}")}},
			"did you mean EVTOUTBOX_RETENTION": {2, []string{"EVTOUTBOX_RETENSION=1h", "relay", "--transport", "stdout:"}},
		} {
			var fleet evtoutbox.Fleet
			// A relay gives the store only a moment, which a busy machine can use up.
			for try := 0; try < 5 && (len(fleet.Gone) == 0 || fleet.Gone[0].Name != cause); try++ {
				run(t, test.code, slices.Concat(test.args, []string{"--store", store, "--relay-name", cause})...)
				fleet = must(admin.Fleet(t.Context()))
			}
			require.NotEmpty(t, fleet.Gone)
			assert.Contains(t, fleet.Gone[0].Error, cause)
			assert.Empty(t, fleet.Live)
		}
	})
}
