package bundled_test

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func TestMigratePrintsTheStepsAfterAVersion(t *testing.T) {
	t.Parallel()
	for _, store := range []string{sqliteURL(t), "postgres://127.0.0.1/shop", "mongodb://127.0.0.1/shop"} {
		for _, inbox := range []bool{false, true} {
			scripts, err := newConnector().Migrations(connect.StoreSettings{Address: at(store), Inbox: inbox})
			require.NoError(t, err)
			printed := func(code int, args ...string) *command {
				return run(t, code, append([]string{"migrate", "--print", "--store", store, "--inbox=" + strconv.FormatBool(inbox)}, args...)...)
			}
			assert.Equal(t, strings.Join(scripts, "\n"), printed(0).stdout.String())
			for from := range len(scripts) + 1 {
				c := printed(0, "--from", strconv.Itoa(from))
				assert.Equal(t, strings.Join(scripts[from:], "\n"), c.stdout.String())
				assert.Equal(t, from == len(scripts), strings.Contains(c.stderr.String(), "nothing to do"))
			}
			assert.Contains(t, printed(2, "--from", strconv.Itoa(len(scripts)+1)).stderr.String(), "the newest that this release knows")
			assert.Contains(t, printed(2, "--from", "-1").stderr.String(), "--from is -1")
			assert.Contains(t, printed(2, "--from", "v1").stderr.String(), "--from must be a whole number")
		}
	}
	assert.Contains(t, run(t, 2, "migrate", "--store", sqliteURL(t), "--from", "1").stderr.String(), "--from needs --print")
}

func TestMigrateFindsOutThatANameIsAnInbox(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		do := on(t, store)
		do(0, "migrate", "--inbox", "--table", "received")
		assert.Contains(t, do(0, "migrate", "--table", "received"), `The inbox "received"`)
		assert.Contains(t, do(1, "enqueue", "--table", "received", "--topic", "t", "--payload", ""), "is an inbox")
		assert.Contains(t, run(t, 0, "migrate", "--store", store, "--table", "received", "--print").stderr.String(), "For an inbox, add --inbox")
	})
}

func TestMigratePrintsWithOnlyTheKindOfDatabase(t *testing.T) {
	t.Parallel()
	for kind, url := range map[string]string{"postgres": "postgres://127.0.0.1/shop", "PostgreSQL": "host=127.0.0.1", "sqlite:": "sqlite:app.db", "mongodb": "mongodb://127.0.0.1/shop"} {
		script := run(t, 0, "migrate", "--print", "--store", kind).stdout.String()
		assert.Contains(t, script, "outbox")
		assert.Equal(t, run(t, 0, "migrate", "--print", "--store", url).stdout.String(), script)
	}
	file := fileOf(t, "store: ${UNSET}\ntable: events\n")
	assert.Contains(t, run(t, 0, "migrate", "--print", "--config", file, "--store", "sqlite").stdout.String(), `"events"`)

	dir := filepath.Join(t.TempDir(), "new")
	for line, cause := range map[string]string{
		"--print":                 "which database the SQL is for; give postgres, ",
		"--print --store postgre": "did you mean postgres?",
		"--store postgres":        "not a kind of URL",
		"--store sqlite --format goose --dir DIR":          "--format needs --print",
		"--print --store sqlite --format goose":            "needs --dir",
		"--print --store sqlite --dir DIR":                 "--dir needs",
		"--print --store sqlite --format flyaway":          "did you mean flyway?",
		"--print --store mongodb --format goose --dir DIR": "MongoDB has none",
	} {
		args := strings.Fields("migrate " + line)
		if at := slices.Index(args, "DIR"); at >= 0 {
			args[at] = dir
		}
		assert.Contains(t, run(t, 2, args...).stderr.String(), cause, line)
	}
	assert.NoDirExists(t, dir)

	args := []string{"migrate", "--print", "--store", "postgres", "--format", "goose", "--dir", dir}
	assert.Regexp(t, `^.*_evtoutbox_outbox_format_1.sql\n.*_evtoutbox_outbox_format_2.sql\n$`, run(t, 0, args...).stdout.String())
	assert.Contains(t, run(t, 0, args...).stderr.String(), "nothing to do")
	assert.Contains(t, run(t, 1, append(args, "--no-notify")...).stderr.String(), "format_1.sql, and no file is overwritten")
}
