package sqlite_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func repeated(text string, times int) string {
	return fmt.Sprintf("replace(hex(zeroblob(%d)), '00', '%s')", times, text)
}

func manyHeaders(count int) string {
	return fmt.Sprintf(`(WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < %d)
		SELECT json_group_object('h' || n, '') FROM series)`, count)
}

// Each is one column of a row that is good otherwise, and the rest of its error.
var guardCases = []struct{ column, value, fault string }{
	{"id", "''", "must be 1 to 255 bytes"},
	{"id", "NULL", "must be 1 to 255 bytes"},
	{"id", "x'41'", "must be 1 to 255 bytes of text"},
	{"id", "' a'", "must have no control"},
	{"id", "'a' || char(0) || 'b'", "must have no control"},
	{"id", repeated("i", 255), ""},
	{"topic", "NULL", "must be 1 to 255 bytes"},
	{"topic", repeated("é", 128), "must be 1 to 255 bytes"},
	{"topic", "'t' || char(10)", "must have no control"},
	{"topic", "'t' || char(127)", "must have no control"},
	{"topic", "'é €-' || char(160)", ""},
	{"ordering_key", repeated("k", 256), "must be null or at most 255"},
	{"ordering_key", "x'41'", "must be null or at most 255 bytes of text"},
	{"ordering_key", "'k '", "must have no control"},
	{"ordering_key", "'a' || char(133) || 'b'", "must have no control"},
	{"ordering_key", "''", ""},
	{"ordering_key", "42", ""},
	{"priority", "'high'", "must be a whole number"},
	{"priority", "32768", "must be a whole number"},
	{"priority", "'-32768'", ""},
	{"deliver_after", "'2026-01-01'", "must be null or whole Unix"},
	{"deliver_after", "1700000000000000", "must be null or whole Unix"},
	{"deliver_after", "1700000000000.0", ""},
	{"payload", "NULL", "must be a blob or text"},
	{"payload", "1.5", "must be a blob or text"},
	{"payload", "zeroblob(8388607)", "must leave the whole message"},
	{"headers", "'not JSON'", "must be a JSON object"},
	{"headers", `'["a"]'`, "must be a JSON object"},
	{"headers", `'{"a": null}'`, "must be a JSON object"},
	{"headers", `'{"a": {}}'`, "must be a JSON object"},
	{"headers", `'{"a b": ""}'`, "must have names that are HTTP tokens"},
	{"headers", `'{"": ""}'`, "must have names that are HTTP tokens"},
	{"headers", `'{"OUTBOX-Id": ""}'`, "must have no name that begins"},
	{"headers", `'{"a": "", "A": ""}'`, "must have names that differ"},
	{"headers", `'{"a": "x\ty"}'`, "must have values with no control"},
	{"headers", `'{"a": "x\u0000y"}'`, "must have values with no control"},
	{"headers", `'{"a": "x "}'`, "must have values with no control"},
	{"headers", "json_object('a', " + repeated("x", 32768) + ")", "must hold at most 32768"},
	{"headers", manyHeaders(129), "must have at most 128"},
	{"headers", manyHeaders(128), ""},
	{"headers", "json_object('a', " + repeated("x", 32767) + ")", ""},
	{"headers", `'{"!#$%&''*+-.^_|~": "é \"x\" \\u0000", "e": ""}'`, ""},
	{"headers", "'null'", ""},
	{"headers", "'{}'", ""},
}

func checkGuard(t *testing.T, store evtoutbox.Store, run func(statement string) error) {
	accepted := 0
	for _, c := range guardCases {
		row := map[string]string{"topic": "'t'", "payload": "''"}
		row[c.column] = c.value
		var columns, values string
		for column, value := range row {
			columns, values = columns+", "+column, values+", "+value
		}
		// OR IGNORE is how a constraint's refusal would go unheard.
		err := run(fmt.Sprintf("INSERT OR IGNORE INTO outbox (%s) VALUES (%s)", columns[1:], values[1:]))
		if c.fault == "" {
			accepted++
			assert.NoError(t, err, c.value)
		} else {
			assert.ErrorContains(t, err, "invalid message: "+c.column+" "+c.fault, c.value)
		}
	}
	msgs := claim(t, store, evtoutbox.ClaimRequest{Limit: 100}).Messages()
	require.Len(t, msgs, accepted)
	for _, msg := range msgs {
		require.NoError(t, msg.Invalid)
		require.NoError(t, msg.Validate())
	}
}

func TestBoundedRowsAreRefusedByTheDatabase(t *testing.T) {
	store, db, _ := newOutbox(t)
	checkGuard(t, store, func(statement string) error {
		_, err := db.ExecContext(t.Context(), statement)
		return err
	})
}

func TestBoundedRowsFromTheSQLiteShellAreRefused(t *testing.T) {
	store, _, path := newOutbox(t)
	checkGuard(t, store, func(statement string) error {
		if output, err := shell(t, path, statement).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
}
