package bundled_test

import (
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func TestFaithfulFromMigrateToStandardOutput(t *testing.T) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	payloads := [][]byte{everyByte, {}, []byte("{\"n\":9223372036854775807,\"s\":\"\\u0000<é>\"}\n\x1b[2J\u009b\u202e")}
	eachStore(t, func(t *testing.T, store string) {
		for range 2 {
			require.Contains(t, run(t, 0, "migrate", "--store", store).stdout.String(), "is up to date")
		}
		for _, payload := range payloads {
			insert(t, store, payload)
		}
		counts := status(t, store)
		require.Contains(t, counts, "oldest_undelivered_seconds")
		delete(counts, "oldest_undelivered_seconds")
		require.Equal(t, map[string]float64{"scheduled": 0, "pending": 3, "processing": 0, "retrying": 0, "published": 0, "abandoned": 0}, counts)

		relay := start(t, "relay", "--store", store, "--transport", "stdout:", "--retention", "1h").drains(store)
		require.NotContains(t, relay.stderr.String(), "could not")
		require.False(t, strings.ContainsAny(relay.stdout.String(), "\x1b\u009b\u202e"))
		var got [][]byte
		for text := range strings.Lines(relay.stdout.String()) {
			var line struct {
				Topic, Key string
				Payload    *string
				Base64     []byte `json:"payload_base64"`
			}
			require.NoError(t, json.Unmarshal([]byte(text), &line))
			require.Equal(t, "orders k", line.Topic+" "+line.Key)
			if line.Payload != nil {
				line.Base64 = []byte(*line.Payload)
			}
			got = append(got, line.Base64)
		}
		require.Equal(t, payloads, got)
		require.Regexp(t, `published +3\n(?s:.*)oldest undelivered +none`, run(t, 0, "status", "--store", store).stdout.String())
	})
}

func TestResilientMissingOutboxExitsOneWithTheRemedy(t *testing.T) {
	eachStore(t, func(t *testing.T, store string) {
		run(t, 0, "migrate", "--store", store, "--table", "another")
		run(t, 0, "status", "--store", store, "--table", "another")
		for _, args := range [][]string{{"status"}, {"relay", "--transport", "stdout:"}} {
			c := run(t, 1, append(args, "--store", store)...)
			require.Contains(t, c.stderr.String(), "evtoutbox migrate")
			require.Empty(t, c.stdout.String())
		}
	})
}

func TestRemediesDoNotMakeAnOutboxOfAnInbox(t *testing.T) {
	eachStore(t, func(t *testing.T, store string) {
		require.Contains(t, run(t, 0, "migrate", "--store", store, "--table", "another").stdout.String(), `The outbox "another"`)
		require.Contains(t, run(t, 1, "status", "--store", store, "--table", "inbox").stderr.String(), "migrate --inbox")

		opened, err := newConnector().OpenStore(connect.StoreSettings{Address: at(store), Inbox: true}, connect.Tune)
		require.NoError(t, err)
		defer opened.Close()
		require.ErrorContains(t, opened.Check(t.Context()), "migrate --inbox")

		require.Contains(t, run(t, 0, "migrate", "--store", store, "--inbox").stdout.String(), `The inbox "inbox"`)
		require.Contains(t, run(t, 1, "status", "--store", store).stderr.String(), `an inbox is named "inbox"`)
		require.Contains(t, run(t, 0, "migrate", "--store", store, "--table", "inbox").stdout.String(), `The inbox "inbox"`)
		require.Contains(t, run(t, 1, "migrate", "--store", store, "--table", "inbox", "--inbox=false").stderr.String(), `of kind "inbox"`)
	})
}

