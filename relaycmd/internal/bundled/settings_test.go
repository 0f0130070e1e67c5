package bundled_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func inUTF16(text string) string {
	return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
}

func TestASecretIsTheSameFromEverySource(t *testing.T) {
	t.Parallel()
	const token = `a$b$$c #'"\%41=é&*`
	store, webhook := filled(t, sqliteURL(t)), newEndpoint(t, 0)
	sends := func(name string, variables []string, flags ...string) {
		relay := start(t, append(variables, relayArgs(store, webhook.URL, append(flags, "--poll=20ms")...)...)...)
		relay.delivers(store)
		relay.stop()
		requests := webhook.requests()
		assert.Equal(t, "Bearer "+token, requests[len(requests)-1].Get("Authorization"), name)
	}
	for _, saved := range []string{token + "\n", "\ufeff \t" + token + " \r\n\r\n"} {
		sends("flag", nil, "--bearer-token", saved)
		sends("variable", []string{"EVTOUTBOX_BEARER_TOKEN=" + saved})
		sends("file", nil, "--bearer-token-file", fileOf(t, saved))
		sends("key", nil, "--config", fileOf(t, "bearer-token: "+string(must(json.Marshal(saved)))))
		sends("variable in a key", []string{"TOKEN=" + saved}, "--config", fileOf(t, "bearer-token: ${TOKEN}"))
	}
	sends("file from PowerShell", nil, "--bearer-token-file", fileOf(t, inUTF16(token+"\r\n")))
}

func TestVariablesMayEndAsLinesDo(t *testing.T) {
	t.Parallel()
	store := filled(t, sqliteURL(t))
	run(t, 0, "EVTOUTBOX_STORE="+store+"\r", "EVTOUTBOX_TABLE=outbox\n", "EVTOUTBOX_POLL=1s\r", "EVTOUTBOX_RATE=20/s\r", "EVTOUTBOX_LOG_LEVEL=warn\r", "EVTOUTBOX_MAX_FAILURES= 3\r",
		"EVTOUTBOX_SKIP_ABANDONED=yes\r", "EVTOUTBOX_CONFIG="+fileOf(t, "transport: http://${HOST}/hook")+"\r", "HOST="+parse(t, newEndpoint(t, 0).URL).Host+"\n", "check")

	id := run(t, 0, "EVTOUTBOX_PAYLOAD= a\n", "enqueue", "--store", store, "--topic", "t").stdout.String()
	assert.Equal(t, " a\n", run(t, 0, "show", "--store", store, "--raw", strings.TrimSpace(id)).stdout.String(), "a payload is no setting")
}

func TestABadRateNamesItsSource(t *testing.T) {
	t.Parallel()
	assert.Contains(t, run(t, 2, "relay", "--rate", "20s").String(), "--rate must be a number for each second, minute, hour or other duration, such as 20/s")
	assert.Contains(t, run(t, 2, "EVTOUTBOX_RATE=1,000/h", "relay").String(), "EVTOUTBOX_RATE must be written with no comma")
}

func TestASecretThatIsNotOneValueIsRefused(t *testing.T) {
	t.Parallel()
	store, webhook := filled(t, sqliteURL(t)), newEndpoint(t, 0)
	check := []string{"check", "--store", store, "--transport", webhook.URL}
	assert.Contains(t, run(t, 2, append([]string{"EVTOUTBOX_BEARER_TOKEN=\n"}, check...)...).String(), "--bearer-token is blank")
	assert.Contains(t, run(t, 2, append(check, "--config", fileOf(t, `bearer-token: " "`))...).String(), "bearer-token is blank")
	assert.Contains(t, run(t, 1, append(check, "--bearer-token-file", fileOf(t, inUTF16(hidden)[2:]))...).String(), "save it as UTF-8")
	assert.Contains(t, run(t, 2, "status", "--store-file", fileOf(t, "# the shop\n"+store)).String(), "more than one line")
}

func TestCertificatesAsWindowsSavesThem(t *testing.T) {
	t.Parallel()
	store, front := filled(t, sqliteURL(t)), newTLSFront(t, newEndpoint(t, 0).URL)
	cert, key := strings.ReplaceAll(front.secure.cert, "\n", "\r\n"), front.secure.key
	relay := unforgiving(t, store, front.with("https", nil), "--tls-ca", fileOf(t, "\ufeff"+cert), "--tls-cert", fileOf(t, inUTF16(cert)), "--tls-key", fileOf(t, "\ufeff"+key))
	relay.delivers(store)
	require.NotContains(t, relay.stop().String(), "WARN")
}

func TestAnORMsParameterIsIgnoredOrNamed(t *testing.T) {
	t.Parallel()
	direct := filled(t, pgtest.Database(t))
	for _, store := range []string{direct, pgtest.PgBouncer(t, direct)} {
		run(t, 0, "check", "--no-notify", "--store", store+"&pgbouncer=true&connection_limit=1&pool_timeout=5&schema=public")
		assert.Contains(t, run(t, 1, relayArgs(store+"&flavour=vanilla", "stdout:")...).stderr.String(), "flavour")
	}
}
