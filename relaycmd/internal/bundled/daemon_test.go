package bundled_test

import (
	"fmt"
	"html"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

const anyPort = "127.0.0.1:0"

func TestIndependentOutboxesAndRoutes(t *testing.T) {
	t.Parallel()
	const token = "Tok3n-of-the-bills"
	shop := filled(t, sqliteURL(t),
		`{"id":"bill","topic":"bills.due","payload":{}}`, `{"id":"order","topic":"orders.placed","payload":{}}`,
		`{"id":"mail","topic":"mail","payload":{}}`, `{"id":"rest","topic":"other","payload":{}}`)
	late := sqliteURL(t)
	orders, bills, mail, rest := newEndpoint(t, 0), newEndpoint(t, 0), newEndpoint(t, http.StatusInternalServerError), newEndpoint(t, 0)
	tokenFile := filepath.Join(t.TempDir(), "token")
	file := fileOf(t, fmt.Sprintf(`
poll: 20ms
log-format: json
outboxes:
  shop:
    store: ${SHOP}
    transport: %s
    routes:
      - {topic: "orders.*", transport: %q, cloudevents-source: /shop}
      - {topic: "bills.*", transport: %q, bearer-token-file: %q, max-failures: 1}
      - {topic: mail, transport: %q, max-failures: 2, backoff-min: 1ms, max-in-flight: 5}
  late:
    store: %s
    transport: %[1]s
`, rest.URL, orders.URL, bills.URL, tokenFile, mail.URL, late))

	checked := run(t, 1, "SHOP="+shop, "check", "--config", file).stdout.String()
	assert.Regexp(t, `ok +shop +wake-ups`, checked)
	assert.Regexp(t, `failed +shop +route "bills.\*": .*bearer-token-file: no such file`, checked)
	assert.Regexp(t, `failed +late +store: .*evtoutbox migrate`, checked)

	relay := start(t, "SHOP="+shop, "relay", "--config", file, "--listen", anyPort)
	relay.until(func() bool { return orders.has(1)() && rest.has(1)() && status(t, shop)["abandoned"] == 1 })
	assert.Equal(t, "/shop", orders.requests()[0].Get("Ce-Source"))
	assert.Empty(t, rest.requests()[0].Get("Ce-Source"))
	assert.EqualValues(t, 2, mail.refused.Load())
	relay.serves("readyz", http.StatusServiceUnavailable, `^not ready\noutbox shop: route "bills.\*": .*no such file.*\noutbox late: store: .*does not exist.*\n$`)
	relay.serves("livez", http.StatusOK, "alive")
	relay.serves("metrics", http.StatusOK, `evtoutbox_ready\{outbox="late"\} 0`)
	relay.serves("", http.StatusOK, `href="\./outboxes/shop/"`)
	relay.serves("outboxes/shop/message?id=mail", http.StatusOK, refusalText)

	require.NoError(t, os.WriteFile(tokenFile, []byte(token), 0o600))
	filled(t, late, `{"id":"late","topic":"t","payload":1}`)
	relay.until(func() bool { return bills.has(1)() && rest.has(2)() })
	assert.Equal(t, "Bearer "+token, bills.requests()[0].Get("Authorization"))
	relay.serves("readyz", http.StatusOK, "^ready")
	for line := range strings.Lines(relay.stop().stderr.String()) {
		assert.NotEmpty(t, decode[map[string]any](t, line)["msg"])
		assert.NotContains(t, line, token)
	}
	assert.Contains(t, run(t, 0, "SHOP="+shop, "list", "--config", file, "--outbox", "shop").stdout.String(), "mail")
}

func TestResilientARouteWhoseCheckFailsStopsNoOther(t *testing.T) {
	t.Parallel()
	store := filled(t, sqliteURL(t), `{"id":"held","topic":"secure","payload":1}`, `{"topic":"open","payload":1}`)
	broker := natstest.NewServer(t, func(o *server.Options) { o.Authorization, o.AuthTimeout = hidden, 30 })
	file := fmt.Sprintf("store: %s\nroutes:\n- topic: secure\n  transport: %s\n  bearer-token: wrong\n  max-failures: 1\n", store, broker.URL())
	open := newEndpoint(t, 0)
	relay := start(t, "relay", "--config", fileOf(t, file), "--transport", open.URL, "--listen", anyPort)
	relay.serves("readyz", http.StatusServiceUnavailable, `route "secure".*bad set-up`)
	relay.until(open.has(1))
	relay.stop()
	assert.Contains(t, on(t, store)(0, "show", "held"), " 0 failed")
	run(t, 1, "relay", "--config", fileOf(t, file)) // With no other route, it has nothing to do.
}

func TestResilientEveryOutboxBrokenExitsOne(t *testing.T) {
	t.Parallel()
	file := fmt.Sprintf("outboxes:\n  a: {store: %q, transport: 'stdout:'}\n  b: {store: %q, transport: 'stdout:'}", sqliteURL(t), sqliteURL(t))
	assert.Regexp(t, `evtoutbox: outbox a: .* outbox b: `, run(t, 1, "relay", "--config", fileOf(t, file)).stderr.String())
}

func TestCheckTriesWakeUpsAndConnections(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		do, webhook := on(t, store), newEndpoint(t, 0)
		assert.Contains(t, do(0, "check", "--migrate"), "the relay will create it")
		assert.Contains(t, do(1, "check"), "evtoutbox migrate")
		do(0, "migrate")
		if strings.HasSuffix(t.Name(), "pgbouncer") {
			assert.Regexp(t, `failed +outbox +wake-ups: .*--wake-url`, do(1, "check"))
			do(0, "check", "--no-notify")
			return
		}
		assert.NotContains(t, do(0, "check", "--transport", webhook.URL, "--json"), "skipped")
		assert.Empty(t, webhook.requests())
		cut, _ := behindProxy(t, natstest.NewServer(t).URL())
		assert.Regexp(t, `failed +outbox +destination nats://`, do(1, "check", "--transport", cut))
	})
}

