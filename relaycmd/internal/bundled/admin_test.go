package bundled_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// stuck returns an outbox in which a1 and b1 are abandoned, a2 waits behind a1, and
// later is scheduled.
func stuck(t *testing.T, store string) string {
	filled(t, store,
		`{"id":"a1","topic":"orders","key":"a","payload":"1"}`, `{"id":"a2","topic":"orders","key":"a","payload":"2"}`,
		`{"id":"b1","topic":"bills","key":"b","payload":"3"}`, `{"id":"later","topic":"orders","payload":"4","deliver_after":"1h"}`)
	relay := start(t, "relay", "--store", store, "--transport", newEndpoint(t, http.StatusUnprocessableEntity).URL)
	relay.until(func() bool { return status(t, store)["abandoned"] == 2 })
	relay.stop()
	return store
}

func TestAbandonedMessagesAreFoundAndRepaired(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		do := on(t, stuck(t, store))
		report := do(0, "status")
		assert.Regexp(t, `\norders +1 +1 +0 +0 +0 +1 `, report)
		assert.Regexp(t, `\na +1 +a1 +abandoned +.*`+refusalText, report)
		assert.Regexp(t, `ABANDONED +ERROR\n2 +.*`+refusalText, report)
		assert.Contains(t, do(0, "status", "--json", "--details", "--topic", "bills"), `"abandoned_by_error":[{"count":1,`)
		assert.Contains(t, do(1, "status", "--max-abandoned", "1"), "2 messages abandoned")
		assert.Contains(t, do(1, "status", "--max-age", "0s"), "--max-age is 0s")
		do(0, "status", "--max-abandoned", "2", "--max-age", "1h", "--exact")
		assert.Regexp(t, `waits behind +a1, which is abandoned \(permanent\) and holds its key`, do(0, "show", "a2"))
		assert.Contains(t, do(1, "show", "nothing"), "no such message")

		ids := func(args ...string) (ids []string) {
			for line := range strings.Lines(do(0, append([]string{"list", "--json"}, args...)...)) {
				ids = append(ids, decode[struct{ ID string }](t, line).ID)
			}
			return ids
		}
		assert.Equal(t, []string{"a1", "b1"}, ids("--error", refusalText))
		assert.Equal(t, []string{"a2", "later"}, ids("--status", "Pending,scheduled", "--since", "1h"))
		assert.Equal(t, []string{"a1", "a2"}, ids("--key", "a", "--topic", "orders"))
		assert.Empty(t, ids("--before", "1h"))
		position := strings.Fields(run(t, 0, "list", "--store", store, "--limit", "3").stderr.String())[7]
		assert.Equal(t, []string{"later"}, ids("--after", strings.TrimSuffix(position, ",")))

		assert.Equal(t, "Would retry 2 messages.\n", do(0, "retry", "--all", "--dry-run"))
		assert.Contains(t, do(2, "discard", "--topic", "bills"), "would delete 1 undelivered message for good")
		assert.Len(t, ids("--status", "abandoned"), 2)
		assert.Contains(t, run(t, 0, "discard", "--store", store, "--topic", "bills", "--yes").stderr.String(), "id=b1")
		assert.Equal(t, "Cancelled 1 message.\n", do(0, "cancel", "later"))
		mixed := do(1, "retry", "a2", "a1", "b1", "a1")
		assert.Contains(t, mixed, "Retried 1 message.\nNot changed: a2: it is pending, and retry applies to")
		assert.Contains(t, mixed, "Not changed: b1: no message has this ID")

		healthy := newEndpoint(t, 0)
		relay := start(t, "relay", "--store", store, "--transport", healthy.URL, "--retention", "1h", "--poll", "50ms")
		relay.until(func() bool { return status(t, store)["published"] == 2 })
		assert.JSONEq(t, `{"action":"replay","dry_run":false,"changed":2,"unchanged":[]}`, do(0, "replay", "a2", "a1", "--json"))
		relay.until(healthy.has(4))
		relay.stop()
		assert.Equal(t, []string{"a1", "a2", "a1", "a2"}, healthy.ids())
	})
}

func TestDiscardAsksAndDeletesOnlyWhatItCounted(t *testing.T) {
	t.Parallel()
	store := stuck(t, sqliteURL(t))
	ask := func() (*command, io.WriteCloser) {
		keys, keyboard := io.Pipe()
		t.Cleanup(func() { _ = keyboard.Close() })
		c := startIn(t, cli.Process{Stdin: keys, StdinIsTerminal: true}, "discard", "--store", store, "--status", "abandoned,pending")
		c.prints("Delete 3 undelivered messages")
		return c, keyboard
	}
	declined, keyboard := ask()
	fmt.Fprintln(keyboard)
	declined.exits(1)
	interrupted, _ := ask()
	interrupted.cancel()
	interrupted.exits(1)

	accepted, keyboard := ask()
	on(t, store)(0, "enqueue", "--id", "newcomer", "--topic", "orders", "--payload", "")
	fmt.Fprint(keyboard, "Y\r\n")
	require.Equal(t, "Discarded 3 messages.\n", accepted.exits(0).stdout.String())
	on(t, store)(0, "show", "newcomer")
}

