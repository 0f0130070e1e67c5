//go:build unix

package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// oldestNATS is the oldest nats-server that the project supports.
const oldestNATS = "2.10.22"

// OldestNATSCluster starts a JetStream cluster of processes, on the oldest server that
// the project supports. It returns before they have elected a leader. Each server's
// name is its address.
//
// Go builds the server from its module on first use, and the cache keeps it.
func OldestNATSCluster(t testing.TB, size int) []*Node {
	t.Helper()
	program, err := oldestNATSProgram()
	product{name: "NATS " + oldestNATS}.need(t, err)
	reportUsed("NATS", oldestNATS, "built by Go, "+filepath.Dir(program))

	routes, nodes := make([]string, size), make([]*Node, size)
	for i := range routes {
		routes[i] = "nats://" + FreeAddr(t)
	}
	for i := range nodes {
		nodes[i] = NewNode(t, "nats", func(n *Node) (*exec.Cmd, error) {
			return exec.Command(program, "--name", n.Addr(), "--addr", loopback, "--port", fmt.Sprint(n.port),
				"--jetstream", "--store_dir", "data",
				"--cluster_name", "test", "--cluster", routes[i], "--routes", strings.Join(routes, ",")), nil
		})
		require.NoError(t, nodes[i].Start())
	}
	return nodes
}

var oldestNATSProgram = sync.OnceValues(func() (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", unavailable("no cache for it: %v", err)
	}
	program := filepath.Join(cache, "nats-server-"+oldestNATS, "nats-server")
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	lock, err := lockCache(cache)
	if err != nil {
		return "", unavailable("no cache for it: %v", err)
	}
	defer lock.Close()

	// A build that is cut short must not be taken for the program.
	partial := filepath.Join(filepath.Dir(program), "partial")
	fmt.Fprintf(notices, "testkit: building nats-server %s into %s\n", oldestNATS, filepath.Dir(program))
	cmd := exec.Command("go", "install", "github.com/nats-io/nats-server/v2@v"+oldestNATS)
	cmd.Env = append(os.Environ(), "GOBIN="+partial)
	if err := runToEnd(cmd, buildTimeout); err != nil {
		return "", unavailable("Go could not fetch and build it: %v", err)
	}
	return program, os.Rename(filepath.Join(partial, "nats-server"), program)
})
