package daemon

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func (r *rig) fleet(table string) evtoutbox.Fleet {
	admin, err := evtoutbox.NewAdmin(r.table(table), evtoutbox.AdminConfig{})
	require.NoError(r.t, err)
	fleet, err := admin.Fleet(r.t.Context())
	require.NoError(r.t, err)
	return fleet
}

// records waits until the table has one live record, which passes the test.
func (r *rig) records(table string, passes func(evtoutbox.RelayRecord) bool) evtoutbox.RelayRecord {
	r.t.Helper()
	var live []evtoutbox.RelayRecord
	r.until(func() bool {
		live = r.fleet(table).Live
		return len(live) == 1 && passes(live[0])
	})
	return live[0]
}

func hasRoutes(n int) func(evtoutbox.RelayRecord) bool {
	return func(record evtoutbox.RelayRecord) bool { return len(record.Routes) == n }
}

func hasOutages(n int) func(evtoutbox.RelayRecord) bool {
	return func(record evtoutbox.RelayRecord) bool { return len(record.Outages) == n }
}

func TestAnOutboxHasOneRecordWhateverRestarts(t *testing.T) {
	r := newRig(t)
	r.start(migrating + "relay-name: eu-1\n" + twoSubscriptions)
	first := r.records("outbox", hasRoutes(2))
	assert.Equal(t, "eu-1", first.Name)
	assert.True(t, first.Copies)
	assert.Empty(t, first.Outages)

	before := r.relays(3)
	r.reload(migrating + "relay-name: eu-1\ntotal-in-flight: 500\n" + twoSubscriptions) // Another group.
	r.until(func() bool { return len(r.restarted(before, 3)) == 3 })
	r.reload(migrating + "relay-name: eu-2\nretention: 1d\n" + twoSubscriptions + `  audit: {topic: "*", transport: "$hook/audit"}` + "\n") // Another client.
	last := r.records("outbox", hasRoutes(3))
	assert.Equal(t, first.ID, last.ID)
	assert.Equal(t, "eu-2", last.Name)
	assert.Empty(t, r.fleet("outbox").Gone)
}

func TestAnOutboxThatMovesEndsItsRecord(t *testing.T) {
	r := newRig(t)
	const file = "outboxes:\n  shop: {store: memory://shop, table: %s, transport: $hook/a}\n"
	r.start(fmt.Sprintf(file, "old"))
	r.records("old", hasRoutes(1))
	r.reload(fmt.Sprintf(file, "new"))
	r.records("new", hasRoutes(1))
	old := r.fleet("old")
	assert.Empty(t, old.Live)
	require.Len(t, old.Gone, 1)
	assert.Empty(t, old.Gone[0].Error)
}

func TestWhatWaitsToStartIsAnOutageInTheRecord(t *testing.T) {
	r := newRig(t)
	r.subscribe("copied", "other", "*")
	r.start(`outboxes:
  routed:
    store: memory://shop
    table: routed
    routes:
      - {topic: "partners.*", transport: $hook/partner, bearer-token-file: $dir/token}
    transport: $hook/rest
  refused: {store: memory://shop, table: copied, transport: $hook/rest, rate: 5/s}
`)
	outage := r.records("routed", hasOutages(1)).Outages[0]
	assert.Equal(t, evtoutbox.OutageOfRoute, outage.Scope)
	assert.Equal(t, "partners.*", outage.Route)
	assert.Contains(t, outage.Error, "bearer-token-file: no such file")

	refused := r.records("copied", hasOutages(1))
	assert.Equal(t, evtoutbox.OutageOfStore, refused.Outages[0].Scope)
	assert.Contains(t, refused.Outages[0].Error, "the outbox has subscriptions")
	assert.Equal(t, []evtoutbox.RouteRecord{{Topic: "*"}}, refused.Routes, "it takes no part of the rate")

	r.write("token", "a-token")
	r.records("routed", hasOutages(0))
}

func TestASubscriptionThatIsNotStoredIsAnOutageInTheRecord(t *testing.T) {
	r := newRig(t)
	r.subscribe("outbox", "broker", "*")
	r.subscribe("outbox", "partner", "orders.*")
	r.start(twoSubscriptions)
	r.relays(3)
	r.reload(twoSubscriptions + `  audit: {topic: "*", transport: "$hook/audit"}` + "\n")
	record := r.records("outbox", hasOutages(1))
	assert.Len(t, record.Routes, 3)
	assert.Equal(t, "audit", record.Outages[0].Subscription)
	assert.Contains(t, record.Outages[0].Error, "audit is not stored")
}

const storePassword = "s3cret-0f-the-store"

func TestTheRecordHasNoSecret(t *testing.T) {
	r := newRig(t)
	r.table("outbox").claimError.Store(new(errors.New("refused " + storePassword)))
	r.table("unset").checkError.Store(new(fmt.Errorf("%w: refused %s", evtoutbox.ErrSetup, storePassword)))
	const file = "store: memory://u:" + storePassword + "@shop\ntransport: $hook/a\n"

	require.Error(t, Run(t.Context(), r.config(file+"table: unset\n")))
	gone := r.fleet("unset").Gone
	require.Len(t, gone, 1)
	assert.Equal(t, "bad set-up: refused ***", gone[0].Error)

	r.start(file)
	assert.Contains(t, r.records("outbox", hasOutages(1)).Outages[0].Error, "refused ***")
}

func TestARelayThatCannotStartLeavesTheCauseInEachOutbox(t *testing.T) {
	for cause, rest := range map[string]string{
		"bearer-token-file: no such file":    "transport: $hook/a\nbearer-token-file: $dir/absent\n",
		"dashboard-token-file: no such file": listening + "transport: $hook/a\ndashboard-token-file: $dir/absent\n",
		"transport is required":              "",
		"the login was refused":              "transport: refusing://broker\n",
	} {
		t.Run(cause, func(t *testing.T) {
			r := newRig(t)
			tenants := []string{"t1", "t2", "t3", "t4", "t5"}
			for _, name := range tenants {
				r.table(name)
			}
			require.ErrorContains(t, Run(t.Context(), r.config("relay-name: eu-1\nstore: memory://shop\ntable: t*\n"+rest)), cause)
			for _, name := range tenants {
				fleet := r.fleet(name)
				assert.Empty(t, fleet.Live)
				require.Len(t, fleet.Gone, 1)
				assert.Equal(t, "eu-1", fleet.Gone[0].Name)
				assert.Contains(t, fleet.Gone[0].Error, cause)
			}
			assert.Equal(t, r.opened.Load(), r.closed.Load())
		})
	}
}

func TestARelaysOwnOutageIsInTheRecord(t *testing.T) {
	r := newRig(t)
	r.answer("/a", http.StatusServiceUnavailable)
	r.enqueue("outbox", "a", "b", "c", "d")
	r.start("store: memory://shop\ntransport: $hook/a\n")
	record := r.records("outbox", func(record evtoutbox.RelayRecord) bool {
		return slices.ContainsFunc(record.Outages, func(o evtoutbox.Outage) bool { return o.Route == "*" })
	})
	assert.Contains(t, record.Outages[0].Error, "503")
}
