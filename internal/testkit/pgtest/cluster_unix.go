//go:build unix

package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// A Cluster is a primary, and perhaps a synchronous standby, that belong to
// one test. Its methods return errors, so any one goroutine at a time can call them.
type Cluster struct {
	binDir, password string
	nodes            []*testkit.Node
	primary          int
	// replication has the way by which a standby reaches each node.
	replication []*testkit.Proxy
}

// Alone starts a server that the test may crash. Each setting is like "wal_level=logical".
func Alone(t testing.TB, settings ...string) *Cluster {
	t.Helper()
	return newCluster(t, 1, settings...)
}

// WithStandby starts a primary whose commits wait for a standby.
func WithStandby(t testing.TB) *Cluster {
	t.Helper()
	c := newCluster(t, 2)
	require.NoError(t, c.rebuildStandby())
	return c
}

func newCluster(t testing.TB, size int, extra ...string) *Cluster {
	t.Helper()
	c := &Cluster{binDir: postgresRecipe.BinDir(t), password: rand.Text()}
	// Little WAL keeps recovery short.
	settings := []string{"-c", "max_wal_size=128MB"}
	if size > 1 {
		settings = append(settings, "-c", "synchronous_standby_names=*", "-c", "wal_keep_size=256MB", "-c", "wal_retrieve_retry_interval=100ms")
	}
	for _, setting := range extra {
		settings = append(settings, "-c", setting)
	}
	for range size {
		node := testkit.NewNode(t, "postgres", func(n *testkit.Node) (*exec.Cmd, error) { return postgresCommand(c.binDir, n.Dir, n.Port, settings) })
		node.QuitFirst = true
		node.Ready = func(ctx context.Context) error {
			_, err := postgresVersion(ctx, postgresURL(node.Port, c.password))
			return err
		}
		c.nodes, c.replication = append(c.nodes, node), append(c.replication, testkit.NewProxy(t, node.Addr()))
	}
	require.NoError(t, initPostgres(c.binDir, c.nodes[0].Dir, c.password))
	require.NoError(t, c.nodes[0].Start())
	return c
}

// Addrs returns each server's host and port.
func (c *Cluster) Addrs() (addrs []string) {
	for _, node := range c.nodes {
		addrs = append(addrs, node.Addr())
	}
	return addrs
}

// URL lists every server, and does not say which of them to choose.
func (c *Cluster) URL() string {
	return "postgres://postgres:" + c.password + "@" + strings.Join(c.Addrs(), ",") + "/postgres?sslmode=disable"
}

// Kill sends the primary SIGKILL.
func (c *Cluster) Kill() { c.nodes[c.primary].Kill() }

// Restart starts a killed primary, and returns when it has recovered.
func (c *Cluster) Restart() error {
	// It refuses to start until the last of the old backends has noticed.
	return testkit.Retry(testkit.StartTimeout, nil, func(context.Context) error { return c.nodes[c.primary].Start() })
}

// CutReplication leaves the standby behind, and commits waiting, until FailOver or
// RestoreReplication.
func (c *Cluster) CutReplication() { c.replication[c.primary].Cut() }

// RestoreReplication lets the standby catch up.
func (c *Cluster) RestoreReplication() { c.replication[c.primary].Restore() }

// FailOver stops the primary with no checkpoint, promotes the standby, and makes the
// old primary a copy of it. It returns when writes are accepted again.
func (c *Cluster) FailOver() error {
	c.nodes[c.primary].Stop()
	c.replication[c.primary].Restore()
	c.primary = 1 - c.primary
	if err := postgresExec(c.primaryURL(), "SELECT pg_promote()"); err != nil {
		return fmt.Errorf("promote: %w", err)
	}
	return c.rebuildStandby()
}

func (c *Cluster) primaryURL() string {
	return postgresURL(c.nodes[c.primary].Port, c.password)
}

func (c *Cluster) rebuildStandby() error {
	standby := c.nodes[1-c.primary]
	source := "postgres://postgres:" + c.password + "@" + c.replication[c.primary].Addr() + "?sslmode=disable"
	cmd := exec.Command(filepath.Join(c.binDir, "pg_basebackup"),
		"--dbname", source, "--pgdata=data", "--checkpoint=fast", "--write-recovery-conf", "--no-sync", "--no-manifest")
	cmd.Dir = standby.Dir
	if err := errors.Join(os.RemoveAll(filepath.Join(standby.Dir, "data")), testkit.DropRoot(cmd, standby.Dir)); err != nil {
		return err
	}
	if err := testkit.RunToEnd(cmd, testkit.StartTimeout); err != nil {
		return err
	}
	if err := standby.Start(); err != nil {
		return err
	}
	// This commit waits for the standby.
	return postgresExec(c.primaryURL(), "SELECT pg_logical_emit_message(true, 'testkit', '')")
}
