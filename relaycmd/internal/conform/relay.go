package conform

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// forever is a time that no trial lasts.
const forever = time.Hour

// relayConfig is what a relay is told through its variables.
type relayConfig struct {
	store, table string

	lease, poll, retention time.Duration
	backoffMin, backoffMax time.Duration
	maxFailures            int
	skipAbandoned          bool
}

// defaultConfig has a lease that no delay can use up.
func defaultConfig() relayConfig {
	const brief = 100 * time.Millisecond
	return relayConfig{lease: forever, poll: brief, backoffMin: brief, backoffMax: brief, maxFailures: 20}
}

// environment leaves out our caller's EVTOUTBOX_* variables, which may describe a real outbox.
func (t *trial) environment(variables map[string]string) []string {
	const prefix = "EVTOUTBOX_"
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(strings.ToUpper(entry), prefix) })
	env = append(env, prefix+"STORE="+t.config.store, prefix+"TABLE="+t.config.table)
	for name, value := range variables {
		env = append(env, prefix+name+"="+value)
	}
	for name, value := range t.suite.variables {
		if value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

func (t *trial) startRelay() *child {
	// One unit spares other languages a parser for Go's durations.
	ms := func(d time.Duration) string { return fmt.Sprint(d.Milliseconds(), "ms") }
	c := t.config
	r := t.startChild(nil, nil, t.environment(map[string]string{
		"TRANSPORT": t.webhook.urlFor(len(t.relays)),
		"LEASE":     ms(c.lease), "POLL": ms(c.poll), "PUBLISH_TIMEOUT": ms(forever), "RETENTION": ms(c.retention),
		"BACKOFF_MIN": ms(c.backoffMin), "BACKOFF_MAX": ms(c.backoffMax),
		"MAX_FAILURES": strconv.Itoa(c.maxFailures), "SKIP_ABANDONED": strconv.FormatBool(c.skipAbandoned),
	}))
	t.relays = append(t.relays, r)
	return r
}

// child is one run of the command under test, with its descendants.
type child struct {
	process *os.Process
	mayExit bool

	done    chan struct{}
	state   *os.ProcessState // Set before done is closed.
	drained chan struct{}

	mu    sync.Mutex
	lines []string
}

const outputLines = 5

// startChild keeps the last lines of standard error, and of standard output unless that is given.
func (t *trial) startChild(stdin, stdout *os.File, env []string) *child {
	t.must(t.ctx.Err(), "start the command")
	cmd := exec.Command(t.suite.command[0], t.suite.command[1:]...)
	cmd.Env = env
	cmd.SysProcAttr = ownGroup()
	// With a pipe of our own, Wait does not wait for descendants that hold it open.
	output, input, err := os.Pipe()
	t.must(err, "start the command")
	defer input.Close()
	t.undo = append(t.undo, func() { _ = output.Close() })
	cmd.Stdout, cmd.Stderr = input, input
	if stdout != nil {
		cmd.Stdin, cmd.Stdout = stdin, stdout
	}
	t.must(cmd.Start(), "start the command")

	r := &child{process: cmd.Process, done: make(chan struct{}), drained: make(chan struct{})}
	go r.keepLastLines(output)
	go func() {
		_ = cmd.Wait() // The state says how it ended.
		r.mu.Lock()
		defer r.mu.Unlock()
		killOrphans(r.process)
		r.state = cmd.ProcessState
		close(r.done)
	}()
	t.undo = append(t.undo, r.kill)
	return r
}

// keepLastLines drops a line that is too long, as a part of a secret would not be masked.
func (r *child) keepLastLines(output *os.File) {
	defer close(r.drained)
	reader := bufio.NewReader(output)
	for wasCut := false; ; {
		line, cut, err := reader.ReadLine()
		if err != nil {
			return
		}
		if !cut && !wasCut && len(line) > 0 {
			r.mu.Lock()
			r.lines = append(r.lines[max(len(r.lines)+1-outputLines, 0):], string(line))
			r.mu.Unlock()
		}
		wasCut = cut
	}
}

func (r *child) lastLines() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.lines)
}

func (r *child) exited() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// signal does nothing once the relay has ended, when its ID may become another's.
func (r *child) signal(send func(*os.Process)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.exited() {
		send(r.process)
	}
}

// freeze stops a relay where it is. With one writer at a time it must not be inside a
// write, where any relay would block all others for good.
func (t *trial) freeze(r *child) {
	for tries := 1; ; tries++ {
		if r.signal(freezeGroup); !t.store.Driver.OneWriter {
			return
		}
		t.pause(2 * tick)
		if t.canWrite() {
			return
		}
		if tries == 3 {
			t.failf("each time that the relay was frozen during a publish, it held the database's write lock")
		}
		r.signal(thawGroup)
		t.longestTick = max(t.longestTick, t.config.lease) // The wait has cost it its lease.
		t.pause(2 * tick)
	}
}

func (r *child) kill() {
	r.mayExit = true
	r.signal(killGroup)
	<-r.done
	select {
	case <-r.drained:
	case <-time.After(time.Second): // A descendant has left the group, and kept the pipe.
	}
}
