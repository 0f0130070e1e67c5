//go:build unix

package partial

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// A relay is a running `evtoutbox relay`.
type relay struct {
	*testkit.Process

	t       *trial
	addr    string
	started time.Time
}

func (t *trial) lease() time.Duration { return scaled(t, 30*time.Second, time.Second) }

// startRelay sends to the transport, unless the flags say otherwise.
func (o *outbox) startRelay(transport string, flags ...string) *relay {
	t := o.t
	r := &relay{t: t, addr: testkit.FreeAddr(t)}
	args := []string{"relay", "--store", o.url, "--transport", transport, "--listen", r.addr}
	if t.tiny {
		args = append(args, "--lease", t.lease().String(), "--poll", "100ms", "--backoff-min", "200ms")
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "relay.log"))
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.Command(o.binary, append(args, flags...)...)
	cmd.Stderr = log
	r.started, r.Process = time.Now(), testkit.Start(t, cmd)
	t.Cleanup(func() {
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the log of relay %d ends:\n%s", r.PID(), text[max(0, len(text)-1500):])
		}
	})
	return r
}

// startRoutedRelay gives the topics of the named backlog a route of their own.
func (o *outbox) startRoutedRelay(healthy *webhook, name string, other *webhook) *relay {
	path := filepath.Join(o.t.TempDir(), "relay.yaml")
	require.NoError(o.t, os.WriteFile(path, fmt.Appendf(nil, "routes: [{topic: %q, transport: %q}]\n", name+".*", other.URL), 0o600))
	return o.startRelay(healthy.URL, "--config", path)
}

// get returns status 0 if the relay does not answer.
func (r *relay) get(path string) (status int, body string) {
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get("http://" + r.addr + path)
	if err != nil {
		return 0, ""
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body) // A part of it will do.
	return reply.StatusCode, string(text)
}

func (r *relay) isUnready() bool {
	status, _ := r.get("/readyz")
	return status == http.StatusServiceUnavailable
}

func (r *relay) awaitReady() *relay {
	r.t.await("the relay is ready", func() bool {
		status, _ := r.get("/readyz")
		return status == http.StatusOK
	})
	return r
}

// suspects returns how many the relay has met.
func (r *relay) suspects() (sum float64) {
	status, metrics := r.get("/metrics")
	require.Equal(r.t, http.StatusOK, status)
	for line := range strings.Lines(metrics) {
		if fields := strings.Fields(line); strings.HasPrefix(line, "evtoutbox_suspects_total") {
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			require.NoError(r.t, err)
			sum += value
		}
	}
	return sum
}

// whileFrozen lets a running relay meet a whole backlog at once.
func (r *relay) whileFrozen(prepare func()) {
	r.Signal(syscall.SIGSTOP)
	prepare()
	r.Signal(syscall.SIGCONT)
}

func (r *relay) stop() {
	r.Signal(syscall.SIGTERM)
	require.NoError(r.t, r.Wait())
}

func (r *relay) hasExited() bool {
	select {
	case <-r.Exited():
		return true
	default:
		return false
	}
}
