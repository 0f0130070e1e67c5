//go:build linux

package deploy

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// login makes a role, and returns its name and the database's URL for it. Grants may use %[1]s for the name.
func (s *servers) login(grants string) (role, databaseURL string) {
	s.t.Helper()
	role, password := testkit.UniqueName(), testkit.UniqueName()
	s.exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", role, password))
	s.exec(fmt.Sprintf(grants, role))
	u, err := url.Parse(s.database)
	require.NoError(s.t, err)
	u.User = url.UserPassword(role, password)
	return role, u.String()
}

// install makes the two roles of deploy/values.yaml, and the Secrets that testdata/ names.
func (s *servers) install() (relayRole string, held secrets) {
	s.t.Helper()
	owner, ownerURL := s.login("GRANT USAGE, CREATE ON SCHEMA public TO %s")
	relayRole, relayURL := s.login("ALTER DEFAULT PRIVILEGES FOR ROLE " + owner + " GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO %s")
	return relayRole, secrets{"shop-owner": {"uri": ownerURL}, "shop-database": {"uri": relayURL}, "shop-broker": {"url": s.broker.URL()}}
}

func awaitStarted(t *testing.T, pods []*pod) {
	t.Helper()
	for _, p := range pods {
		await(t, "the probes pass", func(c *assert.CollectT) {
			assert.True(c, p.passes(p.Startup) && p.passes(p.Readiness) && p.passes(p.Liveness))
		})
	}
}

func TestInstallRotateAndWaitOutAnOutage(t *testing.T) {
	t.Parallel()
	s := newServers(t)
	firstRole, held := s.install()

	log, err := runHook(t, render(t, minimal), "pre-install", held)
	require.Error(t, err, "the relays' own login may not migrate: %s", log)
	r := render(t, minimal, "--set=migration.secrets.store.name=shop-owner,migration.secrets.store.key=uri")
	log, err = runHook(t, r, "pre-install", held)
	require.NoError(t, err, log)

	pods := startRelays(t, r, held)
	require.Len(t, pods, 2)
	awaitStarted(t, pods)
	s.enqueue("outbox", "orders.placed", 100)
	s.awaitInStream(100)
	output, err := pods[0].command("status").CombinedOutput()
	require.NoError(t, err, "the command of the notes: %s", output)
	if os.Geteuid() == 0 {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pods[0].PID()))
		require.NoError(t, err)
		assert.Contains(t, string(status), "Uid:\t65532")
	}

	// The Secret changes, and the same processes take the new login.
	secondRole, rotated := s.login("GRANT " + firstRole + " TO %s")
	held["shop-database"]["uri"] = rotated
	for _, p := range pods {
		p.mount(r, held)
	}
	await(t, "only the new login is in use", func(c *assert.CollectT) {
		rows, _ := s.pool.Query(t.Context(), "SELECT DISTINCT usename::text FROM pg_stat_activity WHERE usename IN ($1, $2)", firstRole, secondRole)
		roles, err := pgx.CollectRows(rows, pgx.RowTo[string])
		require.NoError(c, err)
		assert.Equal(c, []string{secondRole}, roles)
	})
	s.exec("ALTER ROLE " + firstRole + " NOLOGIN")

	// A relay with a wrong address would stop a rollout, since the others reach the broker.
	broker := held["shop-broker"]["url"]
	held["shop-broker"]["url"] = "nats://" + testkit.FreeAddr(t)
	wrong := startPod(t, r.pod(t, relays), r, held)
	held["shop-broker"]["url"] = broker
	await(t, "the relay has tried the wrong address", func(c *assert.CollectT) {
		_, problems := get(wrong.url("http", wrong.Startup.Get.Path))
		assert.Contains(c, problems, "destination nats://")
		assert.NotContains(c, problems, "has not answered yet")
	})
	assert.False(t, wrong.passes(wrong.Startup))
	assert.Greater(t, wrong.Startup.Failures*wrong.Startup.Period, 365*24*3600, "the startup probe never restarts a relay")
	terminate(t, []*pod{wrong})

	// An outage restarts no relay, takes none out of service, and does not hold up a new one.
	s.broker.Stop()
	s.enqueue("outbox", "orders.placed", 100)
	fresh := startPod(t, r.pod(t, relays), r, held)
	pods = append(pods, fresh)
	for _, p := range pods {
		await(t, "the relay sees the outage", func(c *assert.CollectT) {
			_, metrics := get(p.url("http", "/metrics"))
			assert.Contains(c, metrics, `evtoutbox_ready{outbox="outbox"} 0`)
		})
		assert.True(t, p.passes(p.Liveness))
		assert.True(t, p.passes(p.Readiness))
	}
	awaitStarted(t, pods)
	s.broker.Start()
	s.awaitInStream(200)

	terminate(t, pods)
	login, _ := url.Parse(rotated)
	password, _ := login.User.Password()
	for _, p := range pods {
		assert.NotContains(t, p.log(), password)
	}
}

