package bundled_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

const (
	oldSecret = "0ld-Secret-Zq7x"
	newSecret = "N3w-Secret-Kw9y"

	adopted = "its new value is in use"
	refused = "the old value stays"
)

func overwrite(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

// unforgiving is a relay that abandons a message at its first counted failure.
func unforgiving(t *testing.T, store, transport string, more ...string) *command {
	return start(t, relayArgs(store, transport, append(more, "--poll=20ms", "--max-failures=1")...)...)
}

// delivers enqueues a message, and waits until the relay has delivered all that there is.
func (c *command) delivers(store string) {
	c.t.Helper()
	run(c.t, 0, "enqueue", "--store", store, "--topic", "orders", "--payload", "{}")
	c.until(func() bool {
		counts := status(c.t, store)
		require.Zero(c.t, counts["abandoned"], "%s", c)
		return counts["pending"]+counts["processing"]+counts["retrying"] == 0
	})
}

func (c *command) printsTimes(text string, times int) {
	c.t.Helper()
	c.until(func() bool { return strings.Count(c.String(), text) >= times })
}

// guarded is a webhook that takes one token, and repeats any other in its refusal.
type guarded struct {
	*httptest.Server

	token    atomic.Value
	refusals atomic.Int32
}

func newGuarded(t *testing.T, refusal int) *guarded {
	g := new(guarded)
	g.token.Store(oldSecret)
	g.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if given := r.Header.Get("Authorization"); given != fmt.Sprint("Bearer ", g.token.Load()) {
			g.refusals.Add(1)
			http.Error(w, fmt.Sprintf("want %s, got %s", g.token.Load(), given), refusal)
		}
	}))
	t.Cleanup(g.Close)
	return g
}

