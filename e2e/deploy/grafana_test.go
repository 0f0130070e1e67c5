//go:build linux

package deploy

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

const fleetConfig = `
outboxes:
  shop:
    store: ${DATABASE}
    routes:
      - {topic: "orders.*", transport: "${BROKER}"}
      - {topic: "mail", transport: "${WEBHOOK}/500", backoff-min: 500ms, backoff-max: 500ms, max-failures: 10000}
      - {topic: "partner", transport: "${WEBHOOK}/503"}
  events:
    store: ${DATABASE}
    table: events
    subscriptions:
      search: {topic: "*", transport: "${WEBHOOK}/200"}
      audit: {topic: "*", transport: "${WEBHOOK}/503"}
  tenants:
    store: ${DATABASE}
    schema: "tenant_*"
    transport: "${WEBHOOK}/200"
`

// fleet is relays with one file, and the Prometheus that scrapes them under the chart's job and rules.
type fleet struct {
	*servers
	prometheus

	job, config string
	env         []string
	addrs       [2]string
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.WriteHeader(status)
	}))
	t.Cleanup(webhook.Close)
	r := render(t, everything)
	scrape := r.find(t, "PodMonitor", "").Spec.Endpoints[0]
	f := &fleet{
		servers: newServers(t), prometheus: prometheus(testkit.FreeAddr(t)), job: scrape.Relabelings[0].Replacement,
		config: writeFile(t, "relay.yaml", fleetConfig), addrs: [2]string{testkit.FreeAddr(t), testkit.FreeAddr(t)},
	}
	f.env = []string{"DATABASE=" + f.database, "BROKER=" + f.broker.URL(), "WEBHOOK=" + webhook.URL}
	config := writeFile(t, "prometheus.yml", fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - {job_name: %q, metrics_path: %q, static_configs: [{targets: [%q, %q]}]}
  - {job_name: bystander, static_configs: [{targets: [%q]}]}
`, ruleFile(t, r), f.job, scrape.Path, f.addrs[0], f.addrs[1], f.prometheus))
	start(t, exec.Command(tool(t, "prometheus"), "--config.file="+config, "--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+string(f.prometheus)))
	return f
}

func (f *fleet) command(args ...string) *exec.Cmd {
	cmd := exec.Command(binary(f.t), append(args, "--config="+f.config)...)
	cmd.Env = f.env
	return cmd
}

func (f *fleet) run(args ...string) {
	f.t.Helper()
	output, err := f.command(args...).CombinedOutput()
	require.NoError(f.t, err, "%s", output)
}

func (f *fleet) awaitSeries(expr string) {
	f.t.Helper()
	await(f.t, expr, func(c *assert.CollectT) {
		samples, err := f.samples(expr)
		require.NoError(c, err)
		assert.NotEmpty(c, samples)
	})
}

// crash kills a relay, and moves its records back by the minute after which it would count as dead.
func (f *fleet) crash() {
	relay := start(f.t, f.command("relay", "--outbox=shop"))
	await(f.t, "the relay saves its record", func(c *assert.CollectT) {
		var count int
		require.NoError(c, f.pool.QueryRow(f.t.Context(), "SELECT count(*) FROM outbox_relays").Scan(&count))
		assert.Equal(c, 1, count)
	})
	relay.Kill()
	f.exec("UPDATE outbox_relays SET saved_at = saved_at - interval '1 minute'")
}

// stage brings about all that the dashboard shows.
func (f *fleet) stage() {
	f.exec("CREATE SCHEMA tenant_1")
	f.run("migrate")
	f.crash()
	longer := writeFile(f.t, "longer.yaml", strings.Replace(fleetConfig, "subscriptions:", "subscriptions:\n      forgotten: {topic: nothing, transport: \"stdout:\"}", 1))
	f.config, longer = longer, f.config
	f.run("migrate", "--outbox=events")
	f.config = longer

	f.run("pause", "--outbox=shop", "orders.paused")
	f.enqueue("outbox", "orders.paused", 7)
	f.exec("UPDATE outbox SET created_at = now() - interval '1 hour'")
	f.enqueue("outbox", "mail", 4)
	f.enqueue("outbox", "partner", 5)
	f.enqueue("events", "signups", 6)
	f.exec(`INSERT INTO outbox (topic, ordering_key, payload, headers) VALUES ('orders.bad', 'k', '', '{"Nats-Refused": "1"}'), ('orders.bad', 'k', '', '{}')`)
	f.exec("INSERT INTO outbox (topic, payload, deliver_after) VALUES ('orders.later', '', now() + interval '1 day')")
	const reusedID = "INSERT INTO outbox (id, topic, payload) VALUES ('twice', 'orders.placed', '')"
	f.exec(reusedID)

	// A rate counts from a series' first sample, so one relay is scraped before it takes the burst.
	start(f.t, f.command("relay", "--listen="+f.addrs[0]))
	f.awaitSeries(`evtoutbox_outcomes_total{topic="orders.placed", outcome="published"}`)
	f.exec(reusedID)
	f.enqueue("outbox", "orders.placed", 99)
	f.awaitSeries(`evtoutbox_outcomes_total{topic="orders.placed", outcome="published"} == 101`)
	start(f.t, f.command("relay", "--listen="+f.addrs[1]))
	f.awaitSeries(`count(evtoutbox_store_up{outbox="tenants:tenant_1"}) == 2`)

	f.exec("ALTER TABLE tenant_1.outbox RENAME COLUMN topic TO broken")
	require.NoError(f.t, os.WriteFile(f.config, []byte(fleetConfig+"misspelt: true\n"), 0o600))
}

// within is the range of a value.
type within [2]float64

func exactly(value float64) within { return within{value, value} }

type lines map[string]within

func (f *fleet) expect(c *assert.CollectT, queries []query, picked choice, want map[string]lines) {
	for name, wantLines := range want {
		i := slices.IndexFunc(queries, func(q query) bool { return q.name == name })
		require.GreaterOrEqual(c, i, 0, name)
		got, err := f.shown(queries[i], picked)
		require.NoError(c, err, name)
		assert.ElementsMatch(c, slices.Collect(maps.Keys(wantLines)), slices.Collect(maps.Keys(got)), "%s with %v", name, picked)
		for legend, bounds := range wantLines {
			assert.True(c, bounds[0] <= got[legend] && got[legend] <= bounds[1], "%s with %v: %q is %v, not in %v", name, picked, legend, got[legend], bounds)
		}
	}
}

func TestGrafanaQueriesOnRealMetrics(t *testing.T) {
	t.Parallel()
	queries, f := dashboardQueries(t), newFleet(t)
	f.stage()

	// Two relays report each store, so a sum where there should be a max doubles these.
	one, some, anHour := exactly(1), within{1e-9, 1e12}, within{3600, 4200}
	const tenant = "tenants:tenant_1"
	await(t, "the dashboard shows what was staged", func(c *assert.CollectT) {
		f.expect(c, queries, nil, map[string]lines{
			"$job":                     {f.job: one},
			"$outbox":                  {"shop": one, "events": one, "tenants": one, tenant: one},
			"$subscription":            {"search": one, "audit": one, "forgotten": one},
			"Fewest relays/A":          {"": exactly(2)},
			"Crashes/A":                {"": one},
			"Not ready/A":              {"": exactly(3)},
			"Backlog/A":                {"": exactly(7 + 4 + 5 + 6 + 1)},
			"Longest wait/A":           {"": anHour},
			"Abandoned/A":              {"": one},
			"Held keys/A":              {"": one},
			"Paused topics/A":          {"": one},
			"Destinations down/A":      {"shop mail": {1, 2}, "shop partner": {1, 2}, "events audit signups": {1, 2}},
			"Failing attempts/A":       {"shop mail": one},
			"Abandoned and paused/A":   {"abandoned: shop orders.bad": one},
			"Abandoned and paused/B":   {"paused: shop orders.paused": one},
			"Store trouble/A":          {"cannot claim: " + tenant: exactly(2)},
			"Store trouble/B":          {"cannot read: " + tenant: exactly(2)},
			"Unserved subscriptions/A": {"events forgotten": one},
			"Irregular messages/C":     {"duplicates": {1, 1.5}},
			"Refused configuration/A":  {f.addrs[0]: one, f.addrs[1]: one},
			"Memory/A":                 {f.addrs[0]: some, f.addrs[1]: some},
			"Backlog by topic/A": {
				"shop orders.paused": exactly(7), "shop mail": exactly(4), "shop partner": exactly(5), "shop orders.bad": one, "events audit signups": exactly(6),
			},
		})
		f.expect(c, queries, choice{"job": f.job, "outbox": "shop", "topic": "orders.placed"}, map[string]lines{
			"Backlog/A":            {"": exactly(0)},
			"Published by topic/A": {"shop orders.placed": {100.0 / 300, 130.0 / 300}}, // Prometheus extrapolates a little.
			"Delivery lag/A":       {"median": {1e-9, 60}},
			"Time to publish/A":    {"nats": some},
		})
		f.expect(c, queries, choice{"outbox": "events", "subscription": "audit"}, map[string]lines{
			"$topic":      {"signups": one, "_other": one},
			"Backlog/A":   {"": exactly(6)},
			"Abandoned/A": {"": exactly(0)},
			"Outcomes/A":  {"postponed": some},
		})
		for _, q := range queries {
			assert.NoError(c, f.check(q), q.name)
		}
	})

	t.Run("a misspelt word fails", func(t *testing.T) {
		count := 0
		for _, q := range queries {
			for _, wrong := range q.misspellings() {
				count++
				assert.Error(t, f.check(wrong), "%s %s", wrong.expr, wrong.legend)
			}
			assert.NoError(t, f.check(q), "%s still passes as it is", q.name)
		}
		t.Logf("%d queries, and %d misspellings", len(queries), count)
	})

	t.Run("the chart's rules see the same", func(t *testing.T) {
		await(t, "the alerts are pending or firing", func(c *assert.CollectT) {
			raised, err := f.shown(query{expr: "max by (alertname) (ALERTS)", legend: "{{alertname}}"}, nil)
			require.NoError(c, err)
			assert.ElementsMatch(c, []string{
				"OutboxMessagesAbandoned", "OutboxKeysHeld", "OutboxDestinationDown", "OutboxStoreFailing", "OutboxPublishesFailing",
				"OutboxTopicLeftPaused", "OutboxDuplicateIDs", "OutboxNotReady", "OutboxStoreUnreadable", "OutboxConfigRefused",
			}, slices.Collect(maps.Keys(raised)))
		})
	})
}
