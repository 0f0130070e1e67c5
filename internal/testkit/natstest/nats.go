// Package natstest gives tests NATS with JetStream. TestMain must call [testkit.Main].
package natstest

import (
	"os"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// A Server is a JetStream server inside the test binary, for one test.
type Server struct {
	t       testing.TB
	options *server.Options

	mu      sync.Mutex
	running *server.Server // nil while stopped
}

// NewServer starts a server with JetStream on file storage, and no streams. Each
// tweak may change its options first.
func NewServer(t testing.TB, tweak ...func(*server.Options)) *Server {
	t.Helper()
	dir, err := testkit.ScratchDir("nats")
	require.NoError(t, err)
	port, err := testkit.FreePort()
	require.NoError(t, err)

	s := &Server{
		t:       t,
		options: &server.Options{Host: testkit.Loopback, Port: port, JetStream: true, StoreDir: dir, NoLog: true, NoSigs: true},
	}
	for _, change := range tweak {
		change(s.options)
	}
	t.Cleanup(func() {
		s.Stop()
		assert.NoError(t, os.RemoveAll(dir))
	})
	s.Start()
	testkit.ReportUsed("NATS", server.VERSION, "embedded")
	return s
}

// URL returns the server's address, which stays the same across restarts.
func (s *Server) URL() string { return "nats://" + testkit.LoopbackAddr(s.options.Port) }

// Stop shuts the server down, if it is running, and keeps its data.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Start brings a stopped server back, on the same port and with the same data.
func (s *Server) Start() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		return
	}
	running, err := server.NewServer(s.options.Clone())
	require.NoError(s.t, err)
	s.running = running
	running.Start()
	require.True(s.t, running.ReadyForConnections(testkit.CommandTimeout), "NATS did not start at %s", s.URL())
}
