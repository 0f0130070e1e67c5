package bundled_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// openPages returns all that a relay shows to someone without its token.
func (c *command) openPages() (all string) {
	for _, path := range []string{"readyz", "startupz", "livez", "metrics", "", "messages"} {
		_, body := fetch(c.t, http.MethodGet, c.url()+path)
		all += body
	}
	return all
}

func TestAMistakeWhileRunningIsNamedInOurOwnWordsAndMendsByItself(t *testing.T) {
	t.Parallel()
	store, pager := filled(t, pgtest.Database(t)), newEndpoint(t, 0)
	admin, role := openPostgres(t, store), "relay_"+strings.TrimPrefix(parse(t, store).Path, "/")
	exec := func(sql string) { must(admin.Exec(t.Context(), strings.ReplaceAll(sql, "$role", role))) }
	exec("CREATE ROLE $role SUPERUSER LOGIN PASSWORD '" + newSecret + "'")
	defer exec("DROP ROLE $role")
	relay := unforgiving(t, withLogin(t, store, role, newSecret), "stdout:", "--listen", anyPort, "--dashboard-token", oldSecret,
		"--alarm-transport", pager.URL, "--alarm-outage-after=50ms")
	relay.serves("readyz", http.StatusOK, "^ready")

	const serversWords = "is not permitted to log in"
	exec("ALTER ROLE $role NOLOGIN")
	exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '$role'")
	relay.serves("readyz", http.StatusServiceUnavailable, "store: bad set-up: .*28000.*check the user and password")
	assert.NotContains(t, relay.openPages(), serversWords)
	relay.prints(serversWords)
	relay.until(func() bool { return strings.Contains(fmt.Sprint(pager.requests()), `"kind":"outage"`) })

	exec("ALTER ROLE $role LOGIN")
	relay.serves("readyz", http.StatusOK, "^ready")
	relay.until(func() bool { return strings.Contains(fmt.Sprint(pager.requests()), `"kind":"recovered"`) })
	relay.delivers(store)
	relay.stop()
}

func TestASecretThatAWebhookRepeatsReachesNoAlarmOrTrace(t *testing.T) {
	collector, pager, webhook := newEndpoint(t, 0), newEndpoint(t, 0), newGuarded(t, http.StatusUnprocessableEntity)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	store := outboxWith(t, "a")
	// Each destination knows only its own token.
	relay := start(t, append([]string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL}, relayArgs(store, webhook.URL, "--log-format=json",
		"--bearer-token", newSecret, "--alarm-transport", pager.URL, "--alarm-bearer-token", oldSecret, "--alarm-interval=1ms")...)...)
	relay.until(pager.has(1))
	relay.stop()
	for _, text := range []string{pager.requests()[0].body, collector.requests()[0].body, relay.String(), on(t, store)(0, "list", "--json")} {
		assert.Contains(t, text, "want ***")
		assert.NotContains(t, text, "Secret-")
	}
}

func TestAWeakServerPassesTheCheckWithAWarning(t *testing.T) {
	t.Parallel()
	store, broker := filled(t, sqliteURL(t)), natstest.NewServer(t).URL()
	must(jetStream(t, broker).CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Storage: jetstream.MemoryStorage}))
	assert.Regexp(t, `(?m)^warning .*"orders" .*memory`, on(t, store)(0, "check", "--transport", broker))
	assert.Contains(t, on(t, store)(0, "check", "--transport", broker, "--json"), `"verdict":"warning"`)

	relay := unforgiving(t, store, broker)
	relay.delivers(store)
	relay.prints("could lose messages")
	assert.Equal(t, 1, strings.Count(relay.stop().String(), "could lose messages"))
}