func TestOutageRaisesAnAlarmThatIsRetriedAndOpenPagesQuoteNoWebhook(t *testing.T) {
	t.Parallel()
	store := filled(t, sqliteURL(t), `{"topic":"a","payload":1}`, `{"topic":"b","payload":1}`, `{"topic":"c","payload":1}`)
	main, pager := newEndpoint(t, http.StatusServiceUnavailable), newEndpoint(t, http.StatusInternalServerError)
	relay := start(t, "relay", "--store", store, "--transport", main.URL, "--listen", anyPort, "--dashboard-token", oldSecret,
		"--alarm-transport", pager.URL, "--alarm-bearer-token", hidden, "--alarm-outage-after", "200ms")
	relay.serves("readyz", http.StatusServiceUnavailable, "destination "+main.URL+": nothing can go on any topic: it answers 503 Service Unavailable")
	relay.serves("readyz", http.StatusServiceUnavailable, "alarm destination "+pager.URL+": an alarm cannot go: it answers 500")
	assert.NotContains(t, relay.openPages(), refusalText)
	relay.prints(refusalText)
	pager.refusal.Store(0)
	// On a busy machine, a slow start may raise alarms about the store too.
	var alarms []request
	raised := func(count int) func() bool {
		return func() bool {
			alarms = slices.DeleteFunc(pager.requests(), func(r request) bool { return !strings.Contains(r.body, `"part":"destination`) })
			return len(alarms) >= count && strings.Contains(alarms[len(alarms)-count].body, "503")
		}
	}
	relay.until(raised(1))
	main.refusal.Store(0)
	relay.until(raised(2))
	relay.serves("readyz", http.StatusOK, "^ready")
	relay.drains(store)

	alarms = alarms[len(alarms)-2:]
	assert.Contains(t, alarms[0].body, `"kind":"outage"`)
	assert.Contains(t, alarms[1].body, `"kind":"recovered"`)
	assert.Equal(t, "Bearer "+hidden, alarms[0].Get("Authorization"))
}

func TestCommandsSayWhyAMessageWaits(t *testing.T) {
	t.Parallel()
	store := filled(t, sqliteURL(t), `{"id":"first","topic":"t","key":"k","payload":1}`, `{"id":"second","topic":"t","key":"k","payload":1}`)
	do, webhook := on(t, store), newEndpoint(t, http.StatusInternalServerError)
	assert.NotContains(t, do(0, "check", "--transport", webhook.URL), "retrying")
	relay := start(t, "relay", "--store", store, "--transport", webhook.URL, "--poll=1h", "--backoff-min=9h", "--backoff-max=9h", "--listen", anyPort, "--dashboard-actions")
	relay.until(func() bool { return status(t, store)["retrying"] == 1 })

	assert.Regexp(t, `\nk +1 +first +retrying, due in \d+h(?s:.*)\n1 +first +in \d+h\S* +webhook: .* 500 .*\n.evtoutbox retry --status retrying`, do(0, "status"))
	assert.Regexp(t, `"retrying_by_error":\[\{"count":1,"error":"webhook[^}]*"oldest_id":"first","oldest_retry_at":"2`, do(0, "status", "--json", "--details"))
	assert.Regexp(t, `\nnext attempt +\S+, in \d+h`, do(0, "show", "first"))
	assert.Regexp(t, `its next attempt +\S+, in \d+h`, do(0, "show", "second"))
	assert.Regexp(t, `warning +outbox +destination http.*: the topic t has 1 message retrying.* 500 `, do(0, "check", "--transport", webhook.URL))

	// SQLite announces no repair, and the next poll is an hour away.
	webhook.refusal.Store(0)
	form := regexp.MustCompile(`action="\./(repair\?[^"]*)"`).FindStringSubmatch(relay.serves("message?id=first", http.StatusOK, "Retry now"))
	fetch(t, http.MethodPost, relay.url()+html.UnescapeString(form[1]))
	relay.drains(store)
}

