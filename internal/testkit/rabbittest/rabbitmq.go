// Package rabbittest gives tests RabbitMQ. TestMain must call [testkit.Main].
package rabbittest

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// A Server is a RabbitMQ broker that one test has to itself.
type Server struct {
	t    testing.TB
	node rabbitNode
	url  string

	mu      sync.Mutex
	stopped bool
	alarmed bool
}

// NewServer returns a broker with a new, empty virtual host.
//
// A broker takes seconds to boot, so it passes to a later test when this one
// ends, running and with no alarm. Each parallel test boots another.
//
// A broker named by the environment is the exception: all tests share the
// virtual host in its URL, and one that would stop it or raise an alarm is
// treated as lacking a server.
func NewServer(t testing.TB) *Server {
	t.Helper()
	node, err := rabbitNodes.take()
	rabbitRecipe.Need(t, err)
	s := &Server{t: t, node: node, url: node.url}
	if node.control == nil {
		return s
	}

	vhost := testkit.UniqueName()
	// One call in place of two, since each boots an Erlang machine.
	s.control("eval", fmt.Sprintf(`ok = rabbit_vhost:add(<<%[1]q>>, <<%[2]q>>),
		ok = rabbit_auth_backend_internal:set_permissions(<<%[2]q>>, <<%[1]q>>, <<".*">>, <<".*">>, <<".*">>, <<%[2]q>>).`,
		vhost, rabbitUser))
	s.url = testkit.WithPath(t, node.url, vhost)
	t.Cleanup(func() {
		s.Start()
		s.ClearMemoryAlarm()
		s.control("delete_vhost", vhost)
		rabbitNodes.put(node)
	})
	return s
}

// URL returns the address of the virtual host, which stays the same across restarts.
func (s *Server) URL() string { return s.url }

// Stop shuts the broker down in good order, if it is running. What is durable
// stays, and a memory alarm does not.
func (s *Server) Stop() {
	s.t.Helper()
	s.ClearMemoryAlarm()
	s.change(&s.stopped, true, "stop_app")
}

// Start brings a stopped broker back, and returns when it takes connections.
func (s *Server) Start() {
	s.t.Helper()
	s.change(&s.stopped, false, "start_app")
}

// Crash sends the broker SIGKILL, and boots it again after the pause.
func (s *Server) Crash(pause time.Duration) error {
	if s.node.kill == nil {
		return testkit.Unavailable("only a broker that runs from installed binaries can be killed")
	}
	if err := s.node.kill(); err != nil {
		return err
	}
	time.Sleep(pause)
	return s.node.boot()
}

// RaiseMemoryAlarm makes the broker block each connection that publishes.
func (s *Server) RaiseMemoryAlarm() {
	s.t.Helper()
	s.change(&s.alarmed, true, "set_vm_memory_high_watermark", "0")
}

// ClearMemoryAlarm unblocks the connections.
func (s *Server) ClearMemoryAlarm() {
	s.t.Helper()
	s.change(&s.alarmed, false, "set_vm_memory_high_watermark", "0.6")
}

func (s *Server) change(state *bool, want bool, command ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if *state != want {
		s.control(command...)
		*state = want
	}
}

func (s *Server) control(command ...string) {
	s.t.Helper()
	if s.node.control == nil {
		rabbitRecipe.Need(s.t, testkit.Unavailable("the test must control its broker, so unset %s", rabbitRecipe.URLVariable))
	}
	require.NoError(s.t, s.node.control(command...))
}

var rabbitNodes rabbitPool

// A rabbitPool holds the brokers that no test is using.
type rabbitPool struct {
	mu   sync.Mutex
	idle []rabbitNode
	err  error // why the last boot failed; the next would take as long to fail
}

func (p *rabbitPool) take() (node rabbitNode, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) > 0 {
		node, p.idle = p.idle[0], p.idle[1:]
		return node, nil
	}
	if p.err == nil {
		node, p.err = rabbitRecipe.Obtain()
	}
	return node, p.err
}

func (p *rabbitPool) put(node rabbitNode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, node)
}
