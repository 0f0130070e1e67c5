package dashboard

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func command(t *testing.T, args ...string) *exec.Cmd {
	return exec.Command(testkit.BuildBinary(t, "github.com/evtoutbox/outbox/cmd/evtoutbox"), args...)
}

func run(t *testing.T, input string, args ...string) string {
	t.Helper()
	cmd := command(t, args...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// serve starts a command that takes --listen, and returns its address once it answers.
func serve(t *testing.T, args ...string) string {
	t.Helper()
	address := testkit.FreeAddr(t)
	cmd := command(t, append(args, "--listen", address)...)
	cmd.Stderr = t.Output()
	testkit.Start(t, cmd)
	awaitAnswer(t, "http://"+address+"/livez")
	return "http://" + address + "/"
}

func awaitAnswer(t *testing.T, url string) {
	t.Helper()
	require.Eventually(t, func() bool {
		reply, err := http.Get(url)
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	}, patience, 20*time.Millisecond)
}

func sqliteURL(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "app.db") }

// The dashboard and the relay are two processes, so all that the pages show comes from the store.
func TestAnOperatorsJobsOnEachStore(t *testing.T) {
	for name, newStore := range map[string]func(testing.TB) string{
		"postgres": pgtest.Database, "mysql": mysqltest.MySQL.Database, "mongodb": mongotest.Database, "sqlite": sqliteURL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var (
				mended    atomic.Bool
				mu        sync.Mutex
				delivered []string
			)
			webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if !mended.Load() {
					w.WriteHeader(http.StatusUnprocessableEntity)
					_, _ = io.WriteString(w, "unknown currency")
					return
				}
				mu.Lock()
				defer mu.Unlock()
				delivered = append(delivered, r.Header.Get("Outbox-Id"))
			}))
			t.Cleanup(webhook.Close)
			store := newStore(t)
			run(t, "", "migrate", "--store", store)
			run(t, `{"id":"head","topic":"orders.placed","key":"k","payload":1}
				{"id":"follower","topic":"orders.paid","key":"k","payload":2}
				{"id":"reminder","topic":"mail","payload":3,"deliver_after":"2999-01-01T00:00:00Z"}`, "enqueue", "--store", store)
			serve(t, "relay", "--store", store, "--transport", webhook.URL, "--relay-name", "eu-1", "--poll", "100ms", "--max-failures", "1")

			b := newBrowser(t, serve(t, "dashboard", "--store", store, "--dashboard-actions"))
			b.open("")
			b.await("[data-cause=blocked-key]", "unknown currency")
			b.await("#relays", "eu-1")
			b.open("message?id=follower")
			assert.Contains(t, b.text("#why"), `blocked behind the message "head"`)

			b.open("topics")
			b.submit("[name=topic]", "orders.p*")
			b.follow("#sought button")
			b.await("main", "paused by orders.p*")
			mended.Store(true)
			b.open("failures")
			b.follow("article h3 a")
			assert.Equal(t, 1, b.count("#messages tbody tr"))
			b.follow(".actions .primary")
			b.follow("#confirm")
			assert.Equal(t, "Retried 1 message.", b.text("#notice"))
			b.await("[data-cause=paused]", "2 messages wait")
			b.follow("[data-cause=paused] button.primary")
			require.Eventually(t, func() bool {
				mu.Lock()
				defer mu.Unlock()
				return slices.Equal(delivered, []string{"head", "follower"})
			}, patience, 20*time.Millisecond)

			b.open("message?id=reminder")
			b.follow("#cancel")
			b.follow("#confirm")
			assert.Equal(t, "Cancelled 1 message.", b.text("#notice"))
			b.await("h1", "Nothing is stuck")
		})
	}
}

