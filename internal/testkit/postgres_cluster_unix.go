//go:build unix

package testkit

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
)

// A PostgresCluster is a primary, and perhaps a synchronous standby, that belong to
// one test. Its methods return errors, so any one goroutine at a time can call them.
type PostgresCluster struct {
	binDir, password string
	nodes            []*Node
	primary          int
	// replication has the way by which a standby reaches each node.
	replication []*Proxy
}

// PostgresAlone starts a server that the test may crash.
func PostgresAlone(t testing.TB) *PostgresCluster {
	t.Helper()
	return newPostgresCluster(t, 1)
}

// PostgresWithStandby starts a primary whose commits wait for a standby.
func PostgresWithStandby(t testing.TB) *PostgresCluster {
	t.Helper()
	c := newPostgresCluster(t, 2)
	require.NoError(t, c.rebuildStandby())
	return c
}

func newPostgresCluster(t testing.TB, size int) *PostgresCluster {
	t.Helper()
	c := &PostgresCluster{binDir: postgresRecipe.binaries(t), password: rand.Text()}
	// Little WAL keeps recovery short.
	settings := []string{"-c", "max_wal_size=128MB"}
	if size > 1 {
		settings = append(settings, "-c", "synchronous_standby_names=*", "-c", "wal_keep_size=256MB", "-c", "wal_retrieve_retry_interval=100ms")
	}
	for range size {
		node := NewNode(t, "postgres", func(n *Node) (*exec.Cmd, error) { return postgresCommand(c.binDir, n.dir, n.port, settings) })
		node.quitFirst = true
		node.ready = func(ctx context.Context) error {
			_, err := postgresVersion(ctx, postgresURL(node.port, c.password))
			return err
		}
		c.nodes, c.replication = append(c.nodes, node), append(c.replication, NewProxy(t, node.Addr()))
	}
	require.NoError(t, initPostgres(c.binDir, c.nodes[0].dir, c.password))
	require.NoError(t, c.nodes[0].Start())
	return c
}

// Addrs returns each server's host and port.
func (c *PostgresCluster) Addrs() (addrs []string) {
	for _, node := range c.nodes {
		addrs = append(addrs, node.Addr())
	}
	return addrs
}

// URL lists every server, and does not say which of them to choose.
func (c *PostgresCluster) URL() string {
	return "postgres://postgres:" + c.password + "@" + strings.Join(c.Addrs(), ",") + "/postgres?sslmode=disable"
}

// Kill sends the primary SIGKILL.
func (c *PostgresCluster) Kill() { c.nodes[c.primary].Kill() }

// Restart starts a killed primary, and returns when it has recovered.
func (c *PostgresCluster) Restart() error {
	// It refuses to start until the last of the old backends has noticed.
	return retry(startTimeout, nil, func(context.Context) error { return c.nodes[c.primary].Start() })
}

// CutReplication leaves the standby behind, and commits waiting, until FailOver or
// RestoreReplication.
func (c *PostgresCluster) CutReplication() { c.replication[c.primary].Cut() }

// RestoreReplication lets the standby catch up.
func (c *PostgresCluster) RestoreReplication() { c.replication[c.primary].Restore() }

// FailOver stops the primary with no checkpoint, promotes the standby, and makes the
// old primary a copy of it. It returns when writes are accepted again.
func (c *PostgresCluster) FailOver() error {
	c.nodes[c.primary].stop()
	c.replication[c.primary].Restore()
	c.primary = 1 - c.primary
	if err := postgresExec(c.primaryURL(), "SELECT pg_promote()"); err != nil {
		return fmt.Errorf("promote: %w", err)
	}
	return c.rebuildStandby()
}

func (c *PostgresCluster) primaryURL() string {
	return postgresURL(c.nodes[c.primary].port, c.password)
}

func (c *PostgresCluster) rebuildStandby() error {
	standby := c.nodes[1-c.primary]
	source := "postgres://postgres:" + c.password + "@" + c.replication[c.primary].Addr() + "?sslmode=disable"
	cmd := exec.Command(filepath.Join(c.binDir, "pg_basebackup"),
		"--dbname", source, "--pgdata=data", "--checkpoint=fast", "--write-recovery-conf", "--no-sync", "--no-manifest")
	cmd.Dir = standby.dir
	if err := errors.Join(os.RemoveAll(filepath.Join(standby.dir, "data")), dropRoot(cmd, standby.dir)); err != nil {
		return err
	}
	if err := runToEnd(cmd, startTimeout); err != nil {
		return err
	}
	if err := standby.Start(); err != nil {
		return err
	}
	// This commit waits for the standby.
	return postgresExec(c.primaryURL(), "SELECT pg_logical_emit_message(true, 'testkit', '')")
}
