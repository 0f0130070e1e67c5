package testkit_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ory/dockertest/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/internal/fakedocker"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/internal/testkit/rabbittest"
	"github.com/evtoutbox/outbox/internal/testkit/source"
)

// doomedVariable lists what a doomed test binary starts.
const doomedVariable = "EVTOUTBOX_TEST_DOOMED"

// A doomedRun is another run of this test binary, which has started its servers
// and waits for its end.
type doomedRun struct {
	*testkit.Process
	stdin      io.Closer
	tempDir    string
	janitorPID int
}

// beDoomed plays the doomed run, and reports whether this is one.
func beDoomed(t *testing.T) bool {
	t.Helper()
	wanted := os.Getenv(doomedVariable)
	if wanted == "" {
		return false
	}
	for name := range strings.FieldsSeq(wanted) {
		doomedParts[name](t)
	}
	fmt.Println("janitor", testkit.JanitorPID())
	_, _ = io.Copy(io.Discard, os.Stdin)
	return true
}

var doomedParts = map[string]func(*testing.T){
	"postgres":  func(t *testing.T) { pgtest.Database(t) },
	"pgbouncer": func(t *testing.T) { pgtest.PgBouncer(t, pgtest.Database(t)) },
	"mongodb":   func(t *testing.T) { mongotest.Standalone(t) },
	"rabbitmq":  func(t *testing.T) { rabbittest.NewServer(t) },
	"nats":      func(t *testing.T) { natstest.NewServer(t) },
	"container": startContainer,
	"family":    func(t *testing.T) { testkit.Start(t, exec.Command("sh", "-c", "sleep 600 & wait")) },
}

func startContainer(t *testing.T) {
	t.Setenv("EVTOUTBOX_TEST_SOURCES", "docker")
	t.Setenv(testkit.ReportVariable, "")
	_, err := source.Recipe[*source.Container]{
		Product: source.Product{DockerImage: "idle", DefaultVersion: "1"},
		FromDocker: func(image source.Image) (*source.Container, string, error) {
			c, err := image.Run(dockertest.RunOptions{}, nil)
			return c, "1", err
		},
	}.Obtain()
	require.NoError(t, err)
}

func startDoomed(t *testing.T, parts string, flags ...string) doomedRun {
	t.Helper()
	// Not t.TempDir, which a server that runs as nobody could not enter.
	tempDir, err := testkit.ScratchDir("doomed")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(tempDir, 0o711))

	output, input, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _ = output.Close() })
	self, err := os.Executable()
	require.NoError(t, err)
	test, _, _ := strings.Cut(t.Name(), "/")
	cmd := exec.Command(self, append(flags, "-test.v", "-test.run=^"+test+"$")...)
	cmd.Env = append(os.Environ(), doomedVariable+"="+parts, "TMPDIR="+tempDir)
	cmd.Stdout, cmd.Stderr = input, input
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	run := doomedRun{Process: testkit.Start(t, cmd), stdin: stdin, tempDir: tempDir}
	require.NoError(t, input.Close())

	var transcript strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if _, err := fmt.Sscanf(lines.Text(), "janitor %d", &run.janitorPID); err == nil {
			require.Greater(t, len(run.processes()), 2, "itself, its janitor and what it started")
			require.NotEmpty(t, run.files())
			return run
		}
		transcript.WriteString(lines.Text() + "\n")
	}
	if strings.Contains(transcript.String(), "--- SKIP") {
		t.Skip(transcript.String())
	}
	t.Fatal(transcript.String())
	return run
}

// processes lists the run and all its descendants. They are known by the TMPDIR
// that they inherit or, since PostgreSQL overwrites that, by where they work.
func (r doomedRun) processes() (commands []string) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		workDir, _ := os.Readlink(dir + "/cwd")
		environment, _ := os.ReadFile(dir + "/environ")
		if strings.HasPrefix(workDir, r.tempDir+"/") || bytes.Contains(environment, []byte("TMPDIR="+r.tempDir+"\x00")) {
			command, _ := os.ReadFile(dir + "/comm")
			commands = append(commands, string(command))
		}
	}
	return commands
}

func (r doomedRun) files() []string {
	files, _ := filepath.Glob(r.tempDir + "/*")
	return files
}

func (r doomedRun) requireNothingLeft(t *testing.T) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Empty(t, r.processes())
		assert.Empty(t, r.files())
	}, time.Minute, 10*time.Millisecond)
}

func TestNothingOutlivesAKilledTestBinary(t *testing.T) {
	if beDoomed(t) {
		return
	}
	testkit.SkipIfSet(t, "EVTOUTBOX_TEST_POSTGRES_URL") // the run would leave a database there
	for _, server := range []string{"pgbouncer", "mongodb"} {
		t.Run(server, func(t *testing.T) {
			run := startDoomed(t, server+" nats family")
			run.Kill()
			run.requireNothingLeft(t)
		})
	}
}

func TestRabbitMQDoesNotOutliveAKilledTestBinary(t *testing.T) {
	if beDoomed(t) {
		return
	}
	if testing.Short() {
		t.Skip("make test-full runs this")
	}
	run := startDoomed(t, "rabbitmq nats family")
	run.Kill()
	run.requireNothingLeft(t)
}

func TestNothingOutlivesATestTimeout(t *testing.T) {
	if beDoomed(t) {
		return
	}
	run := startDoomed(t, "nats family", "-test.timeout=3s")
	require.EqualError(t, run.Wait(), "exit status 2")
	run.requireNothingLeft(t)
}

func TestNothingOutlivesAnInterrupt(t *testing.T) {
	if beDoomed(t) {
		return
	}
	run := startDoomed(t, "nats family")
	require.NoError(t, syscall.Kill(-run.PID(), syscall.SIGINT)) // a terminal signals the whole group
	run.requireNothingLeft(t)
}

func TestNoContainerOutlivesAKilledTestBinary(t *testing.T) {
	if beDoomed(t) {
		return
	}
	engine := fakedocker.New(t)
	run := startDoomed(t, "container nats family")
	require.Len(t, engine.Running(), 1)
	run.Kill()
	run.requireNothingLeft(t)
	assert.Empty(t, engine.Running())
}

func TestMainReturnsOnlyAfterTheCleanUp(t *testing.T) {
	if beDoomed(t) {
		return
	}
	run := startDoomed(t, "postgres nats family")
	require.NoError(t, run.stdin.Close())
	require.NoError(t, run.Wait())
	assert.Empty(t, run.files())
	assert.Empty(t, run.processes())
}

func TestServersDieAndFilesAreSweptIfTheJanitorIsKilledToo(t *testing.T) {
	if beDoomed(t) {
		return
	}
	t.Setenv("EVTOUTBOX_TEST_SOURCES", "installed") // a container has only the janitor
	t.Setenv("CI", "")
	t.Setenv(testkit.ReportVariable, "")
	testkit.SkipIfSet(t, "EVTOUTBOX_TEST_POSTGRES_URL")
	run := startDoomed(t, "postgres")
	longAgo := time.Now().Add(-time.Hour)
	require.NoError(t, os.Chtimes(filepath.Join(run.files()[0], "lock"), longAgo, longAgo))
	testkit.SweepScratch(run.tempDir)
	require.NotEmpty(t, run.files(), "swept while in use")

	require.NoError(t, syscall.Kill(run.janitorPID, syscall.SIGKILL))
	run.Kill()
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Empty(t, run.processes()) }, time.Minute, 10*time.Millisecond)
	testkit.SweepScratch(run.tempDir)
	assert.Empty(t, run.files())
}
