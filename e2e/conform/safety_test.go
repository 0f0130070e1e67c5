//go:build unix

package conform

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestInterruptLeavesNoProcessOrScratchName(t *testing.T) {
	for name, c := range map[string]struct {
		open   func(*testing.T) database
		signal syscall.Signal
	}{"postgres": {postgresDatabase, syscall.SIGINT}, "mongodb": {mongoDatabase, syscall.SIGHUP}} {
		t.Run(name, func(t *testing.T) {
			db, pidFile := c.open(t), filepath.Join(t.TempDir(), "pids")
			// The relay is the shell's child, so only a signal to the group reaches it.
			cmd := conform(t, db.url, "--rules", "leased,complete,prompt", "--", "sh", "-c", `"$0" relay & echo $! >>"$1"; wait`, binary(t), pidFile)
			wait := start(t, cmd)
			pids := func() []string {
				text, _ := os.ReadFile(pidFile)
				return strings.Fields(string(text))
			}
			require.Eventually(t, func() bool { return len(pids()) >= 4 }, 3*time.Minute, 10*time.Millisecond)
			require.NotEmpty(t, db.names())
			require.NoError(t, cmd.Process.Signal(c.signal))

			result := wait()
			assert.Equal(t, 1, result.code)
			assert.Contains(t, result.stderr, "interrupted")
			assert.Empty(t, result.stdout, "half a run has no verdicts")
			assert.Empty(t, db.names())
			for _, pid := range pids() {
				assert.Eventually(t, func() bool { return !isRunning(pid) }, time.Minute, 10*time.Millisecond, pid)
			}
		})
	}
}

// isRunning leaves out a zombie, which in a container may never be reaped.
func isRunning(pid string) bool {
	if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil {
		return !strings.Contains(string(stat), ") Z ")
	}
	return exec.Command("sh", "-c", `kill -0 "$0"`, pid).Run() == nil
}

func TestARelayOnTheWrongTableLosesNoRealMessage(t *testing.T) {
	db := postgresDatabase(t)
	require.Zero(t, run(t, exec.Command(binary(t), "migrate", "--store", db.url)).code)
	query(t, db.url, "INSERT INTO outbox (id, topic, payload) VALUES ('real', 'orders', '') RETURNING id")
	before := db.names()

	result := run(t, conform(t, db.url, "--", textbook(t), "own-table"))
	assert.Equal(t, 1, result.code)
	assert.Contains(t, result.stderr, `"real", which conform had not written`)
	assert.Contains(t, result.stderr, "EVTOUTBOX_TABLE")
	assert.Equal(t, []string{"real"}, query(t, db.url, "SELECT id FROM outbox"))
	assert.Equal(t, before, db.names())
}

func TestACommandThatCannotWorkGetsOneErrorWithItsOutputMasked(t *testing.T) {
	db := postgresDatabase(t)
	address, err := url.Parse(db.url)
	require.NoError(t, err)
	settings := address.Query()
	settings.Set("sslpassword", "Hunter2-Hunter2")
	address.RawQuery = settings.Encode()

	result := run(t, conform(t, address.String(), "--", "sh", "-c", `printf '\033[2Jcannot use %s\n' "$EVTOUTBOX_STORE"; exit 3`))
	assert.Equal(t, 1, result.code)
	assert.Contains(t, result.stderr, "exit status 3")
	assert.Contains(t, result.stderr, "cannot use postgres")
	assert.NotContains(t, result.stderr, "Hunter2")
	assert.NotContains(t, result.stderr, "\033")
	assert.Empty(t, result.stdout)
	assert.Empty(t, db.names())
}

func TestMisuseNamesItsCause(t *testing.T) {
	db := sqliteDatabase(t)
	for cause, args := range map[string][]string{
		"after --":                 {},
		"the relay's command":      {"sh"},
		"not a program":            {"--", "./no-such-relay"},
		`unknown rule, "ordering"`: {"--rules", "ordering", "--", "sh"},
		"--parallel is 0":          {"--parallel", "0", "--", "sh"},
		"--patience is 0s":         {"--patience", "0s", "--", "sh"},
		"only for PostgreSQL":      {"--schema", "x", "--", "sh"},
	} {
		result := run(t, conform(t, db.url, args...))
		assert.Equal(t, 2, result.code, cause)
		assert.Contains(t, result.stderr, cause)
	}
	assert.Empty(t, db.names())
}