func TestPauseAndResumeSayWhatChanged(t *testing.T) {
	t.Parallel()
	store := outboxWith(t, "")
	do := on(t, store)
	assert.Equal(t, "Would pause orders.\n", do(0, "pause", "orders", "--dry-run"))
	assert.Equal(t, "Paused orders.\n", do(0, "pause", "--topic", "orders"))
	assert.Contains(t, run(t, 0, "pause", "--store", store, "--exact-topic", "order*").stderr.String(), "No stored message has the topic order*")
	assert.Contains(t, do(0, "status"), "Paused topics: order*, orders\n")
	assert.Equal(t, "Orders was not paused.\nStill paused: order*, orders.\n", do(0, "resume", "Orders"))
	assert.JSONEq(t, `{"dry_run":false,"changed":["order*","orders"],"unchanged":[],"paused_topics":[]}`, do(0, "resume", "--all", "--json"))
	assert.NotContains(t, do(0, "status"), "Paused")
}

func TestStatusWatchFollowsTheOutbox(t *testing.T) {
	t.Parallel()
	store := outboxWith(t, "")
	watch := start(t, "status", "--store", store, "--watch", "--json", "--interval", "10ms", "--max-age", "0s")
	watch.prints(`"pending":1`)
	insert(t, store, []byte("more"))
	watch.prints(`"pending":2`)
	watch.stop()
}

func TestTerminalEscapesStayText(t *testing.T) {
	t.Parallel()
	const escapes = "\x1b[2J\u009b\u202e\r\a"
	store := outboxWith(t, "")
	_, err := openSQLite(t, store).ExecContext(t.Context(),
		"UPDATE outbox SET id = 'id' || ?1, topic = ?1, ordering_key = ?1, payload = CAST(?1 AS BLOB), headers = json_object('h', ?1)", escapes)
	require.NoError(t, err)
	relay := start(t, "relay", "--store", store, "--transport", "stdout:")
	relay.until(func() bool { return status(t, store)["abandoned"] == 1 })
	require.False(t, strings.ContainsAny(relay.stop().String(), "\x1b\u009b\u202e\r\a"))

	id := "id" + escapes
	for _, args := range [][]string{
		{"status"}, {"status", "--json", "--details"}, {"list"}, {"list", "--json", "--payloads"},
		{"show", id}, {"show", id, "--json"}, {"show", id, "--raw"}, {"replay", id}, {"show", "no" + id},
	} {
		c := startIn(t, cli.Process{StdoutIsTerminal: true}, append(args, "--store", store)...)
		<-c.ended
		assert.Regexp(t, `\\(x|u00)1b\[2J`, c.String(), args[0])
		assert.False(t, strings.ContainsAny(c.String(), "\x1b\u009b\u202e\r\a"), "%q", c)
	}
}

func TestFaithfulFromEnqueueToShowAndBack(t *testing.T) {
	t.Parallel()
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	const exactJSON = `{ "z":9223372036854775807, "a" : "\u0000<é>\ud800", "z":1.50 }`
	want := map[string]string{"json": exactJSON, "text": "line\n\"é\"", "binary": string(everyByte), "empty": "", "file": string(everyByte)}
	eachStore(t, func(t *testing.T, store string) {
		do := on(t, filled(t, store,
			"\ufeff"+`{"id":"json","topic":"t","payload": `+exactJSON+" }\r", "",
			`{"ID":"text","Topic":"t","key":42,"priority":"7","headers":{"h":"é"},"payload":"line\n\"é\""}`,
			`{"id":"binary","topic":"t","payload_base64":"`+base64.StdEncoding.EncodeToString(everyByte)+`"}`,
			`{"id":"empty","topic":"t","key":null,"payload":""}`))
		do(0, "enqueue", "--id", "file", "--topic", "t", "--header", "A: b=c", "--payload-file", fileOf(t, string(everyByte)))
		assert.Contains(t, do(0, "show", "text", "--json"), `"key":"42","headers":{"h":"é"},"priority":7,`)
		assert.Contains(t, do(0, "show", "file", "--json"), `"headers":{"A":"b=c"}`)

		saved := do(0, "list", "--json", "--payloads")
		do(0, "discard", "--status", "pending", "--yes")
		assert.Equal(t, "json\ntext\nbinary\nempty\nfile\n", piped(t, saved, 0, "enqueue", "--store", store).stdout.String())
		for id, payload := range want {
			assert.Equal(t, payload, do(0, "show", id, "--raw"), id)
		}
		assert.Equal(t, len(want), strings.Count(piped(t, saved, 0, "enqueue", "--store", store, "--json").stdout.String(), `"duplicate":true`))
	})
}