func TestAMessageThatAnInboxSetAsideIsRetried(t *testing.T) {
	path := filepath.Join(t.TempDir(), "app.db")
	db, err := sqlite.Open(path)
	require.NoError(t, err)
	defer db.Close()
	inbox, err := sqlite.NewInbox(db, sqlite.InboxConfig{})
	require.NoError(t, err)
	require.NoError(t, inbox.Migrate(t.Context()))
	arrivals, err := inbox.Receive(t.Context(), evtoutbox.Message{ID: "m1", Topic: "orders"}, evtoutbox.Message{ID: "m1", Topic: "refunds"})
	require.NoError(t, err)

	b := newBrowser(t, serve(t, "dashboard", "--store", "sqlite:"+path, "--table", "inbox", "--dashboard-actions"))
	b.open("")
	b.await("main", "1 message abandoned")
	b.open("confirm?action=retry&status=abandoned")
	assert.Contains(t, b.text("main"), "One that the inbox set aside is retried only from its own page")
	b.open("messages?status=abandoned")
	b.follow("#messages td a")
	b.follow("#retry")
	assert.Equal(t, "Retried 1 message.", b.text("#notice"))
	assert.Contains(t, b.text("#why"), "Start the service that handles this inbox")
	records, err := inbox.Lookup(t.Context(), arrivals[1].ID)
	require.NoError(t, err)
	assert.Equal(t, evtoutbox.StatusPending, records[0].Status)
}

// behindNginx returns the address of a proxy that is set up as docs/dashboard.md shows.
func behindNginx(t *testing.T, backend string) string {
	path, err := exec.LookPath("nginx")
	if err != nil {
		err = testkit.Unavailable("it is not on PATH")
	}
	testkit.Need(t, "nginx", err)
	dir, address := t.TempDir(), testkit.FreeAddr(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, `daemon off; master_process off; pid nginx.pid; error_log stderr;
		events {}
		http {
			access_log off;
			client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
			server {
				listen %s;
				location / { return 404; }
				location /ops/outbox/ { proxy_pass %s; proxy_set_header Host $http_host; }
			}
		}`, address, backend), 0o600))
	cmd := exec.Command(path, "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	cmd.Stderr = t.Output()
	testkit.Start(t, cmd)
	awaitAnswer(t, "http://"+address+"/ops/outbox/livez")
	return "http://" + address + "/ops/outbox/"
}

func TestOneSignInAndOneSignOutBehindAProxyUnderAPrefix(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"shop-1", "shop-2", "mail"} {
		run(t, "", "migrate", "--store", "sqlite:"+filepath.Join(dir, name))
	}
	run(t, `{"id":"m1","topic":"orders","payload":1}`, "enqueue", "--store", "sqlite:"+filepath.Join(dir, "shop-1"))
	file := filepath.Join(dir, "relay.yaml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `{outboxes: {shop: {store: "sqlite:%s/shop-*"}, mail: {store: "sqlite:%[1]s/mail"}}}`, dir), 0o600))
	b := newBrowser(t, behindNginx(t, serve(t, "dashboard", "--config", file, "--dashboard-actions", "--dashboard-token", token)))
	b.open("")
	b.submit("[name=token]", token)
	b.await("#totals", "3 outboxes: 1 due")
	b.follow(`a[href="./outboxes/mail/"]`)
	b.follow("#neighbours .mono")
	assert.Equal(t, "shop:shop-1", b.text("#outbox"))
	assert.Equal(t, "flex", evaluate[string](b, `getComputedStyle(document.querySelector(".brand")).display`), "the style has come")

	b.follow(".tools form button")
	b.open("outboxes/mail/")
	assert.Equal(t, "Sign in", b.text("h1"))
	b.open("outboxes/shop:shop-1/confirm?action=discard&status=pending")
	b.submit("[name=token]", token)
	assert.Equal(t, "Discard 1 message?", b.text("h1"))

	_, err := chromedp.Call(b.ctx, network.ClearBrowserCookies, struct{}{})
	require.NoError(t, err)
	b.follow("#confirm")
	assert.Contains(t, b.text("#dropped"), "nothing was changed")
	b.submit("[name=token]", "a typo")
	assert.Contains(t, b.text("#dropped"), "nothing was changed")
	b.submit("[name=token]", token)
	assert.Equal(t, "Discard 1 message?", b.text("h1"))
	b.follow("#confirm")
	assert.Equal(t, "Discarded 1 message.", b.text("#notice"))
}