func TestReadinessAndTheAlarmFollowTheStore(t *testing.T) {
	t.Parallel()
	store, proxy := behindProxy(t, filled(t, pgtest.Database(t)))
	proxy.Restore()
	pager := newEndpoint(t, 0)
	relay := start(t, "relay", "--store", store, "--transport", "stdout:", "--poll", "20ms", "--listen", anyPort,
		"--alarm-transport", pager.URL, "--alarm-outage-after", "100ms")
	relay.serves("readyz", http.StatusOK, "^ready")
	proxy.Cut()
	relay.serves("readyz", http.StatusServiceUnavailable, "outbox outbox: store: ")
	relay.until(func() bool { return strings.Contains(fmt.Sprint(pager.requests()), `"part":"store","error":`) })
	proxy.Restore()
	relay.serves("readyz", http.StatusOK, "^ready")
	relay.stop()
}

func TestDashboardIsGuardedByDefault(t *testing.T) {
	t.Parallel()
	store := outboxWith(t, "a")
	args := []string{"relay", "--store", store, "--transport", "stdout:", "--listen", anyPort}
	pause := func(relay *command, headers ...string) int {
		status, _ := fetch(t, http.MethodPost, relay.url()+"pause?topic=orders", headers...)
		return status
	}
	relay := start(t, args...)
	relay.serves("metrics", http.StatusOK, `evtoutbox_outcomes_total\{[^}]*outcome="published"[^}]*\} 1`)
	relay.serves("", http.StatusOK, "<html")
	assert.Equal(t, http.StatusForbidden, pause(relay))
	foreign, _ := fetch(t, http.MethodGet, relay.url(), "Host", "other.example")
	assert.Equal(t, http.StatusForbidden, foreign)
	assert.Contains(t, run(t, 1, append(args, "--listen", parse(t, relay.url()).Host)...).stderr.String(), "give another address")
	relay.stop()

	relay = start(t, append(args, "--dashboard-actions", "--dashboard-token-file", fileOf(t, hidden+"\n"))...)
	relay.serves("readyz", http.StatusOK, "^ready")
	assert.Equal(t, http.StatusUnauthorized, pause(relay))
	assert.Equal(t, http.StatusOK, pause(relay, "Authorization", "Bearer "+hidden))
	assert.Contains(t, on(t, store)(0, "status"), "Paused topics: orders")
	assert.NotContains(t, relay.stop().String(), hidden)
}

func TestTracesAreExportedWhenTheVariablesAsk(t *testing.T) {
	const traceID = "0123456789abcdef" // As bytes.
	collector := newEndpoint(t, 0)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	for _, disabled := range []bool{true, false} {
		store := filled(t, sqliteURL(t), fmt.Sprintf(`{"topic":"t","payload":1,"headers":{"traceparent":"00-%x-00f067aa0ba902b7-01"}}`, traceID))
		start(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL, fmt.Sprint("OTEL_SDK_DISABLED=", disabled),
			"relay", "--store", store, "--transport", "stdout:").drains(store)
		require.Equal(t, !disabled, collector.has(1)())
	}
	assert.Contains(t, collector.requests()[0].body, traceID)
}

func TestDemoServesUntilStopped(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	demo := start(t, "demo", "--serve")
	demo.serves("messages?status=abandoned", http.StatusOK, "order-2")
	demo.serves("messages?status=published", http.StatusOK, "order-3")
	assert.Contains(t, demo.stop().stdout.String(), "has been removed")
	left, err := os.ReadDir(temporary)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestCompletionOffersValues(t *testing.T) {
	t.Parallel()
	assert.Contains(t, run(t, 0, "completion", "bash").stdout.String(), "__start_evtoutbox")
	assert.Contains(t, run(t, 0, "__complete", "list", "--status", "").stdout.String(), "abandoned\n")
	file := fileOf(t, "outboxes:\n  shop: {}\n  mail: {}")
	assert.Contains(t, run(t, 0, "__complete", "status", "--config", file, "--outbox", "").stdout.String(), "shop\nmail\n")
}
