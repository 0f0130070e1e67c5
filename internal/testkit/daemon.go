package testkit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const logTailBytes = 4 << 10

// A daemon is a server process with a log file.
type daemon struct {
	*child
	logPath string
}

// startDaemon starts cmd, with its log in cmd.Dir, and waits until ready succeeds.
func startDaemon(cmd *exec.Cmd, quitFirst bool, ready func(context.Context) error) (*daemon, error) {
	d := &daemon{logPath: filepath.Join(cmd.Dir, filepath.Base(cmd.Path)+".log")}
	log, err := os.Create(d.logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if d.child, err = spawn(cmd, quitFirst); err != nil {
		return nil, err
	}
	if err := retry(startTimeout, d.exited, ready); err != nil {
		d.stop()
		return nil, fmt.Errorf("%s did not start: %w\n%s", filepath.Base(cmd.Path), err, d.logTail())
	}
	return d, nil
}

func (d *daemon) logTail() string {
	log, err := os.ReadFile(d.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-logTailBytes):])
}
