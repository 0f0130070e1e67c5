package daemon

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestStartupFailsOnlyForAnOutageThatAnotherRelayDoesNotHave(t *testing.T) {
	r := newRig(t)
	saveOther := func(outages ...evtoutbox.Outage) {
		record, err := json.Marshal(evtoutbox.RelayRecord{ID: "other", Routes: []evtoutbox.RouteRecord{{Topic: "*"}}, Outages: outages})
		require.NoError(t, err)
		require.NoError(t, r.table("outbox").SaveRelay(t.Context(), "other", record, time.Hour))
	}
	saveOther()
	r.answer("/a", http.StatusServiceUnavailable)
	r.enqueue("outbox", "a", "b", "c")
	r.start(listening + "store: memory://shop\ntransport: $hook/a\n")
	r.shows("/readyz", "503")
	r.until(func() bool {
		fleet, err := r.outbox("outbox").fleet(t.Context())
		return err == nil && len(fleet.Live) == 2 && len(fleet.Live[0].Outages)+len(fleet.Live[1].Outages) > 0
	})
	assert.Regexp(t, "^not started\noutbox outbox: destination .*503", r.page("/startupz"))

	saveOther(evtoutbox.Outage{Scope: evtoutbox.OutageOfRoute, Route: "*", Topic: "*", Began: time.Now()})
	r.until(func() bool { return r.page("/startupz") == "started\n" })
	assert.True(t, strings.HasPrefix(r.page("/readyz"), "not ready"))

	saveOther()
	assert.Equal(t, "started\n", r.page("/startupz"), "a relay starts only once")
}

func TestStartupFailsForAMistakeInOneRoute(t *testing.T) {
	r := newRig(t)
	r.start(listening + "store: memory://shop\ntransport: $hook/a\nroutes: [{topic: b, transport: 'refusing://broker'}]\n")
	r.shows("/readyz", "the login was refused")
	assert.Contains(t, r.page("/startupz"), "not started")
}
