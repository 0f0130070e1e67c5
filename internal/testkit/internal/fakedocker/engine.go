// Package fakedocker stands in for a Docker engine, in the tests of the testkit.
package fakedocker

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ory/dockertest/v3/docker"
	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// An Engine speaks as much of the Docker Engine API as the testkit uses. What
// a container does is up to the test.
type Engine struct {
	t       *testing.T
	OnStart func(Container) error
	OnExec  func(command []string) error

	mu          sync.Mutex
	pulled      []string
	containers  map[string]Container
	execCommand []string
	execCode    int
}

// A Container is what the engine was asked to create.
type Container struct {
	Image                string
	Entrypoint, Cmd, Env []string
	HostConfig           docker.HostConfig
}

// Variable returns a value from the container's environment.
func (c Container) Variable(name string) string {
	for _, entry := range c.Env {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// HostPort returns where a port is published.
func (c Container) HostPort(inside docker.Port) int {
	port, _ := strconv.Atoi(c.HostConfig.PortBindings[inside][0].HostPort)
	return port
}

// New starts an engine on loopback and points DOCKER_HOST at it.
func New(t *testing.T) *Engine {
	t.Helper()
	e := &Engine{t: t, containers: map[string]Container{}}
	mux := http.NewServeMux()
	for pattern, handle := range map[string]http.HandlerFunc{
		"GET /_ping":                  func(http.ResponseWriter, *http.Request) {},
		"GET /version":                reply(`{"ApiVersion": "1.44"}`),
		"GET /images/{name}/json":     e.inspectImage,
		"POST /images/create":         e.pull,
		"POST /containers/create":     e.create,
		"POST /containers/{id}/start": e.start,
		"GET /containers/{id}/json":   e.inspect,
		"DELETE /containers/{id}":     e.remove,
		"POST /containers/{id}/exec":  e.createExec,
		"POST /exec/last/start":       e.startExec,
		"GET /exec/last/json":         e.inspectExec,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			e.mu.Lock()
			defer e.mu.Unlock()
			handle(w, r)
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		// The janitor would otherwise call on an engine that is gone.
		for name := range e.snapshot() {
			testkit.Forget(testkit.Leftover{Container: name, Engine: server.URL})
		}
		server.Close()
	})
	t.Setenv("DOCKER_HOST", server.URL)
	t.Setenv("DOCKER_MACHINE_NAME", "")
	return e
}

// BeOnlySourceOf hides every other source of the product with that prefix to its variables.
func (e *Engine) BeOnlySourceOf(prefix string) {
	e.t.Setenv("EVTOUTBOX_TEST_SOURCES", "docker")
	for _, name := range []string{testkit.ReportVariable, prefix + "_URL", prefix + "_BIN", prefix + "_VERSION"} {
		e.t.Setenv(name, "")
	}
}

func (e *Engine) snapshot() map[string]Container {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.containers)
}

// Running lists the containers that were not removed.
func (e *Engine) Running() []Container { return slices.Collect(maps.Values(e.snapshot())) }

// Images lists what was pulled.
func (e *Engine) Images() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.pulled)
}

func reply(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

func (e *Engine) inspectImage(w http.ResponseWriter, r *http.Request) {
	if !slices.Contains(e.pulled, r.PathValue("name")) {
		http.NotFound(w, r)
		return
	}
	reply("{}")(w, r)
}

// pull has every image but those with the tag "absent".
func (e *Engine) pull(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("tag") == "absent" {
		http.Error(w, "manifest unknown", http.StatusNotFound)
		return
	}
	e.pulled = append(e.pulled, r.FormValue("fromImage")+":"+r.FormValue("tag"))
}

func (e *Engine) create(w http.ResponseWriter, r *http.Request) {
	var c Container
	assert.NoError(e.t, json.NewDecoder(r.Body).Decode(&c))
	assert.Contains(e.t, e.pulled, c.Image)
	assert.False(e.t, c.HostConfig.PublishAllPorts)
	for _, bindings := range c.HostConfig.PortBindings {
		assert.Equal(e.t, testkit.Loopback, bindings[0].HostIP)
	}
	name := r.URL.Query().Get("name")
	e.containers[name] = c
	reply(fmt.Sprintf(`{"Id": %q}`, name))(w, r)
}

func (e *Engine) start(w http.ResponseWriter, r *http.Request) {
	if e.OnStart == nil {
		return
	}
	if err := e.OnStart(e.containers[r.PathValue("id")]); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (e *Engine) inspect(w http.ResponseWriter, r *http.Request) {
	reply(fmt.Sprintf(`{"Id": %q, "NetworkSettings": {}}`, r.PathValue("id")))(w, r)
}

func (e *Engine) remove(_ http.ResponseWriter, r *http.Request) {
	assert.Equal(e.t, "1", r.FormValue("force"), "a running container needs force")
	assert.Equal(e.t, "1", r.FormValue("v"), "its volumes would pile up")
	delete(e.containers, r.PathValue("id"))
}

func (e *Engine) createExec(w http.ResponseWriter, r *http.Request) {
	var request struct{ Cmd []string }
	assert.NoError(e.t, json.NewDecoder(r.Body).Decode(&request))
	e.execCommand = request.Cmd
	reply(`{"Id": "last"}`)(w, r)
}

// startExec takes over the connection, as the engine does, and sends an error
// as one frame of standard error.
func (e *Engine) startExec(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	response := []byte("HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
	e.execCode = 0
	if err := e.OnExec(e.execCommand); err != nil {
		e.execCode = 1
		response = binary.BigEndian.AppendUint32(append(response, 2, 0, 0, 0), uint32(len(err.Error())))
		response = append(response, err.Error()...)
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if assert.NoError(e.t, err) {
		_, _ = conn.Write(response)
		_ = conn.Close()
	}
}

func (e *Engine) inspectExec(w http.ResponseWriter, r *http.Request) {
	reply(fmt.Sprintf(`{"ExitCode": %d}`, e.execCode))(w, r)
}
