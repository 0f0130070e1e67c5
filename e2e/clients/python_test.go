//go:build unix

package clients

import (
	"path/filepath"
	"sync"
	"testing"
)

var pythonTools sync.Mutex

// python returns an interpreter that has the pinned drivers and tools, and not the client.
func python(t *testing.T) string {
	t.Helper()
	need(t, "python3", "make")
	pythonTools.Lock()
	defer pythonTools.Unlock()
	run(t, inRepository(t, "."), nil, "make", "clients/python/.venv/installed")
	return filepath.Join(inRepository(t, "clients/python"), ".venv/bin/python")
}

func TestPython(t *testing.T) {
	t.Parallel()
	t.Log(run(t, inRepository(t, "clients/python"), stores(t), python(t), "-m", "pytest", "-q", "--durations=5"))
}
