//go:build unix

package mysqltest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// A Cluster is a MySQL primary, and perhaps a semi-synchronous replica, that belong to
// one test. Its methods return errors, so any one goroutine at a time can call them.
type Cluster struct {
	password string
	nodes    []*testkit.Node
	primary  int
	// replication has the way by which a replica reaches each node.
	replication []*testkit.Proxy
}

// The server logs this even if the database exists, so it waits for the replica.
const createDatabase = "CREATE DATABASE IF NOT EXISTS test"

// Alone starts a server that the test may crash.
func Alone(t testing.TB) *Cluster {
	t.Helper()
	c := newCluster(t, 1)
	require.NoError(t, c.onPrimary(createDatabase))
	return c
}

// WithReplica starts a primary whose commits wait for a replica, for as long as it takes.
func WithReplica(t testing.TB) *Cluster {
	t.Helper()
	c := newCluster(t, 2)
	require.NoError(t, c.rebuildReplica())
	require.NoError(t, c.onPrimary(createDatabase))
	return c
}

func newCluster(t testing.TB, size int) *Cluster {
	t.Helper()
	c, binDir := &Cluster{password: rand.Text()}, MySQL.BinDir(t)
	var firstStart []string
	for i := range size {
		node := testkit.NewNode(t, "mysql", func(n *testkit.Node) (*exec.Cmd, error) {
			return MySQL.command(binDir, n.Dir, n.Port, slices.Concat(firstStart, c.options(i, size))), nil
		})
		node.Ready = func(ctx context.Context) error {
			_, err := versionAt(ctx, rootURL(node.Port, c.password))
			return err
		}
		c.nodes, c.replication = append(c.nodes, node), append(c.replication, testkit.NewProxy(t, node.Addr()))
	}
	makeLogin, err := MySQL.makeData(binDir, c.nodes[0].Dir, c.password)
	require.NoError(t, err)
	firstStart = []string{makeLogin}
	require.NoError(t, c.nodes[0].Start())
	firstStart = nil
	return c
}

func (c *Cluster) options(node, size int) []string {
	// A small redo log keeps recovery short.
	options := []string{"--innodb-redo-log-capacity=32M"}
	if size == 1 {
		return options
	}
	role := "--super-read-only=ON"
	if node == c.primary {
		role = "--rpl-semi-sync-source-enabled=ON"
	}
	return append(options, role, fmt.Sprint("--server-id=", node+1), "--gtid-mode=ON", "--enforce-gtid-consistency=ON",
		"--plugin-load-add=semisync_source.so;semisync_replica.so;mysql_clone.so",
		"--rpl-semi-sync-source-timeout=86400000", "--rpl-semi-sync-replica-enabled=ON")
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
	return "mysql://root:" + c.password + "@" + strings.Join(c.Addrs(), ",") + "/test"
}

// Kill sends the primary SIGKILL.
func (c *Cluster) Kill() { c.nodes[c.primary].Kill() }

// Restart starts a killed primary, and returns when it has recovered.
func (c *Cluster) Restart() error { return c.nodes[c.primary].Start() }

// CutReplication leaves the replica behind, and commits waiting, until FailOver or
// RestoreReplication.
func (c *Cluster) CutReplication() { c.replication[c.primary].Cut() }

// RestoreReplication lets the replica catch up.
func (c *Cluster) RestoreReplication() { c.replication[c.primary].Restore() }

// FailOver kills the primary, promotes the replica, and makes the old primary a copy
// of it. It returns when writes are accepted again.
func (c *Cluster) FailOver() error {
	c.Kill()
	c.RestoreReplication()
	c.primary = 1 - c.primary
	if err := c.applyReceived(); err != nil {
		return fmt.Errorf("promote: %w\n%s", err, c.nodes[c.primary].LogTail())
	}
	if err := c.rebuildReplica(); err != nil {
		return err
	}
	return c.onPrimary("SET GLOBAL rpl_semi_sync_source_enabled = ON", "SET GLOBAL read_only = OFF", createDatabase)
}

// applyReceived ends replication. A replica confirms a commit before it has applied it.
func (c *Cluster) applyReceived() error {
	if err := c.onPrimary("STOP REPLICA IO_THREAD"); err != nil {
		return err
	}
	db, err := sql.Open("mysql", DSN(rootURL(c.nodes[c.primary].Port, c.password)))
	if err != nil {
		return err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), testkit.StartTimeout)
	defer cancel()
	received, err := replicaStatus(ctx, db, "Retrieved_Gtid_Set")
	if err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, "DO WAIT_FOR_EXECUTED_GTID_SET(?)", received); err != nil {
		return err
	}
	// If the primary died while it sent a transaction, this waits a minute for the rest of it.
	if _, err := db.ExecContext(ctx, "STOP REPLICA"); err != nil {
		return err
	}
	return c.onPrimary("RESET REPLICA ALL")
}

func replicaStatus(ctx context.Context, db *sql.DB, column string) (value string, _ error) {
	rows, err := db.QueryContext(ctx, "SHOW REPLICA STATUS")
	if err != nil {
		return "", err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return "", err
	}
	into := slices.Repeat([]any{new(any)}, len(names))
	into[slices.Index(names, column)] = &value
	if !rows.Next() {
		return "", errors.Join(errors.New("it is not a replica"), rows.Err())
	}
	err = rows.Scan(into...)
	return value, err
}

// rebuildReplica starts from a copy, since an old primary may have commits that nobody else has.
func (c *Cluster) rebuildReplica() error {
	replica := c.nodes[1-c.primary]
	data := filepath.Join(replica.Dir, "data")
	if err := os.RemoveAll(data); err != nil {
		return err
	}
	if err := c.onPrimary("CLONE LOCAL DATA DIRECTORY = '" + data + "'"); err != nil {
		return err
	}
	if err := replica.Start(); err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(c.replication[c.primary].Addr())
	return c.on(replica, fmt.Sprintf(`CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = 'root', SOURCE_PASSWORD = '%s',
		GET_SOURCE_PUBLIC_KEY = 1, SOURCE_AUTO_POSITION = 1, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 86400`, host, port, c.password), "START REPLICA")
}

func (c *Cluster) onPrimary(statements ...string) error {
	return c.on(c.nodes[c.primary], statements...)
}

func (c *Cluster) on(node *testkit.Node, statements ...string) error {
	for _, statement := range statements {
		if err := execute(rootURL(node.Port, c.password), statement); err != nil {
			return fmt.Errorf("%.40s: %w\n%s", statement, err, node.LogTail())
		}
	}
	return nil
}
