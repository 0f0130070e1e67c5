package bundled_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const apiKey = "k3y=0f:the-partner"

func serving(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func TestAWebhookGetsItsOwnHeaders(t *testing.T) {
	t.Parallel()
	const lines = "X-Api-Key: " + apiKey + "\r\n\r\ncontent-type=text/plain; charset=utf-8\r\n"
	inFile := func(value string) []string {
		return []string{"KEY=" + apiKey, "relay", "--config", fileOf(t, "webhook-header:"+value)}
	}
	for name, args := range map[string][]string{
		"flags":    {"relay", "--webhook-header", "X-Api-Key: " + apiKey, "--webhook-header", "Content-Type=text/plain; charset=utf-8"},
		"variable": {"EVTOUTBOX_WEBHOOK_HEADER=" + lines, "relay"},
		"file":     {"relay", "--webhook-header-file", fileOf(t, lines)},
		"mapping":  inFile("\n  X-Api-Key: ${KEY}\n  Content-Type: text/plain; charset=utf-8\n"),
		"list":     inFile("\n  - X-Api-Key: ${KEY}\n  - 'Content-Type: text/plain; charset=utf-8'\n"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var got atomic.Pointer[http.Header]
			hook := serving(t, func(_ http.ResponseWriter, r *http.Request) { got.Store(&r.Header) })
			store := outboxWith(t, "")
			start(t, append(args, "--store", store, "--transport", hook, "--bearer-token", "a-token")...).drains(store)
			assert.Equal(t, apiKey, got.Load().Get("X-Api-Key"))
			assert.Equal(t, "text/plain; charset=utf-8", got.Load().Get("Content-Type"))
			assert.Equal(t, "Bearer a-token", got.Load().Get("Authorization"))
		})
	}
}

func TestAHeadersFileIsFollowedAndMasked(t *testing.T) {
	t.Parallel()
	hook := serving(t, func(w http.ResponseWriter, r *http.Request) {
		if key := r.Header.Get("X-Api-Key"); key == apiKey {
			http.Error(w, "X-Api-Key "+key+" has expired", http.StatusForbidden)
		}
	})
	store, file := outboxWith(t, ""), fileOf(t, "X-Api-Key: "+apiKey)
	relay := start(t, "relay", "--store", store, "--transport", hook, "--webhook-header-file", file, "--poll", "20ms", "--backoff-min", "50ms", "--backoff-max", "50ms", "--max-failures", "10000", "--log-format", "json")
	relay.prints("X-Api-Key *** has expired")
	assert.Regexp(t, `"retry_in":"\d+ms"`, relay.stderr.String())
	assert.NotContains(t, run(t, 0, "list", "--json", "--store", store).String(), apiKey)
	require.NoError(t, os.WriteFile(file, []byte("X-Api-Key: the-next-key"), 0o600))
	assert.NotContains(t, relay.drains(store).String(), apiKey)
}

func TestAWebhookKeepsToItsConnections(t *testing.T) {
	t.Parallel()
	var open, most atomic.Int32
	hook := serving(t, func(http.ResponseWriter, *http.Request) {
		defer open.Add(-1)
		if now := open.Add(1); now > 2 {
			most.Store(now)
		}
		time.Sleep(20 * time.Millisecond)
	})
	store := outboxWith(t, "")
	piped(t, strings.Repeat(`{"topic": "t", "payload": ""}`+"\n", 12), 0, "enqueue", "--store", store)
	start(t, "relay", "--store", store, "--transport", hook, "--webhook-connections", "2").drains(store)
	assert.Zero(t, most.Load(), "requests at once, beyond the limit")
}

func TestABadHeaderIsRefusedByItsNameOrNumber(t *testing.T) {
	t.Parallel()
	store := sqliteURL(t)
	for keys, cause := range map[string]string{
		"webhook-header: Zq7x":                                   "number 1 lacks",
		"webhook-header: [A=1, 'Zq7x:']":                         "number 2 lacks",
		"webhook-header: [A=Zq7x, a=Zq7x]":                       `"a" twice`,
		"webhook-header: {Host: Zq7x}":                           `webhook-header has "Host", which the transport manages`,
		"webhook-header: {A: }":                                  "has no value",
		`webhook-header: {A: "Zq7x\nB: 1"}`:                      "more than one line",
		`webhook-header: {A: "Zq7x\rB: 1"}`:                      `webhook-header has a value for "A"`,
		"webhook-header: {A: '${TWO}'}":                          "would add a header",
		"webhook-header: {authorization: Zq7x}\nbearer-token: a": "one login",
		"webhook-connections: 0":                                 "webhook-connections must be a whole number from 1",
	} {
		c := run(t, 2, "TWO=Zq7x\nB: 1", "relay", "--config", fileOf(t, fmt.Sprintf("store: %s\ntransport: http://127.0.0.1:1/\n%s", store, keys)))
		assert.Contains(t, c.stderr.String(), cause)
		assert.NotContains(t, c.stderr.String(), hidden)
	}
}
