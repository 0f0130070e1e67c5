//go:build unix

package chaos

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// A process is a producer or a relay, which is started again after each death.
type process struct {
	*testkit.Process

	t       *testing.T
	name    string
	command func() (*exec.Cmd, error)
	heard   func(line string)
	log     *os.File

	mu    sync.Mutex
	stdin io.Writer
}

func (r *run) newProcess(name string, command func() (*exec.Cmd, error), heard func(string)) *process {
	log, err := os.Create(filepath.Join(r.logDir, name+".log"))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = log.Close() })
	p := &process{t: r.t, name: name, command: command, heard: heard, log: log}
	require.NoError(r.t, p.start())
	return p
}

func (p *process) start() error {
	cmd, err := p.command()
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = &lineWriter{heard: p.heard}, p.log
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stdin, err = cmd.StdinPipe(); err != nil {
		return err
	}
	p.Process = testkit.Start(p.t, cmd)
	return nil
}

// tell writes a line to its standard input.
func (p *process) tell(words ...any) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := fmt.Fprintln(p.stdin, words...)
	return err
}

// checkAlive fails if the process has ended by itself, which none should.
func (p *process) checkAlive() error {
	select {
	case <-p.Exited():
		return fmt.Errorf("%s ended by itself: %w", p.name, p.Wait())
	default:
		return nil
	}
}

func (p *process) restart() error {
	if err := p.checkAlive(); err != nil {
		return err
	}
	p.Kill()
	return p.start()
}

type lineWriter struct {
	heard   func(line string)
	partial []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	w.partial = append(w.partial, data...)
	for {
		line, rest, whole := bytes.Cut(w.partial, []byte("\n"))
		if !whole {
			return len(data), nil
		}
		w.heard(string(line))
		w.partial = rest
	}
}
