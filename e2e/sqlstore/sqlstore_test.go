//go:build unix

package sqlstore

import (
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const example = "../../examples/sqlstore"

func TestTheWholeStoreIsUnder700Lines(t *testing.T) {
	lines := 0
	require.NoError(t, filepath.WalkDir(example, func(path string, _ fs.DirEntry, err error) error {
		if extension := filepath.Ext(path); err != nil || extension != ".go" && extension != ".sql" {
			return err
		}
		text, err := os.ReadFile(path)
		lines += strings.Count(string(text), "\n")
		return err
	}))
	assert.Positive(t, lines)
	assert.Less(t, lines, 700, "with its tests and its binary")
}

func TestFromAModuleOutsideTheCheckout(t *testing.T) {
	module := t.TempDir()
	require.NoError(t, os.CopyFS(module, os.DirFS(example)))
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	run(t, module, nil, "go", "mod", "edit", "-replace=github.com/evtoutbox/outbox="+checkout)
	run(t, module, nil, "go", "build", "-buildvcs=false", "./cmd/sqlrelay")
	binary := filepath.Join(module, "sqlrelay")

	t.Run("kits", func(t *testing.T) {
		t.Parallel()
		output := run(t, module, []string{"DATABASE_URL=" + pgtest.Database(t)}, "go", "test", "-count=1", "-v", ".")
		for _, name := range []string{"TestStoreConformance", "TestStoreConformance/repaired/keeps_its_place", "TestInboxConformance"} {
			assert.Contains(t, output, "--- PASS: "+name+" ")
		}
	})
	t.Run("commands", func(t *testing.T) {
		t.Parallel()
		commands(t, binary)
	})
	t.Run("conform", func(t *testing.T) {
		t.Parallel()
		var report struct {
			Rules []struct{ Rule, Verdict string }
		}
		cmd := exec.CommandContext(t.Context(), binary, "conform", "--store", storeURL(pgtest.Database(t)),
			"--rules", "faithful,complete,exclusive,ordered,counted,abandoned", "--json", "--", binary, "relay")
		output, err := cmd.Output()
		require.NoError(t, err, "%s", output)
		require.NoError(t, json.Unmarshal(output, &report))
		require.Len(t, report.Rules, 6)
		for _, rule := range report.Rules {
			assert.Equal(t, "passed", rule.Verdict, rule.Rule)
		}
	})
}

// commands has a message refused, and repairs it.
func commands(t *testing.T, binary string) {
	var (
		mu       sync.Mutex
		mended   bool
		accepted []string
	)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if string(body) == "second" && !mended {
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		accepted = append(accepted, string(body))
	}))
	defer hook.Close()

	database := pgtest.Database(t)
	env := []string{"EVTOUTBOX_STORE=" + storeURL(database)}
	command := func(args ...string) string { return run(t, "", env, binary, args...) }
	command("migrate")
	command("migrate", "--inbox")
	command("check", "--transport", hook.URL)
	command("enqueue", "--topic", "orders", "--key", "k", "--payload", "first")
	conn, err := pgx.Connect(t.Context(), database)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ('b', 'orders', 'k', 'second'), ('c', 'orders', 'k', 'third')")
	require.NoError(t, err)

	address := testkit.FreeAddr(t)
	cmd := exec.CommandContext(t.Context(), binary, "relay", "--transport", hook.URL, "--poll", "50ms", "--listen", address)
	cmd.Env = append(os.Environ(), env...)
	relay := testkit.Start(t, cmd)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var reason string
		assert.NoError(c, conn.QueryRow(t.Context(), "SELECT reason FROM outbox WHERE id = 'b'").Scan(&reason))
		assert.Equal(c, "permanent", reason)
	}, time.Minute, 20*time.Millisecond)
	assert.Contains(t, command("list", "--status", "abandoned"), "422")
	assert.Contains(t, command("status"), "abandoned")
	assert.NotContains(t, command("list", "--table", "inbox"), "orders")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		page, err := http.Get("http://" + address + "/")
		require.NoError(c, err)
		defer page.Body.Close()
		text, _ := io.ReadAll(page.Body)
		assert.Contains(c, string(text), "orders")
	}, time.Minute, 20*time.Millisecond)

	mu.Lock()
	mended = true
	mu.Unlock()
	command("retry", "b")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(c, []string{"first", "second", "third"}, accepted)
	}, time.Minute, 20*time.Millisecond)
	relay.Signal(os.Interrupt)
	require.NoError(t, relay.Wait())
}

func storeURL(database string) string {
	_, rest, _ := strings.Cut(database, ":")
	return "sqlstore:" + rest
}

func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s %q:\n%s", program, args, progress.ReplaceAll(output, nil))
	return string(output)
}

// progress is the lines of go test -v that would bury a failure.
var progress = regexp.MustCompile(`(?m)^\s*(=== |--- (PASS|SKIP)|.* not run: ).*\n`)
