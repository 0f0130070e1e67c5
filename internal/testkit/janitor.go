package testkit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// A test binary that times out or is killed runs none of its clean-up code. So
// the clean-up belongs to a second copy of the binary, the janitor, which is
// told through a pipe what exists and removes it when the pipe closes. The
// system closes the pipe however the test binary ends.

const janitorVariable = "EVTOUTBOX_TEST_JANITOR"

// RemoveVariable holds the name of a container, a space and its engine. Package source
// removes that container, and exits, in a copy of the test binary that has it set.
const RemoveVariable = "EVTOUTBOX_TEST_REMOVE"

// The janitor takes over here, before any TestMain can start servers of its own.
func init() {
	if os.Getenv(janitorVariable) == "" {
		return
	}
	if err := runJanitor(os.Stdin); err != nil {
		fmt.Fprintln(os.Stderr, "testkit:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// A Leftover is one process, container, mount or directory.
type Leftover struct {
	PID       int
	Quit      bool // let the process tidy up before it is killed
	Container string
	Engine    string
	Mount     string
	Dir       string
}

type janitorNote struct {
	Leftover Leftover
	Gone     bool
}

var janitor struct {
	sync.Mutex
	cmd  *exec.Cmd
	pipe io.WriteCloser
}

// Watch has the janitor remove l when the test binary ends.
func Watch(l Leftover) error { return tellJanitor(janitorNote{Leftover: l}) }

// Forget undoes Watch, so that the janitor never kills the next owner of a PID.
func Forget(l Leftover) {
	_ = tellJanitor(janitorNote{Leftover: l, Gone: true}) // fails only if the janitor has already left
}

func tellJanitor(note janitorNote) error {
	janitor.Lock()
	defer janitor.Unlock()
	if janitor.cmd == nil {
		if err := startJanitor(); err != nil {
			return fmt.Errorf("start the janitor: %w", err)
		}
	}
	return json.NewEncoder(janitor.pipe).Encode(note)
}

func startJanitor() error {
	cmd, err := copyOfSelf(janitorVariable + "=1")
	if err != nil {
		return err
	}
	ownProcessGroup(cmd) // out of reach of the Ctrl-C that ends the tests
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	janitor.cmd, janitor.pipe = cmd, pipe
	return nil
}

// dismissJanitor has everything removed now, and waits until it is.
func dismissJanitor() error {
	janitor.Lock()
	defer janitor.Unlock()
	if janitor.cmd == nil {
		return nil
	}
	if scratchLock != nil {
		_ = scratchLock.Close() // Windows cannot remove an open file
	}
	if err := errors.Join(janitor.pipe.Close(), janitor.cmd.Wait()); err != nil {
		return fmt.Errorf("clean up: %w", err)
	}
	return nil
}

func runJanitor(notes io.Reader) error {
	leftovers := map[Leftover]bool{}
	for decoder := json.NewDecoder(notes); ; {
		var note janitorNote
		if decoder.Decode(&note) != nil {
			break
		}
		if note.Gone {
			delete(leftovers, note.Leftover)
		} else {
			leftovers[note.Leftover] = true
		}
	}

	var errs []error
	for l := range leftovers {
		switch {
		case l.PID != 0:
			endProcess(l)
		case l.Container != "":
			errs = append(errs, removeContainer(l))
		case l.Mount != "":
			errs = append(errs, unmount(l.Mount))
		}
	}
	for l := range leftovers {
		if l.Dir != "" {
			// A process that was just killed can still finish a write.
			errs = append(errs, Retry(10*time.Second, nil, func(context.Context) error { return os.RemoveAll(l.Dir) }))
		}
	}
	return errors.Join(errs...)
}

func endProcess(l Leftover) {
	if l.Quit {
		quit(l.PID)
	}
	killGroup(l.PID)
}

// removeContainer leaves the work to another copy of the binary, because the janitor
// takes over before the package with Docker's client is initialised.
func removeContainer(l Leftover) error {
	cmd, err := copyOfSelf(janitorVariable+"=", RemoveVariable+"="+l.Container+" "+l.Engine)
	if err != nil {
		return err
	}
	return cmd.Run()
}

func copyOfSelf(variables ...string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	// Under the race detector a process would otherwise sleep a second at exit.
	cmd.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), variables...)
	// Sharing stderr also makes `go test` wait for the clean-up after a crash.
	cmd.Stderr = os.Stderr
	return cmd, nil
}
