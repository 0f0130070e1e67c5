//go:build unix

package natstest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// oldestNATS is the oldest nats-server that the project supports.
const oldestNATS = "2.10.22"

// OldestCluster starts a JetStream cluster of processes, on the oldest server that
// the project supports. It returns before they have elected a leader. Each server's
// name is its address.
//
// Go builds the server from its module on first use, and the cache keeps it.
func OldestCluster(t testing.TB, size int) []*testkit.Node {
	t.Helper()
	program, err := oldestNATSProgram()
	testkit.Need(t, "NATS "+oldestNATS, err)
	testkit.ReportUsed("NATS", oldestNATS, "built by Go, "+filepath.Dir(program))

	routes, nodes := make([]string, size), make([]*testkit.Node, size)
	for i := range routes {
		routes[i] = "nats://" + testkit.FreeAddr(t)
	}
	for i := range nodes {
		nodes[i] = testkit.NewNode(t, "nats", func(n *testkit.Node) (*exec.Cmd, error) {
			return exec.Command(program, "--name", n.Addr(), "--addr", testkit.Loopback, "--port", fmt.Sprint(n.Port),
				"--jetstream", "--store_dir", "data",
				"--cluster_name", "test", "--cluster", routes[i], "--routes", strings.Join(routes, ",")), nil
		})
		require.NoError(t, nodes[i].Start())
	}
	return nodes
}

var oldestNATSProgram = sync.OnceValues(func() (string, error) {
	cache, err := testkit.CacheDir()
	if err != nil {
		return "", testkit.Unavailable("no cache for it: %v", err)
	}
	program := filepath.Join(cache, "nats-server-"+oldestNATS, "nats-server")
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	lock, err := testkit.LockCache(cache)
	if err != nil {
		return "", testkit.Unavailable("no cache for it: %v", err)
	}
	defer lock.Close()

	// A build that is cut short must not be taken for the program.
	partial := filepath.Join(filepath.Dir(program), "partial")
	fmt.Fprintf(testkit.Notices, "testkit: building nats-server %s into %s\n", oldestNATS, filepath.Dir(program))
	cmd := exec.Command("go", "install", "github.com/nats-io/nats-server/v2@v"+oldestNATS)
	cmd.Env = append(os.Environ(), "GOBIN="+partial)
	if err := testkit.RunToEnd(cmd, testkit.BuildTimeout); err != nil {
		return "", testkit.Unavailable("Go could not fetch and build it: %v", err)
	}
	return program, os.Rename(filepath.Join(partial, "nats-server"), program)
})