func TestResilientUnknownPostgresParameterExitsOneWithTheRemedy(t *testing.T) {
	store, err := url.Parse(pgtest.Database(t))
	require.NoError(t, err)
	query := store.Query()
	query.Set("colour", "red")
	store.RawQuery = query.Encode()
	for _, args := range [][]string{{"migrate"}, {"status"}, {"relay", "--transport", "stdout:"}} {
		require.Contains(t, run(t, 1, append(args, "--store", store.String())...).stderr.String(), "take that parameter out of the URL")
	}
}

func TestAMissingSQLiteFileIsNotCreated(t *testing.T) {
	dir := t.TempDir()
	store := "sqlite:" + filepath.Join(dir, "app.db")
	require.Contains(t, run(t, 1, "status", "--store", store).stderr.String(), "does not exist")
	require.Contains(t, run(t, 1, "relay", "--store", store, "--transport", "stdout:").stderr.String(), "does not exist")
	script := run(t, 0, "migrate", "--store", store, "--print").stdout.String()
	made, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, made)

	db := openSQLite(t, store)
	_, err = db.ExecContext(t.Context(), script)
	require.NoError(t, err)
	run(t, 0, "status", "--store", store)
	var journal string
	require.NoError(t, db.QueryRowContext(t.Context(), "PRAGMA journal_mode").Scan(&journal))
	require.Equal(t, "delete", journal, "status changes nothing")
}

func TestPrintedMigrationsMakeAPostgresOutbox(t *testing.T) {
	store := pgtest.Database(t)
	names := []string{"--store", store, "--schema", "Billing-EU", "--table", "order"}
	script := run(t, 0, append([]string{"migrate", "--print", "--no-notify"}, names...)...).stdout.String()
	require.NotContains(t, script, "evtoutbox_notify")
	_, err := openPostgres(t, store).Exec(t.Context(), script)
	require.NoError(t, err)
	run(t, 0, append([]string{"status"}, names...)...)
}

func TestResilientDatabaseDownAtStart(t *testing.T) {
	for name, newStore := range map[string]func(testing.TB) string{"postgres": pgtest.Database, "mongodb": mongotest.Database} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			direct := newStore(t)
			store, proxy := behindProxy(t, direct)
			if name == "mongodb" {
				store += "&serverSelectionTimeoutMS=300"
			}
			run(t, 1, "status", "--store", store)
			run(t, 1, "migrate", "--store", store)
			args := []string{"relay", "--migrate", "--store", store, "--transport", "stdout:"}
			stopped, relay := start(t, args...), start(t, args...)
			stopped.prints("waiting for the store")
			stopped.stop()
			relay.prints("waiting for the store")

			proxy.Restore()
			relay.prints("relay starting")
			insert(t, direct, []byte("hello"))
			relay.prints(`"payload":"hello"`)
			relay.stop()
		})
	}
}

func TestResilientWrongPasswordExitsOne(t *testing.T) {
	eachStore(t, func(t *testing.T, store string) {
		if strings.HasPrefix(store, "sqlite:") {
			return
		}
		store = withLogin(t, store, "nobody", hidden)
		for _, args := range [][]string{{"status"}, {"migrate"}, {"relay", "--transport", "stdout:"}, {"relay", "--migrate", "--transport", "stdout:"}} {
			c := run(t, 1, append(args, "--store", store)...)
			require.Contains(t, c.stderr.String(), "password")
			require.NotContains(t, c.String(), hidden)
		}
	})
}

func TestPromptThroughAPoolerNeedsAWakeURL(t *testing.T) {
	t.Parallel()
	direct := pgtest.Database(t)
	args := []string{"relay", "--migrate", "--store", pgtest.PgBouncer(t, direct), "--transport", "stdout:", "--poll", "1h"}
	relay := start(t, args...)
	relay.prints("--wake-url")
	relay.stop()

	relay = start(t, append(args, "--wake-url", direct)...)
	relay.prints("relay starting")
	for _, payload := range []string{"first", "second"} {
		insert(t, direct, []byte(payload))
		relay.prints(payload)
	}
	require.NotContains(t, relay.stop().stderr.String(), "WARN")
}