func TestAtomicEnqueueNamesTheBadLine(t *testing.T) {
	t.Parallel()
	const good = `{"topic":"t","payload":1}` + "\n"
	eachStore(t, func(t *testing.T, store string) {
		filled(t, store, `{"id":"taken","topic":"t","payload":1}`)
		c := piped(t, strings.Repeat(good, 502)+"\n"+`{"id":"taken","topic":"other","payload":1}`, 1, "enqueue", "--store", store)
		assert.Contains(t, c.stderr.String(), "line 504: message ID conflict")
		assert.Empty(t, c.stdout.String())
		assert.InDelta(t, 1, status(t, store)["pending"], 0)
	})
	store := filled(t, sqliteURL(t))
	for line, cause := range map[string]string{
		`{"topic":"t",`:                                     "it is not JSON",
		`[{"topic":"t","payload":1}]`:                       "must be a JSON object",
		`{"topic":"t","payload":1} {}`:                      "it is not JSON",
		`{"topic":"t"}`:                                     "no payload",
		`{"payload":1}`:                                     "Topic is required",
		`{"topic":"t","paylaod":1}`:                         "did you mean payload?",
		`{"topic":"t","payload":1,"payload_base64":""}`:     "payload is given twice",
		`{"topic":"t","payload":"\ud800"}`:                  "surrogate",
		"{\"topic\":\"t\",\"payload\":\"\xe9\"}":            "not UTF-8",
		`{"topic":"t","payload_base64":"!"}`:                "standard base64",
		`{"topic":"t","payload":1,"priority":1.5}`:          "whole number",
		`{"topic":"t","payload":1,"headers":{"a":[]}}`:      "must be a string",
		`{"topic":"t","payload":1,"deliver_after":"01/02"}`: "with its zone",
	} {
		assert.Regexp(t, "line 2: .*"+cause, piped(t, good+line, 1, "enqueue", "--store", store).stderr.String())
	}
	assert.Zero(t, status(t, store)["pending"])
	startIn(t, cli.Process{StdinIsTerminal: true}, "enqueue", "--store", store).exits(2)
}

func TestAnInboxIsAdministeredButNotDrained(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		do := on(t, store)
		assert.Contains(t, do(0, "migrate", "--inbox"), `"inbox" in`)
		do(0, "pause", "orders", "--table", "inbox")
		assert.Contains(t, do(0, "status", "--table", "inbox"), "Paused topics: orders")
		assert.Contains(t, do(0, "retry", "--all", "--table", "inbox"), "Retried 0 messages")
		for _, args := range [][]string{{"relay", "--transport", "stdout:"}, {"check"}, {"enqueue", "--topic", "t", "--payload", ""}} {
			assert.Contains(t, do(1, append(args, "--table", "inbox")...), "is an inbox")
		}
		assert.Contains(t, do(1, "relay", "--migrate", "--transport", "stdout:", "--table", "inbox"), `of kind "inbox"`)
	})
}

func TestStatusBlamesOnlyTheFirstMessageOnAKey(t *testing.T) {
	t.Parallel()
	store := filled(t, sqliteURL(t), `{"id":"first","topic":"t","key":"k","payload":1}`)
	do := on(t, store)
	abandon := func(count float64, flags ...string) {
		relay := start(t, append([]string{"relay", "--store", store, "--transport", newEndpoint(t, http.StatusUnprocessableEntity).URL}, flags...)...)
		relay.until(func() bool { return status(t, store)["abandoned"] == count })
		relay.stop()
	}
	abandon(1, "--skip-abandoned")
	do(0, "enqueue", "--id", "second", "--topic", "t", "--key", "k", "--payload", "2")
	abandon(2)
	assert.Regexp(t, `\nk +0 +second `, do(0, "status"))

	do(0, "retry", "first") // It is back at the head of the line, and free to go.
	assert.NotContains(t, do(0, "status"), "BLOCKED KEY")
}

func TestReplayOfASeenIDSaysWhyNot(t *testing.T) {
	t.Parallel()
	store := sqliteURL(t)
	do := on(t, store)
	do(0, "migrate", "--inbox")
	db := openSQLite(t, store)
	inbox, err := sqlite.NewInbox(db, sqlite.InboxConfig{})
	require.NoError(t, err)
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = inbox.MarkSeen(t.Context(), tx, "m1")
	require.NoError(t, err)
	require.NoError(t, tx.Commit())
	assert.Contains(t, do(1, "replay", "--table", "inbox", "m1"), "only marked as seen")
}
