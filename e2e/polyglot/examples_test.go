//go:build unix

package polyglot

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

const exampleDir = "../../examples/polyglot"

// program finds one that the test needs. Without it, the test is skipped on a
// laptop and fails in CI.
func program(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err == nil {
		return path
	}
	if !slices.Contains([]string{"", "0", "false"}, os.Getenv("CI")) {
		t.Fatalf("%s is not on PATH, and CI is set", name)
	}
	line := fmt.Sprintf("SKIPPED  %s: not on PATH, so examples/polyglot was not run in full\n", name)
	fmt.Fprint(os.Stderr, line)
	// `make test` ends by printing this file.
	if report, err := os.OpenFile(os.Getenv("EVTOUTBOX_TEST_REPORT"), os.O_APPEND|os.O_WRONLY, 0); err == nil {
		defer report.Close()
		fmt.Fprint(report, line)
	}
	t.SkipNow()
	return ""
}

var buildService = sync.OnceValue(func() error {
	steps := [][]string{{"run", "build"}}
	lock, _ := os.Stat(exampleDir + "/package-lock.json")
	if installed, err := os.Stat(exampleDir + "/node_modules/.package-lock.json"); err != nil || lock == nil || lock.ModTime().After(installed.ModTime()) {
		steps = slices.Insert(steps, 0, []string{"ci", "--ignore-scripts", "--no-audit", "--no-fund"})
	}
	for _, step := range steps {
		npm := exec.Command("npm", step...)
		npm.Dir = exampleDir
		if output, err := npm.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", npm, err, output)
		}
	}
	return nil
})

func typescript(t *testing.T, url string) producer {
	t.Helper()
	service := exec.Command(program(t, "node"), exampleDir+"/build/main.js")
	program(t, "npm")
	require.NoError(t, buildService())

	output, input, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { output.Close() })
	service.Env = append(service.Environ(), "DATABASE_URL="+url, "PORT=0")
	service.Stdout, service.Stderr = input, t.Output()
	testkit.Start(t, service)
	require.NoError(t, input.Close())
	require.NoError(t, output.SetReadDeadline(time.Now().Add(3*time.Minute)))
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err, "the service did not start")
	address := strings.TrimSpace(strings.TrimPrefix(line, "listening on "))

	return func(d deposit) error {
		body, err := json.Marshal(d)
		if err != nil {
			return err
		}
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, address+"/deposits", bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Close = true // Node may close an idle connection just as it is used again.
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusCreated {
			return fmt.Errorf("the service answered %s", reply.Status)
		}
		return nil
	}
}

func psql(t *testing.T, url string) producer {
	t.Helper()
	path := program(t, "psql")
	return func(d deposit) error {
		script := exec.Command(path, "-X", "-d", url, "-v", "account="+d.Account, "-v", fmt.Sprint("amount=", d.Amount), "-v", "note="+d.Note, "-f", exampleDir+"/deposit.sql")
		script.Env = append(script.Environ(), "PGCLIENTENCODING=UTF8")
		if output, err := script.CombinedOutput(); err != nil {
			return fmt.Errorf("psql: %w\n%s", err, output)
		}
		return nil
	}
}

func TestLockFileRecordsNoDownloadAddress(t *testing.T) {
	lock, err := os.ReadFile(exampleDir + "/package-lock.json")
	require.NoError(t, err)
	require.NotContains(t, string(lock), `"resolved"`)
}
