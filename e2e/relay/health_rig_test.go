//go:build unix

package relay

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// command runs the binary on the outbox, and returns all that it prints.
func (box outbox) command(t *testing.T, input string, code int, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), binary(t), append(args, "--store", box.url)...)
	cmd.Stdin = strings.NewReader(input)
	output, _ := cmd.CombinedOutput()
	require.Equal(t, code, cmd.ProcessState.ExitCode(), "%v: %s", args, output)
	return string(output)
}

// enqueue adds a message for each name, which is both its ID and its key.
func (box outbox) enqueue(t *testing.T, topic string, names ...string) {
	t.Helper()
	var lines strings.Builder
	for _, name := range names {
		fmt.Fprintf(&lines, `{"id":%q,"key":%[1]q,"topic":%q,"payload":{}}`+"\n", name, topic)
	}
	box.command(t, lines.String(), 0, "enqueue")
}

func names(prefix string, count int) (all []string) {
	for n := range count {
		all = append(all, fmt.Sprint(prefix, n))
	}
	return all
}

// migrated is an outbox for tests that use only the binary.
func migrated(t *testing.T, url string) outbox {
	t.Helper()
	box := outbox{url: url}
	box.command(t, "", 0, "migrate")
	return box
}

func sqliteURL(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "app.db") }

func fileOf(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

const (
	// hang, in place of a status, gives no reply until the endpoint is mended.
	hang = -1

	peersWords = "words of the endpoint"
)

// endpoint is a webhook that refuses the messages whose IDs begin with "bad".
type endpoint struct {
	*httptest.Server

	accepted      arrivals
	refused, open atomic.Int32
	mended        chan struct{}
}

func newEndpoint(t *testing.T, status int) *endpoint {
	t.Helper()
	e := &endpoint{mended: make(chan struct{})}
	e.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		id := r.Header.Get(evtoutbox.HeaderID)
		if strings.HasPrefix(id, "bad") && !e.isMended() {
			e.refused.Add(1)
			if status != hang {
				if status == http.StatusTooManyRequests {
					w.Header().Set("Retry-After", "3600")
				}
				http.Error(w, peersWords+" about "+r.Header.Get("Authorization"), status)
				return
			}
			e.open.Add(1)
			defer e.open.Add(-1)
			select {
			case <-e.mended:
			case <-r.Context().Done():
			case <-t.Context().Done():
			}
		}
		e.accepted.add(id, string(body))
	}))
	t.Cleanup(e.Close)
	return e
}

func (e *endpoint) isMended() bool {
	select {
	case <-e.mended:
		return true
	default:
		return false
	}
}

func (e *endpoint) awaitAccepted(t *testing.T, count int) {
	t.Helper()
	await(t, fmt.Sprint("the endpoint has ", count), func() bool { return len(e.accepted.all()) >= count })
}

type alarm struct{ Kind, Part, Error string }

// awaitAlarm is for an endpoint that stands for a pager.
func (e *endpoint) awaitAlarm(t *testing.T, kind string) (found alarm) {
	t.Helper()
	await(t, "an alarm of the kind "+kind, func() bool {
		for _, request := range e.accepted.all() {
			if json.Unmarshal([]byte(request.key), &found) == nil && found.Kind == kind {
				return true
			}
		}
		return false
	})
	return found
}

// watchedBy returns the flags of a relay that serves its pages and raises alarms soon.
func watchedBy(pager *endpoint, more ...string) []string {
	return append(more, "--listen=127.0.0.1:0", "--alarm-transport", pager.URL, "--alarm-outage-after=2s")
}

var servedAt = regexp.MustCompile(`url=(http://\S+/)`)

// page returns one of the relay's pages, after its status.
func (r *relay) page(t *testing.T, path string) string {
	t.Helper()
	if !servedAt.MatchString(r.logged()) {
		r.awaitLog(t, "url=http://")
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, servedAt.FindStringSubmatch(r.logged())[1]+path, nil)
	require.NoError(t, err)
	reply, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	return fmt.Sprintf("%d %s", reply.StatusCode, body)
}

func (r *relay) awaitPage(t *testing.T, path, pattern string) (page string) {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(patience / 3); ; time.Sleep(100 * time.Millisecond) {
		if page = r.page(t, path); wanted.MatchString(page) {
			return page
		}
		require.True(t, time.Now().Before(deadline), "/%s does not match %s:\n%.3000s", path, pattern, page)
	}
}

// awaitOutage waits until readiness, the metrics and the dashboard all show it.
func (r *relay) awaitOutage(t *testing.T, scope, readiness, dashboard string) {
	t.Helper()
	r.awaitPage(t, "readyz", "^503 not ready\noutbox outbox: "+readiness)
	r.awaitPage(t, "metrics", `(?s)evtoutbox_outages\{outbox="outbox",scope="`+scope+`"\} [1-9].*evtoutbox_ready\{outbox="outbox"\} 0`)
	r.awaitPage(t, "", dashboard)
}

// awaitHealth waits until none of them shows an outage.
func (r *relay) awaitHealth(t *testing.T) {
	t.Helper()
	r.awaitPage(t, "readyz", "^200 ready")
	r.awaitPage(t, "metrics", `(?s)(evtoutbox_outages\{[^}]*\} 0\n){3}.*evtoutbox_ready\{outbox="outbox"\} 1`)
	require.NotRegexp(t, `evtoutbox_open_breakers\{[^}]*\} [^0]`, r.page(t, "metrics"))
	// The relay's record follows a moment later.
	for deadline := time.Now().Add(patience / 3); strings.Contains(r.awaitPage(t, "failures", "^200 "), "began to fail"); time.Sleep(100 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the dashboard still shows an outage")
	}
}
