package bundled_test

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// printedCommand waits for a page to print a command that matches the pattern.
func (c *command) printedCommand(page, pattern string) (line string) {
	c.t.Helper()
	wanted := regexp.MustCompile(pattern)
	c.until(func() bool {
		_, body := fetch(c.t, http.MethodGet, c.url()+page)
		for _, code := range captured(`<code>(evtoutbox [^<]*)</code>`, body) {
			if line = html.UnescapeString(code); wanted.MatchString(line) {
				return true
			}
		}
		return false
	})
	return line
}

// pasteElsewhere has a shell in another directory split the line, and runs it.
func pasteElsewhere(t *testing.T, line string, variables ...string) string {
	t.Helper()
	shell := exec.CommandContext(t.Context(), "sh", "-c", `evtoutbox() { printf '%s\0' "$@"; }; `+line)
	shell.Dir, shell.Env = t.TempDir(), variables
	words, err := shell.Output()
	require.NoError(t, err, line)
	return run(t, 0, strings.Split(strings.TrimSuffix(string(words), "\x00"), "\x00")...).stdout.String()
}

func TestTheDashboardsCommandsWorkAsTheyArePrinted(t *testing.T) {
	t.Parallel()
	store := filled(t, sqliteURL(t))
	db, long := openSQLite(t, store), strings.Repeat("it's $long ", 30)
	for id, text := range map[string]string{"short": "time out", "longer": "time out again", "long": long + "1", "long-too": long + "2", "-dash": "other"} {
		must(db.ExecContext(t.Context(), "INSERT INTO outbox (id, topic, payload) VALUES ($1, 'orders', x'00')", id))
		must(db.ExecContext(t.Context(), "UPDATE outbox SET state = 'abandoned', reason = 'permanent', last_error = $2 WHERE id = $1", id, text))
	}
	run(t, 0, "enqueue", "--store", store, "--id", "later", "--topic", "mail", "--payload", "1", "--deliver-after", "9h")
	board := start(t, "EVTOUTBOX_STORE="+store, "dashboard", "--listen", anyPort)

	assert.Contains(t, pasteElsewhere(t, board.printedCommand("failures", `retry .*'time out'$`)+" --dry-run"), "Would retry 1 message.")
	assert.Contains(t, pasteElsewhere(t, board.printedCommand("failures", `discard .* --error-digest`)+" --yes"), "Discarded 1 message.")
	assert.Contains(t, pasteElsewhere(t, board.printedCommand("message?id=-dash", `retry`)+" --dry-run"), "Would retry 1 message.")
	assert.Contains(t, pasteElsewhere(t, board.printedCommand("message?id=later", `cancel`)), "Cancelled 1 message.")
	assert.Contains(t, pasteElsewhere(t, board.printedCommand("messages?status=abandoned&topic=ord*", `discard`)+" --dry-run"), "Would discard 4 messages.")
	for _, topic := range []string{"-odd one", "orders.*"} {
		page := "topics?topic=" + url.QueryEscape(topic)
		assert.Contains(t, pasteElsewhere(t, board.printedCommand(page, `^evtoutbox pause`)), "Paused ")
		for _, page := range []string{page, ""} {
			assert.Contains(t, pasteElsewhere(t, board.printedCommand(page, `^evtoutbox resume .*`+regexp.QuoteMeta(topic))+" --dry-run"), "Would resume ")
		}
	}

	must(db.ExecContext(t.Context(), "UPDATE outbox SET state = 'published', reason = NULL, published_at = created_at, expires_at = 9000000000000 WHERE id = 'short'"))
	assert.Contains(t, pasteElsewhere(t, board.printedCommand("message?id=short", `replay`)), "Replayed 1 message.")
	board.stop()
}

