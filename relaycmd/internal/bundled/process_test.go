//go:build unix

package bundled_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

func program(t *testing.T, stdout io.Writer, args ...string) (*testkit.Process, *output) {
	var stderr output
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{asProgramVariable + "=1"}, stdout, &stderr
	return testkit.Start(t, cmd), &stderr
}

// stoppingRelay returns a relay that has had SIGTERM in the middle of a publish,
// which ends when finish is called.
func stoppingRelay(t *testing.T, store string) (_ *testkit.Process, finish func()) {
	arrived, finished := make(chan struct{}), make(chan struct{})
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		close(arrived)
		select {
		case <-finished:
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(endpoint.Close)
	relay, stderr := program(t, nil, "relay", "--store", store, "--transport", endpoint.URL)
	select {
	case <-arrived:
	case <-relay.Exited():
		t.Fatalf("the relay ended: %s", stderr)
	}
	relay.Signal(syscall.SIGTERM)
	require.Eventually(t, func() bool { return strings.Contains(stderr.String(), "relay stopping") }, patience, 10*time.Millisecond)
	return relay, func() { close(finished) }
}

func TestGracefulOnSIGTERM(t *testing.T) {
	store := outboxWith(t, "a")
	relay, finish := stoppingRelay(t, store)
	finish()
	require.NoError(t, relay.Wait())
	for name, count := range status(t, store) {
		require.Zero(t, count, name)
	}
}

func TestASecondSignalEndsTheRelayAtOnce(t *testing.T) {
	store := outboxWith(t, "a")
	relay, _ := stoppingRelay(t, store)
	relay.Signal(os.Interrupt)
	require.EqualError(t, relay.Wait(), "exit status 1")
	require.InDelta(t, 1, status(t, store)["processing"], 0, "the claim is left to its lease")
}

func TestAClosedStandardOutputEndsTheRelayAndLosesNothing(t *testing.T) {
	store := outboxWith(t, "a")
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	require.NoError(t, reader.Close())
	relay, stderr := program(t, writer, "relay", "--store", store, "--transport", "stdout:")
	require.EqualError(t, relay.Wait(), "exit status 1")
	require.Contains(t, stderr.String(), "evtoutbox: write to standard output")
	counts := status(t, store)
	require.InDelta(t, 1, counts["pending"]+counts["retrying"], 0)
}