func TestUpgradeAndStopWithAPublishThatHangs(t *testing.T) {
	t.Parallel()
	s := newServers(t)
	_, held := s.install()
	arrived := make(chan struct{}, 1)
	partner := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // Until then the server does not notice a close.
		select {
		case arrived <- struct{}{}:
		default:
		}
		<-r.Context().Done()
	}))
	t.Cleanup(partner.Close)
	held["shop-partner"] = map[string]string{"url": partner.URL}
	const defaultTimeout = "--set=config.outboxes.shop.shutdown-timeout=10s"

	first := render(t, everything, defaultTimeout, "--set=config.outboxes.shop.subscriptions.partner=null")
	log, err := runHook(t, first, "pre-install", held)
	require.NoError(t, err, log)
	old := startRelays(t, first, held)
	awaitStarted(t, old)
	s.enqueue("outbox", "orders.placed", 10)
	s.awaitInStream(10)

	// The upgrade's job sees the new subscription, whose queue the relays' login could not make.
	second := render(t, everything, defaultTimeout, "--is-upgrade")
	log, err = runHook(t, second, "pre-upgrade", held)
	require.NoError(t, err, log)
	assert.Contains(t, log, "Added the subscription partner")
	pods := startRelays(t, second, held)
	awaitStarted(t, pods)
	for _, p := range old {
		p.mount(second, held)
	}
	terminate(t, old)
	scrape := second.find(t, "PodMonitor", "").Spec.Endpoints[0]
	_, metrics := get(pods[0].url(scrape.Port, scrape.Path))
	assert.Contains(t, metrics, `evtoutbox_subscription_served{outbox="shop",subscription="partner"} 1`)

	s.enqueue("outbox", "orders.placed", 1)
	s.awaitInStream(11)
	select {
	case <-arrived:
	case <-time.After(patience):
		require.FailNow(t, "nothing reached the partner")
	}
	terminate(t, pods)
	output, err := pods[0].command("status", "--json", "--subscription=partner").Output()
	require.NoError(t, err)
	assert.Contains(t, string(output), `"processing":0`, "the message was given back")
}

func TestTheDashboardRunsWithNoRelay(t *testing.T) {
	t.Parallel()
	s := newServers(t)
	_, held := s.install()
	token := testkit.UniqueName() + testkit.UniqueName()
	held["shop-dashboard"] = map[string]string{"token": token}
	r := render(t, everything)
	log, err := runHook(t, r, "pre-install", held)
	require.NoError(t, err, log)
	s.exec("INSERT INTO outbox (topic, payload, created_at) VALUES ('orders.placed', '', now() - interval '1 hour')")

	p := startPod(t, r.pod(t, dashboard), slices.DeleteFunc(r, object.isHook), held)
	await(t, "the probes pass", func(c *assert.CollectT) { assert.True(c, p.passes(p.Readiness) && p.passes(p.Liveness)) })
	frontPage := func(host, token string) (status int, page string) {
		request, err := http.NewRequest(http.MethodGet, p.url("http", "/"), http.NoBody)
		require.NoError(t, err)
		request.Host = host
		request.Header.Set("Authorization", "Bearer "+token)
		return send(request)
	}
	for _, host := range []string{"127.0.0.1:9464", "outbox.example"} {
		await(t, "the first page names the cause", func(c *assert.CollectT) {
			_, page := frontPage(host, token)
			assert.Contains(c, page, "No relay")
		})
	}
	status, _ := frontPage("outbox.example", "wrong")
	assert.Equal(t, http.StatusUnauthorized, status)
	terminate(t, []*pod{p})
}