func TestTheDashboardNeedsOnlyARoleThatReadsAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	store := filled(t, pgtest.Database(t), `{"id":"m1","topic":"orders","payload":1}`)
	run(t, 0, "pause", "--store", store, "orders")
	admin, role := openPostgres(t, store), "viewer_"+strings.TrimPrefix(parse(t, store).Path, "/")
	exec := func(sql string) { must(admin.Exec(t.Context(), strings.ReplaceAll(sql, "$role", role))) }
	exec("CREATE ROLE $role LOGIN PASSWORD '" + newSecret + "'; GRANT SELECT ON outbox, outbox_format, outbox_paused, outbox_relays TO $role")
	defer exec("DROP OWNED BY $role; DROP ROLE $role")

	board := start(t, "dashboard", "--store", withLogin(t, store, role, newSecret), "--listen", anyPort)
	assert.NotContains(t, board.serves("", http.StatusOK, `(?s)data-cause="paused".*None is reporting`), newSecret)
	board.serves("message?id=m1", http.StatusOK, "Its topic is paused")
	assert.Contains(t, pasteElsewhere(t, board.printedCommand("", "resume"), "EVTOUTBOX_STORE="+store), "Resumed orders")

	exec("ALTER ROLE $role NOLOGIN; ")
	exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '$role'")
	board.serves("", http.StatusOK, "The store cannot be read")
	board.serves("readyz", http.StatusOK, "^ready")
	board.serves("livez", http.StatusOK, "^alive")
	assert.NotContains(t, board.stop().String(), newSecret)
}

func TestTheDashboardTakesARelaysFileAndFindsTenantsAndInboxes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	at := func(name string) string { return "sqlite:" + filepath.Join(dir, name+".db") }
	filled(t, at("shop-1"))
	run(t, 0, "migrate", "--store", at("mail"), "--inbox")
	run(t, 0, "migrate", "--store", at("in-1"), "--inbox")
	file := fileOf(t, fmt.Sprintf(`dashboard-token: %s
alarm-transport: ${UNSET_PAGER}
outboxes:
  shop: {store: %q, transport: "${UNSET_BROKER}", bearer-token-file: absent}
  mail: {store: %q, table: inbox}
  in: {store: %q, table: inbox}
  late: {store: %q}
`, oldSecret, at("shop-*"), at("mail"), at("in-*"), at("late")))
	board := start(t, "dashboard", "--config", file, "--listen", anyPort)
	shows := func(page, pattern string) (body string) {
		board.until(func() bool {
			_, body = fetch(t, http.MethodGet, board.url()+page, "Authorization", "Bearer "+oldSecret)
			return matches(pattern, body)
		})
		return body
	}
	board.serves("", http.StatusUnauthorized, "Sign in")
	shows("", `(?s)outboxes/late/.*does not exist.*outboxes/in:in-1.db/.*outboxes/mail/.*outboxes/shop:shop-1.db/`)
	assert.NoFileExists(t, filepath.Join(dir, "late.db"))

	filled(t, at("shop-2"))
	shows("", "outboxes/shop:shop-2.db/")
	for _, name := range []string{"mail", "in:in-1.db", "shop:shop-2.db"} {
		line := captured(`<code>(evtoutbox pause [^<]*)</code>`, shows("outboxes/"+name+"/topics?topic=orders", "evtoutbox pause"))
		assert.Contains(t, pasteElsewhere(t, html.UnescapeString(line[0])), "Paused orders")
		shows("outboxes/"+name+"/", `(?s)data-cause="paused".*None is reporting`)
	}
	require.NoError(t, os.Remove(filepath.Join(dir, "shop-1.db")))
	board.until(func() bool { return !strings.Contains(shows("", "shop-2"), "shop-1") })
	board.stop()
	assert.Contains(t, on(t, at("shop-2"))(0, "status", "--json", "--details"), `"paused_topics":["orders"]`)
	var records int
	require.NoError(t, openSQLite(t, at("shop-2")).QueryRowContext(t.Context(), "SELECT count(*) FROM outbox_relays").Scan(&records))
	assert.Zero(t, records, "it is no relay")
}

func TestTheDashboardFollowsAFileThatIsReplaced(t *testing.T) {
	t.Parallel()
	store, restored := filled(t, sqliteURL(t), `{"id":"before","topic":"t","payload":1}`), filled(t, sqliteURL(t), `{"id":"after","topic":"t","payload":1}`)
	board := start(t, "dashboard", "--store", store, "--listen", anyPort)
	board.serves("messages", http.StatusOK, "id=before")
	require.NoError(t, os.Rename(strings.TrimPrefix(restored, "sqlite:"), strings.TrimPrefix(store, "sqlite:")))
	board.serves("messages", http.StatusOK, "id=after")
	board.stop()
}

func TestTheDashboardRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	store := sqliteURL(t)
	assert.Contains(t, run(t, 2, "dashboard", "--listen", anyPort).stderr.String(), "--store is required")
	assert.Contains(t, run(t, 2, "dashboard", "--store", store, "--listen", ":0").stderr.String(), "without a token")
	assert.Contains(t, run(t, 1, "dashboard", "--store", store, "--listen", anyPort).stderr.String(), "does not exist")
}
