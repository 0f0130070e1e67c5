package testkit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const logTailBytes = 4 << 10

// A Daemon is a server process with a log file.
type Daemon struct {
	*child
	logPath string
}

// StartDaemon starts cmd, with its log in cmd.Dir, and waits until ready succeeds.
func StartDaemon(cmd *exec.Cmd, quitFirst bool, ready func(context.Context) error) (*Daemon, error) {
	d := &Daemon{logPath: filepath.Join(cmd.Dir, filepath.Base(cmd.Path)+".log")}
	log, err := os.Create(d.logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if d.child, err = spawn(cmd, quitFirst); err != nil {
		return nil, err
	}
	if err := Retry(StartTimeout, d.exited, ready); err != nil {
		d.stop()
		return nil, fmt.Errorf("%s did not start: %w\n%s", filepath.Base(cmd.Path), err, d.logTail())
	}
	return d, nil
}

// Stop ends the server, and waits for it to go.
func (d *Daemon) Stop() { d.stop() }

func (d *Daemon) logTail() string {
	log, err := os.ReadFile(d.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-logTailBytes):])
}
