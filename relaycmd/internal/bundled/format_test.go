package bundled_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// onFormat1 runs the test on what the first release left, with messages in every state.
// The script is run as a migration tool would. MongoDB's needs mongosh, so its store tests that.
func onFormat1(t *testing.T, kind string, test func(t *testing.T, store string, runScript func(string))) {
	t.Parallel()
	for name, newStore := range map[string]func(testing.TB) string{"sqlite": sqliteURL, "postgres": pgtest.Database} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := newStore(t)
			runScript := func(script string) {
				if name == "sqlite" {
					must(openSQLite(t, store).ExecContext(t.Context(), "BEGIN;\n"+script+"\nCOMMIT;"))
				} else {
					must(openPostgres(t, store).Exec(t.Context(), script))
				}
			}
			runScript(string(must(os.ReadFile(records + "/format-1/" + name + "-" + kind + ".sql"))))
			test(t, store, runScript)
		})
	}
}

func TestCommandsOnAnOutboxOfFormat1(t *testing.T) {
	onFormat1(t, "outbox", func(t *testing.T, store string, runScript func(string)) {
		do := on(t, store)
		do(0, "enqueue", "--id", "new", "--topic", "orders", "--payload", "{}")
		assert.Contains(t, listed(t, store), "new")
		assert.Contains(t, do(0, "show", "behind-retry"), "timed out")
		assert.Contains(t, do(0, "status", "--exact"), "too large")
		assert.Equal(t, "Retried 1 message.\n", do(0, "retry", "skipped"))
		assert.Equal(t, "Discarded 1 message.\n", do(0, "discard", "--all", "--yes"))
		assert.Equal(t, "Cancelled 1 message.\n", do(0, "cancel", "scheduled"))
		assert.Equal(t, "Replayed 1 message.\n", do(0, "replay", "retained"))
		assert.Equal(t, "Purged 1 expired message.\n", do(0, "purge"))
		do(0, "pause", "orders")
		do(0, "resume", "--all")

		assert.Regexp(t, "has format 1.*`evtoutbox migrate`", do(1, "check"))
		assert.Contains(t, do(0, "check", "--migrate"), "the relay will migrate it")
		assert.Regexp(t, "has format 1.*`evtoutbox migrate`", do(1, "relay", "--transport", "stdout:"))

		runScript(do(0, "migrate", "--print", "--from", "1"))
		do(0, "check")
		relay := start(t, relayArgs(store, "stdout:", "--poll=20ms")...)
		relay.prints(`"id":"new"`)
		relay.stop()
	})
}

func TestCommandsOnAnInboxOfFormat1(t *testing.T) {
	onFormat1(t, "inbox", func(t *testing.T, store string, runScript func(string)) {
		do := func(code int, args ...string) string { return on(t, store)(code, append(args, "--table", "inbox")...) }
		require.Contains(t, listed(t, store, "--table", "inbox"), "seen")
		assert.Equal(t, "Retried 1 message.\n", do(0, "retry", "skipped"))
		assert.Equal(t, "Purged 1 expired message.\n", do(0, "purge"))
		assert.Contains(t, do(1, "check", "--migrate"), "is an inbox")
		assert.Contains(t, do(2, "migrate", "--print", "--from", "1"), "add --inbox")

		before := listed(t, store, "--table", "inbox")
		runScript(do(0, "migrate", "--print", "--from", "1", "--inbox"))
		assert.True(t, strings.HasPrefix(do(0, "migrate"), `The inbox "inbox"`))
		assert.Equal(t, before, listed(t, store, "--table", "inbox"))
	})
}
