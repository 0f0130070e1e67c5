package bundled_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestSecretsWrittenInTheConfigFileFollowIt(t *testing.T) {
	t.Parallel()
	store, webhook := filled(t, pgtest.Database(t)), newGuarded(t, http.StatusUnauthorized)
	admin, role := openPostgres(t, store), "relay_"+strings.TrimPrefix(parse(t, store).Path, "/")
	exec := func(sql string) { must(admin.Exec(t.Context(), strings.ReplaceAll(sql, "$role", role))) }
	exec("CREATE ROLE $role SUPERUSER LOGIN PASSWORD '" + oldSecret + "'")
	defer exec("DROP ROLE $role")
	content := func(secret string) string {
		return fmt.Sprintf("dashboard-token: %[1]s\nstore: %[2]s\nroutes: [{topic: orders, transport: %[3]q, bearer-token: %[1]s}]",
			secret, withLogin(t, store, role, secret), webhook.URL)
	}
	path := fileOf(t, content(oldSecret))
	relay := start(t, "relay", "--config", path, "--poll=20ms", "--max-failures=1", "--lease=1s", "--listen", anyPort)
	watch := start(t, "status", "--config", path, "--watch", "--json", "--interval=50ms")
	relay.delivers(store)
	watch.prints(`"scheduled":0`)

	webhook.token.Store(newSecret)
	exec("ALTER ROLE $role PASSWORD '" + newSecret + "'")
	exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '$role'")
	overwrite(t, path, "# rotated\n"+content(newSecret))
	relay.delivers(store)
	relay.until(func() bool {
		status, _ := fetch(t, http.MethodGet, relay.url(), "Authorization", "Bearer "+newSecret)
		return status == http.StatusOK
	})
	run(t, 0, "enqueue", "--store", store, "--topic", "orders", "--payload", "{}", "--deliver-after=1h")
	watch.prints(`"scheduled":1`)
	assert.NotContains(t, relay.stop().String()+watch.stop().String(), "Secret-")
}

func TestATokenThatChangesWithItsURLDoesNotReachTheOldServer(t *testing.T) {
	t.Parallel()
	store, webhook, other := filled(t, sqliteURL(t)), newGuarded(t, http.StatusBadRequest), newEndpoint(t, 0)
	path := fileOf(t, "transport: "+webhook.URL+"\nbearer-token: "+oldSecret)
	relay := start(t, "relay", "--config", path, "--store", store, "--poll=20ms", "--max-failures=1")
	relay.delivers(store)
	for i, spoil := range []func(){
		func() { overwrite(t, path, "transport: ["+webhook.URL+"\nbearer-token: "+newSecret) },
		func() { require.NoError(t, os.Remove(path)) },
	} {
		spoil()
		relay.printsTimes(refused, i+1)
		relay.delivers(store)
	}
	overwrite(t, path, "transport: "+other.URL+"\nbearer-token: "+newSecret)
	relay.prints(adopted)
	relay.delivers(store)
	relay.stop()
	assert.Zero(t, webhook.refusals.Load())
	require.Len(t, other.requests(), 1)
	assert.Equal(t, "Bearer "+newSecret, other.requests()[0].Get("Authorization"))
}

func TestRoutesThatSharedATokenEachFollowTheirOwn(t *testing.T) {
	t.Parallel()
	store, kept, rotated := filled(t, sqliteURL(t)), newGuarded(t, http.StatusBadRequest), newGuarded(t, http.StatusUnauthorized)
	content := func(second string) string {
		return fmt.Sprintf("x-login: &login {bearer-token: %s}\nroutes: [{topic: mail, transport: %q, <<: *login}, {topic: orders, transport: %q, %s}]",
			oldSecret, kept.URL, rotated.URL, second)
	}
	path := fileOf(t, content("<<: *login"))
	relay := start(t, "relay", "--config", path, "--store", store, "--poll=20ms", "--max-failures=1")
	relay.delivers(store)
	rotated.token.Store(newSecret)
	overwrite(t, path, content("bearer-token: "+newSecret))
	relay.prints(adopted)
	run(t, 0, "enqueue", "--store", store, "--topic", "mail", "--payload", "{}")
	relay.delivers(store)
	relay.stop()
	assert.Zero(t, kept.refusals.Load())
}
