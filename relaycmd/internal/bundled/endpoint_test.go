package bundled_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// endpoint is a webhook that keeps what it accepts.
type endpoint struct {
	*httptest.Server

	// refusal, unless zero, is the status of every reply.
	refusal atomic.Int32
	refused atomic.Int32

	mu       sync.Mutex
	accepted []request
}

type request struct {
	http.Header

	body string
}

const refusalText = "unknown field total_cents"

func newEndpoint(t *testing.T, refusal int32) *endpoint {
	e := new(endpoint)
	e.refusal.Store(refusal)
	e.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if status := e.refusal.Load(); status != 0 {
			e.refused.Add(1)
			http.Error(w, refusalText, int(status))
			return
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		e.accepted = append(e.accepted, request{r.Header, string(body)})
	}))
	t.Cleanup(e.Close)
	return e
}

func (e *endpoint) requests() []request {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.accepted)
}

func (e *endpoint) has(count int) func() bool {
	return func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return len(e.accepted) >= count
	}
}

func (e *endpoint) ids() (ids []string) {
	for _, r := range e.requests() {
		ids = append(ids, r.Get("Outbox-Id"))
	}
	return ids
}

// on returns a function that runs commands on the store, and returns what they print.
func on(t *testing.T, store string) func(code int, args ...string) string {
	return func(code int, args ...string) string {
		t.Helper()
		c := run(t, code, append([]string{"EVTOUTBOX_STORE=" + store}, args...)...)
		if code == 0 {
			return c.stdout.String()
		}
		return c.String()
	}
}

// filled migrates the store and enqueues the lines.
func filled(t *testing.T, store string, lines ...string) string {
	t.Helper()
	run(t, 0, "migrate", "--store", store)
	piped(t, strings.Join(lines, "\n"), 0, "enqueue", "--store", store)
	return store
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

// url waits for a command to serve, and returns its address.
func (c *command) url() (url string) {
	c.t.Helper()
	c.until(func() bool {
		if found := regexp.MustCompile(`(?:url=|"url":"|dashboard )(http://[^"\s]+/)`).FindStringSubmatch(c.String()); found != nil {
			url = found[1]
		}
		return url != ""
	})
	return url
}

// fetch takes headers as names and values in turn.
func fetch(t *testing.T, method, url string, headers ...string) (status int, body string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	require.NoError(t, err)
	for header := range slices.Chunk(headers, 2) {
		req.Header.Set(header[0], header[1])
	}
	req.Host = req.Header.Get("Host")
	reply, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	return reply.StatusCode, string(content)
}

// serves waits for a page to have the status and to match the pattern.
func (c *command) serves(path string, status int, pattern string) (body string) {
	c.t.Helper()
	url := c.url() + path
	defer func() {
		if c.t.Failed() {
			c.t.Logf("%s last had:\n%s", url, body)
		}
	}()
	c.until(func() bool {
		var got int
		got, body = fetch(c.t, http.MethodGet, url)
		return got == status && regexp.MustCompile(pattern).MatchString(body)
	})
	return body
}
