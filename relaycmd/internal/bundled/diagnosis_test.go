package bundled_test

import (
	"context"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestStatusShowAndCheckKnowWhetherARelayRuns(t *testing.T) {
	t.Parallel()
	store, webhook := filled(t, sqliteURL(t)), newEndpoint(t, 0)
	do := on(t, store)
	assert.Regexp(t, `"findings":\[\],.*"relays":\[\],`, do(0, "status", "--json", "--details"))
	assert.Contains(t, do(1, "status", "--json", "--min-relays", "1"), "0 relays reporting, and --min-relays is 1")
	assert.Regexp(t, `warning +outbox +relays: none is running`, do(0, "check"))
	assert.Contains(t, do(0, "status"), "No relay is reporting", "the check's own record is no relay's")

	relay := start(t, relayArgs(store, webhook.URL, "--relay-name", "eu-1")...)
	relay.until(func() bool { return strings.Contains(do(0, "status", "--json", "--details"), `"name":"eu-1"`) })
	assert.Regexp(t, `^Nothing is held up.\n\nRELAY .*\neu-1 `, do(0, "status", "--min-relays", "1"))
	do(1, "status", "--min-relays", "2")
	assert.Regexp(t, `ok +outbox +relays: .* 1 relay running`, do(0, "check"))

	relay.stop()
	do(0, "enqueue", "--id", "a", "--topic", "orders", "--payload", "")
	report := do(0, "status")
	assert.Regexp(t, `^(WARNING|CRITICAL) no-relay: No relay is running: the last, "eu-1", was stopped`, report)
	assert.NotContains(t, report, "evtoutbox relay", "without a file, its transport is not known")
	assert.Regexp(t, `why it waits +no-relay: `, do(0, "show", "a"))
	shown := do(0, "show", "a", "--json")
	assert.Contains(t, shown, `"why":{"cause":"no-relay","level":"critical"`)
	piped(t, shown, 0, "enqueue", "--store", store, "--dry-run")
	assert.Regexp(t, `has the topic oders.*orders`, run(t, 0, "status", "--store", store, "--topic", "oders").stderr.String())
}

func TestALoginWithoutTheRecordsGrantCannotTell(t *testing.T) {
	t.Parallel()
	store := filled(t, pgtest.Database(t), orderLine("a"))
	owner := openPostgres(t, store)
	role := owner.Config().Database
	sql := func(text string) { must(owner.Exec(context.Background(), strings.ReplaceAll(text, "$role", role))) }
	sql(`CREATE ROLE $role LOGIN PASSWORD 'Pa55-of-the-role'; GRANT ALL ON ALL TABLES IN SCHEMA public TO $role; REVOKE ALL ON outbox_relays FROM $role`)
	t.Cleanup(func() { sql("DROP OWNED BY $role; DROP ROLE $role") })
	do := on(t, withLogin(t, store, role, "Pa55-of-the-role"))

	assert.Regexp(t, `^Cannot tell which relays run: .*GRANT SELECT ON`, do(0, "status"))
	assert.Regexp(t, `"relays":\[\],"relays_unknown":"`, do(0, "status", "--json", "--details"))
	assert.Contains(t, do(1, "status", "--min-relays", "1"), "cannot be checked")
	assert.Regexp(t, `why it waits +cannot-tell: `, do(0, "show", "a"))

	sql("GRANT SELECT ON outbox_relays TO $role")
	_, grant, named := strings.Cut(do(0, "check"), "`GRANT ")
	require.True(t, named)
	grant, _, _ = strings.Cut(grant, "`")
	sql("GRANT " + grant)
	assert.NotContains(t, do(0, "check"), "GRANT")
}

func TestCheckFailsAPrefixThatLeadsNowhere(t *testing.T) {
	t.Parallel()
	do, nats := on(t, filled(t, sqliteURL(t))), natstest.NewServer(t).URL()
	assert.Regexp(t, `warning +outbox +destination nats.* has no stream`, do(0, "check", "--transport", nats))
	must(jetStream(t, nats).CreateStream(t.Context(), jetstream.StreamConfig{Name: "shop", Subjects: []string{"shop.>"}}))
	kafka := must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "shop.orders")))
	defer kafka.Close()
	for _, broker := range []string{nats, "kafka://" + kafka.ListenAddrs()[0]} {
		assert.Regexp(t, `ok +outbox +destination`, do(0, "check", "--transport", broker, "--topic-prefix", "shop."))
		assert.Regexp(t, `failed +outbox +destination .*"typo\."; correct the prefix`, do(1, "check", "--transport", broker, "--topic-prefix", "typo."))
	}
}
