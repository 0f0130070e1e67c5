package testkit

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// A RabbitServer is a RabbitMQ broker that one test has to itself.
type RabbitServer struct {
	t    testing.TB
	node rabbitNode
	url  string

	mu      sync.Mutex
	stopped bool
	alarmed bool
}

// RabbitMQ returns a broker with a new, empty virtual host.
//
// A broker takes seconds to boot, so it passes to a later test when this one
// ends, running and with no alarm. Each parallel test boots another.
//
// A broker named by the environment is the exception: all tests share the
// virtual host in its URL, and one that would stop it or raise an alarm is
// treated as lacking a server.
func RabbitMQ(t testing.TB) *RabbitServer {
	t.Helper()
	node, err := rabbitNodes.take()
	rabbitRecipe.need(t, err)
	s := &RabbitServer{t: t, node: node, url: node.url}
	if node.control == nil {
		return s
	}

	vhost := uniqueName()
	// One call in place of two, since each boots an Erlang machine.
	s.control("eval", fmt.Sprintf(`ok = rabbit_vhost:add(<<%[1]q>>, <<%[2]q>>),
		ok = rabbit_auth_backend_internal:set_permissions(<<%[2]q>>, <<%[1]q>>, <<".*">>, <<".*">>, <<".*">>, <<%[2]q>>).`,
		vhost, rabbitUser))
	s.url = withPath(t, node.url, vhost)
	t.Cleanup(func() {
		s.Start()
		s.ClearMemoryAlarm()
		s.control("delete_vhost", vhost)
		rabbitNodes.put(node)
	})
	return s
}

// URL returns the address of the virtual host, which stays the same across restarts.
func (s *RabbitServer) URL() string { return s.url }

// Stop shuts the broker down in good order, if it is running. What is durable
// stays, and a memory alarm does not.
func (s *RabbitServer) Stop() {
	s.t.Helper()
	s.ClearMemoryAlarm()
	s.change(&s.stopped, true, "stop_app")
}

// Start brings a stopped broker back, and returns when it takes connections.
func (s *RabbitServer) Start() {
	s.t.Helper()
	s.change(&s.stopped, false, "start_app")
}

// RaiseMemoryAlarm makes the broker block each connection that publishes.
func (s *RabbitServer) RaiseMemoryAlarm() {
	s.t.Helper()
	s.change(&s.alarmed, true, "set_vm_memory_high_watermark", "0")
}

// ClearMemoryAlarm unblocks the connections.
func (s *RabbitServer) ClearMemoryAlarm() {
	s.t.Helper()
	s.change(&s.alarmed, false, "set_vm_memory_high_watermark", "0.6")
}

func (s *RabbitServer) change(state *bool, want bool, command ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if *state != want {
		s.control(command...)
		*state = want
	}
}

func (s *RabbitServer) control(command ...string) {
	s.t.Helper()
	if s.node.control == nil {
		rabbitRecipe.need(s.t, unavailable("the test must control its broker, so unset %s", rabbitRecipe.urlVariable))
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
		node, p.err = rabbitRecipe.obtain()
	}
	return node, p.err
}

func (p *rabbitPool) put(node rabbitNode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, node)
}