func TestATokenFollowsItsFileHoweverThatIsReplaced(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(t *testing.T, path, content string){
		"in place": overwrite,
		"by rename": func(t *testing.T, path, content string) {
			overwrite(t, path+".new", content)
			require.NoError(t, os.Rename(path+".new", path))
		},
		"as Kubernetes does": func(t *testing.T, path, content string) {
			dir := filepath.Dir(path)
			version := must(os.MkdirTemp(dir, "..version"))
			overwrite(t, filepath.Join(version, "token"), content)
			require.NoError(t, os.Symlink(version, filepath.Join(dir, "..next")))
			require.NoError(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
			if _, err := os.Lstat(path); err != nil {
				require.NoError(t, os.Symlink(filepath.Join("..data", "token"), path))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store, webhook, path := filled(t, sqliteURL(t)), newGuarded(t, http.StatusUnauthorized), filepath.Join(t.TempDir(), "token")
			write(t, path, oldSecret)
			relay := unforgiving(t, store, webhook.URL, "--bearer-token-file", path)
			relay.delivers(store)
			webhook.token.Store(newSecret)
			write(t, path, newSecret+"\n")
			relay.delivers(store)
			relay.prints(adopted)
			relay.stop()
		})
	}
}

func TestARotationCostsNoRetryWhicheverEndIsFirst(t *testing.T) {
	t.Parallel()
	store, webhook, path := filled(t, sqliteURL(t)), newGuarded(t, http.StatusUnauthorized), fileOf(t, oldSecret)
	relay := unforgiving(t, store, webhook.URL, "--bearer-token-file", path, "--listen", anyPort)
	relay.delivers(store)
	awaitRefusal := func() {
		before := webhook.refusals.Load()
		insert(t, store, []byte("a"))
		relay.until(func() bool { return webhook.refusals.Load() > before })
	}

	overwrite(t, path, newSecret)
	relay.prints(adopted)
	awaitRefusal()
	relay.prints("want ***, got ") // The old token stays masked.
	webhook.token.Store(newSecret)
	relay.delivers(store)

	webhook.token.Store(oldSecret)
	awaitRefusal()
	overwrite(t, path, oldSecret)
	relay.delivers(store)
	relay.serves("readyz", http.StatusOK, "^ready")
	assert.NotContains(t, relay.stop().String(), "Secret-")
}

func TestAMessageThatOvertakesTheNewSecretIsRetried(t *testing.T) {
	t.Parallel()
	store, path := filled(t, sqliteURL(t)), fileOf(t, oldSecret)
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+newSecret {
			assert.NoError(t, os.WriteFile(path, []byte(newSecret), 0o600))
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer webhook.Close()
	relay := start(t, relayArgs(store, webhook.URL, "--bearer-token-file", path, "--poll=20ms", "--backoff-min=200ms")...)
	relay.delivers(store)
	relay.stop()
}

func TestAFileThatCannotBeUsedKeepsTheOldValue(t *testing.T) {
	t.Parallel()
	store, webhook, path := filled(t, sqliteURL(t)), newGuarded(t, http.StatusBadRequest), fileOf(t, oldSecret)
	relay := unforgiving(t, store, webhook.URL, "--bearer-token-file", path)
	relay.delivers(store)
	for i, spoil := range []func(){
		func() { overwrite(t, path, "") },
		func() { overwrite(t, path, "two\nlines") },
		func() { require.NoError(t, os.Remove(path)) },
	} {
		spoil()
		relay.printsTimes(refused, i+1)
		relay.delivers(store)
	}
	assert.Zero(t, webhook.refusals.Load())
	relay.stop()
}

func TestARotationLetsAnAttemptFinish(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	finish := make(chan struct{})
	slow := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		requests.Add(1)
		select {
		case <-finish:
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(slow.Close)
	store, other, address := outboxWith(t, "a"), newEndpoint(t, 0), fileOf(t, slow.URL)
	signing := "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat("a", 32)))
	secrets := fileOf(t, signing)
	relay := start(t, "EVTOUTBOX_TRANSPORT_FILE="+address, "relay", "--store", store, "--poll=20ms", "--config", fileOf(t, "webhook-secret-file: "+secrets))
	relay.until(func() bool { return requests.Load() == 1 })

	overwrite(t, address, other.URL)
	relay.prints(adopted)
	overwrite(t, secrets, signing+"\n"+strings.ReplaceAll(signing, "YWFh", "YmJi"))
	relay.printsTimes(adopted, 2)
	close(finish)
	relay.delivers(store)
	relay.stop()
	require.Len(t, other.requests(), 1, "the first was not sent again")
	assert.Len(t, strings.Fields(other.requests()[0].Get("Webhook-Signature")), 2)
}

func TestANATSTokenIsKeptUntilTheServerTakesTheNewOne(t *testing.T) {
	t.Parallel()
	var options *server.Options
	broker := natstest.NewServer(t, func(o *server.Options) { options, o.Authorization, o.AuthTimeout = o, oldSecret, 30 })
	_, err := jetStream(t, strings.Replace(broker.URL(), "://", "://"+oldSecret+"@", 1)).CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders"})
	require.NoError(t, err)
	store, path := filled(t, sqliteURL(t)), fileOf(t, oldSecret)
	relay := unforgiving(t, store, broker.URL(), "--bearer-token-file", path)
	relay.delivers(store)

	overwrite(t, path, newSecret)
	relay.prints(refused)
	relay.delivers(store)
	broker.Stop()
	options.Authorization = newSecret
	broker.Start()
	relay.delivers(store)
	assert.NotContains(t, relay.stop().String(), "Secret-")
}

func TestAKafkaPasswordFollowsItsFile(t *testing.T) {
	t.Parallel()
	newCluster := func(password string, more ...kfake.Opt) *kfake.Cluster {
		return must(kfake.NewCluster(append(more, kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"), kfake.EnableSASL(), kfake.Superuser("PLAIN", "relay", password))...))
	}
	cluster := newCluster(oldSecret)
	defer func() { cluster.Close() }()
	store, path, address := filled(t, sqliteURL(t)), fileOf(t, oldSecret), "kafka://"+cluster.ListenAddrs()[0]
	relay := unforgiving(t, store, address, "--sasl-mechanism=plain", "--sasl-user=relay", "--sasl-password-file", path)
	relay.delivers(store)

	cluster.Close()
	cluster = newCluster(newSecret, kfake.Ports(must(strconv.Atoi(parse(t, address).Port()))))
	overwrite(t, path, newSecret)
	relay.prints(adopted)
	relay.delivers(store)
	relay.stop()
	assert.EqualValues(t, 1, cluster.PartitionInfo("orders", 0).HighWatermark)
}

func TestAPostgresPasswordFollowsItsFile(t *testing.T) {
	t.Parallel()
	for _, form := range []string{"store-file", "passfile"} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			store, path := filled(t, pgtest.Database(t)), fileOf(t, "")
			admin, role := openPostgres(t, store), "relay_"+strings.TrimPrefix(parse(t, store).Path, "/")
			exec := func(sql string) { must(admin.Exec(t.Context(), strings.ReplaceAll(sql, "$role", role))) }
			exec("CREATE ROLE $role SUPERUSER LOGIN PASSWORD '" + oldSecret + "'")
			defer exec("DROP ROLE $role")
			args, content := []string{"--store-file", path}, func(password string) string { return withLogin(t, store, role, password) }
			if form == "passfile" {
				address := parse(t, store)
				address.User, address.RawQuery = url.User(role), "sslmode=disable&passfile="+path
				args, content = []string{"--store", address.String()}, func(password string) string { return "*:*:*:*:" + password }
			}
			overwrite(t, path, content(oldSecret))
			webhook := newEndpoint(t, http.StatusServiceUnavailable)
			relay := start(t, append([]string{"relay", "--transport", webhook.URL, "--poll=20ms", "--listen", anyPort}, args...)...)
			insert(t, store, []byte("a"))
			relay.until(func() bool { return webhook.refused.Load() > 0 })
			run(t, 0, "pause", "--store", store, "orders") // So that the message waits for the next client.
			relay.until(func() bool { return status(t, store)["processing"] == 0 })

			exec("ALTER ROLE $role PASSWORD '" + newSecret + "'")
			exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '$role'")
			relay.serves("readyz", http.StatusServiceUnavailable, "store: .*check the user and password")
			webhook.refusal.Store(0)
			overwrite(t, path, content(newSecret))
			relay.printsTimes("relay starting", 2)
			run(t, 0, "resume", "--store", store, "orders")
			relay.until(webhook.has(1))
			relay.serves("readyz", http.StatusOK, "^ready")
			relay.serves("metrics", http.StatusOK, `evtoutbox_outages\{.*"store"\} 0`)
			relay.serves("", http.StatusOK, "<html")
			assert.NotContains(t, relay.stop().String(), "Secret-")
		})
	}
}

func TestAStoreFileThatNamesNoOutboxIsNotFollowedEvenWithMigrate(t *testing.T) {
	t.Parallel()
	store, typo := filled(t, sqliteURL(t)), sqliteURL(t)
	path := fileOf(t, store)
	relay := start(t, "relay", "--store-file", path, "--migrate", "--transport", "stdout:", "--poll=20ms")
	relay.delivers(store)
	overwrite(t, path, typo)
	relay.prints(refused)
	relay.delivers(store)
	relay.stop()
	assert.NoFileExists(t, strings.TrimPrefix(typo, "sqlite:"))
}

func TestTheAlarmsTokenFollowsItsFile(t *testing.T) {
	t.Parallel()
	store, pager, path := filled(t, sqliteURL(t)), newEndpoint(t, 0), fileOf(t, oldSecret)
	relay := unforgiving(t, store, newEndpoint(t, http.StatusBadRequest).URL, "--alarm-transport", pager.URL, "--alarm-bearer-token-file", path, "--alarm-interval=1ms")
	relay.prints("relay starting")
	overwrite(t, path, newSecret)
	relay.prints(adopted)
	insert(t, store, []byte("a"))
	relay.until(pager.has(1))
	relay.stop()
	assert.Equal(t, "Bearer "+newSecret, pager.requests()[0].Get("Authorization"))
}

func TestTheDashboardsTokenFollowsItsFileAndOldSessionsEnd(t *testing.T) {
	t.Parallel()
	store, path := filled(t, sqliteURL(t)), fileOf(t, oldSecret)
	relay := unforgiving(t, store, "stdout:", "--listen", anyPort, "--dashboard-token-file", path)
	relay.serves("readyz", http.StatusOK, "^ready")
	signIn := must(http.NewRequestWithContext(t.Context(), http.MethodPost, relay.url()+"sign-in", strings.NewReader("token="+oldSecret)))
	signIn.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	reply, err := http.DefaultTransport.RoundTrip(signIn)
	require.NoError(t, err)
	defer reply.Body.Close()
	session, _, _ := strings.Cut(reply.Header.Get("Set-Cookie"), ";")
	admitted := func() (all []bool) {
		for _, login := range [][]string{{}, {"Cookie", session}, {"Authorization", "Bearer " + oldSecret}, {"Authorization", "Bearer " + newSecret}} {
			status, _ := fetch(t, http.MethodGet, relay.url(), login...)
			all = append(all, status == http.StatusOK)
		}
		return all
	}

	for i, unusable := range []string{"", "two words"} {
		overwrite(t, path, unusable)
		relay.printsTimes(refused, i+1)
		assert.Equal(t, []bool{false, true, true, false}, admitted())
	}
	overwrite(t, path, newSecret)
	relay.prints(adopted)
	assert.Equal(t, []bool{false, false, false, true}, admitted())
	relay.delivers(store)
	relay.stop()
}
