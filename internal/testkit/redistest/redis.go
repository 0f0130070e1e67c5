//go:build unix

// Package redistest gives tests Redis and Valkey. TestMain must call [testkit.Main].
package redistest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/source"
)

// A Flavor is Redis or Valkey.
type Flavor struct{ source.Product }

// The flavors. Their servers are always processes, since tests kill them.
var (
	Redis   = newFlavor("Redis", "8.8")
	Valkey  = newFlavor("Valkey", "9.1")
	Flavors = []Flavor{Redis, Valkey}
)

func newFlavor(name, version string) Flavor {
	program := strings.ToLower(name) + "-server"
	return Flavor{source.Product{
		Name: name, VariablePrefix: "EVTOUTBOX_TEST_" + strings.ToUpper(name), DefaultVersion: version, Program: program, CondaName: program,
		VersionOf: func(path string) (string, error) {
			output, err := exec.Command(path, "--version").Output()
			if err == nil && !strings.HasPrefix(string(output), name) { // Valkey installs a redis-server too.
				err = fmt.Errorf("%s is not %s; put the real one before it on PATH", path, name)
			}
			return source.FirstVersion(string(output)), err
		},
	}}
}

// CLI returns the path of redis-cli, or of valkey-cli.
func (f Flavor) CLI(t testing.TB) string {
	t.Helper()
	return filepath.Join(f.BinDir(t), strings.ToLower(f.Name)+"-cli")
}

// A Server is a process that one test has to itself.
type Server struct{ *testkit.Node }

// NewServer starts an empty server that syncs each write. The lines are added to its
// configuration file.
func (f Flavor) NewServer(t testing.TB, lines ...string) *Server {
	t.Helper()
	durable := []string{`save ""`, "appendonly yes", "appendfsync always", "repl-diskless-sync-delay 0"}
	return f.start(t, append(durable, lines...))
}

func (f Flavor) start(t testing.TB, lines []string, args ...string) *Server {
	t.Helper()
	program := filepath.Join(f.BinDir(t), f.Program)
	s := &Server{testkit.NewNode(t, f.Program, func(*testkit.Node) (*exec.Cmd, error) {
		return exec.Command(program, append([]string{"./server.conf"}, args...)...), nil
	})}
	// A failover rewrites the file, so that a restart keeps the role.
	config := fmt.Sprintf("bind %s\nport %d\n%s\n", testkit.Loopback, s.Port, strings.Join(lines, "\n"))
	require.NoError(t, os.WriteFile(filepath.Join(s.Dir, "server.conf"), []byte(config), 0o600))
	accepts := s.Ready
	s.Ready = func(ctx context.Context) error {
		if err := accepts(ctx); err != nil {
			return err
		}
		if err := s.Do(ctx, "ping").Err(); !goredis.IsAuthError(err) {
			return err
		}
		return nil
	}
	require.NoError(t, s.Start())
	return s
}

// URL returns the server's address, which stays the same across restarts.
func (s *Server) URL() string { return "redis://" + s.Addr() }

// Do runs a command on a new connection, so that no earlier fault shows. Replies are in RESP2.
func (s *Server) Do(ctx context.Context, args ...any) *goredis.Cmd {
	client := goredis.NewClient(&goredis.Options{Addr: s.Addr(), Protocol: 2, MaxRetries: -1, DialerRetries: 1, DisableIdentity: true, ContextTimeoutEnabled: true})
	defer client.Close()
	return client.Do(ctx, args...)
}

// Entries returns a stream's entries after the ID, or all of them after "0".
func (s *Server) Entries(ctx context.Context, stream, after string, count int) ([]goredis.XMessage, error) {
	client := goredis.NewClient(&goredis.Options{Addr: s.Addr(), Protocol: 2})
	defer client.Close()
	return client.XRangeN(ctx, stream, "("+after, "+", int64(count)).Result()
}

// CutReplication disconnects a replica from its primary, or lets it connect again. It goes on
// answering, so a Sentinel can still promote it.
func (s *Server) CutReplication(ctx context.Context, cut bool) error {
	if !cut {
		return s.Do(ctx, "config", "set", "masteruser", "", "masterauth", "").Err()
	}
	if err := s.Do(ctx, "config", "set", "masteruser", "nobody", "masterauth", "wrong").Err(); err != nil {
		return err
	}
	return s.Do(ctx, "client", "kill", "type", "master").Err()
}

// NewReplica starts a replica of the server, and waits until it is in step.
func (f Flavor) NewReplica(t testing.TB, primary *Server) *Server {
	t.Helper()
	replica := f.NewServer(t, fmt.Sprintf("replicaof %s %d", testkit.Loopback, primary.Port))
	require.NoError(t, testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) error { return replica.follows(ctx, primary) }))
	return replica
}

func (s *Server) follows(ctx context.Context, primary *Server) error {
	own, err := s.Do(ctx, "info", "replication").Text()
	if err != nil {
		return err
	}
	theirs, err := primary.Do(ctx, "info", "replication").Text()
	if err == nil && (!strings.Contains(own, "master_link_status:up") || !strings.Contains(theirs, fmt.Sprintf("port=%d,state=online", s.Port))) {
		err = fmt.Errorf("%s does not follow %s", s.Addr(), primary.Addr())
	}
	return err
}
