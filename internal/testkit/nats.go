package testkit

import (
	"os"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A NATSServer is a JetStream server inside the test binary, for one test.
type NATSServer struct {
	t       testing.TB
	options *server.Options

	mu      sync.Mutex
	running *server.Server // nil while stopped
}

// NATS starts a server with JetStream on file storage, and no streams. Each
// tweak may change its options first.
func NATS(t testing.TB, tweak ...func(*server.Options)) *NATSServer {
	t.Helper()
	dir, err := scratchDir("nats")
	require.NoError(t, err)
	port, err := freePort()
	require.NoError(t, err)

	s := &NATSServer{
		t:       t,
		options: &server.Options{Host: loopback, Port: port, JetStream: true, StoreDir: dir, NoLog: true, NoSigs: true},
	}
	for _, change := range tweak {
		change(s.options)
	}
	t.Cleanup(func() {
		s.Stop()
		assert.NoError(t, os.RemoveAll(dir))
	})
	s.Start()
	reportUsed("NATS", server.VERSION, "embedded")
	return s
}

// URL returns the server's address, which stays the same across restarts.
func (s *NATSServer) URL() string { return "nats://" + loopbackAddr(s.options.Port) }

// Stop shuts the server down, if it is running, and keeps its data.
func (s *NATSServer) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Start brings a stopped server back, on the same port and with the same data.
func (s *NATSServer) Start() {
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
	require.True(s.t, running.ReadyForConnections(commandTimeout), "NATS did not start at %s", s.URL())
}
