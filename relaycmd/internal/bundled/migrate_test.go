package bundled_test

import (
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
