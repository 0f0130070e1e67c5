//go:build unix

package adopt

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/debeziumtest"
	"github.com/evtoutbox/outbox/transports/kafka/debezium"
)

const (
	outboxColumns = "(id varchar(300), aggregatetype varchar(300), aggregateid varchar(300), payload text"
	insertRow     = "INSERT INTO outbox (id, aggregatetype, aggregateid, payload) VALUES "
)

// columnsOf decodes what the trigger copied, with NULL for a dash.
func columnsOf(t *testing.T, msg evtoutbox.Message) (values []string) {
	for _, entry := range strings.Split(msg.Headers[debezium.ColumnsHeader], ",")[1:] {
		value, err := []byte("NULL"), error(nil)
		if entry != "-" {
			value, err = base64.StdEncoding.Strict().DecodeString(entry)
		}
		require.NoError(t, err)
		values = append(values, string(value))
	}
	return values
}

func TestDebeziumsRowsAreCopiedWhateverTheyHold(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r *rig) {
		r.exec("CREATE TABLE outbox " + outboxColumns + ", note text)" + r.pick("", " CHARACTER SET utf8mb4"))
		r.exec(insertRow + "('earlier', 'order', 'k', 'p')")
		file := r.connectorFile("transforms.outbox.table.fields.additional.placement", "note:header")
		r.runScript(r.must("adopt", "--debezium", file, "--print"))
		installed := r.installed()
		r.adopt("--debezium", file)
		assert.Equal(t, installed, r.installed())

		long := strings.Repeat("é", 200)
		hashed := func(key string) string { return fmt.Sprintf("sha256-%x", sha256.Sum256([]byte(key))) }
		rows := []struct {
			id, route, key, payload any
			keepsID                 bool
			topic, storedKey        string
		}{
			{"a", "order", "k😀", "{ }\n", true, "outbox.event.order", "k😀"},
			{"a", "order", "k", "again", false, "outbox.event.order", "k"},
			{nil, nil, nil, nil, false, debezium.Unroutable, ""},
			{"", "", "", "", false, "outbox.event.", hashed("")},
			{long, long, long, long, false, debezium.Unroutable, hashed(long)},
			{"a\t", "a ", "\u0085", "p", false, debezium.Unroutable, hashed("\u0085")},
		}
		for _, row := range rows {
			r.exec(insertRow+"($1, $2, $3, $4)", row.id, row.route, row.key, row.payload)
		}
		stored := r.stored()
		require.Len(t, stored, len(rows))
		text := func(value any) string { return strings.Replace(fmt.Sprint(value), "<nil>", "NULL", 1) }
		for i, row := range rows {
			msg := stored[i].Message
			require.NoError(t, msg.Validate())
			assert.Equal(t, []any{row.keepsID, row.topic, row.storedKey}, []any{msg.ID == row.id, msg.Topic, msg.Key}, "row %d", i)
			assert.Equal(t, []string{text(row.id), text(row.key), text(row.route), "NULL"}, columnsOf(t, msg), "row %d", i)
			payload, given := row.payload.(string)
			assert.Equal(t, payload, string(msg.Payload))
			assert.Equal(t, given, strings.HasPrefix(msg.Headers[debezium.ColumnsHeader], "+"))
		}

		r.exec("DELETE FROM evtoutbox")
		note := strings.Repeat("n", 40_000)
		r.exec("INSERT INTO outbox VALUES ('b', 'order', NULL, 'p', $1)", note)
		assert.Empty(t, r.drain())
		var kept strings.Builder
		for _, record := range r.stored() {
			assert.Contains(t, record.LastError, "32768 bytes")
			kept.Write(record.Payload)
		}
		assert.Equal(t, 1, strings.Count(kept.String(), note), "the long column is kept")

		r.exec("DELETE FROM evtoutbox")
		r.exec("ALTER TABLE outbox " + r.pick("ALTER payload TYPE varchar", "MODIFY payload longtext"))
		r.exec(insertRow + "('c', 'order', NULL, repeat('p', 8388600))")
		assert.Empty(t, r.drain())
		assert.Contains(t, r.stored()[0].LastError, "8388608")

		r.exec("DELETE FROM evtoutbox")
		r.adopt("--debezium", file, "--undo")
		_, stderr, code := r.run("adopt", "--debezium", file, "--undo")
		assert.Zero(t, code)
		assert.Contains(t, stderr, "nothing to undo")
		r.exec(insertRow + "('later', 'order', 'k', 'p')")
		assert.Empty(t, r.stored())
	})
}

func TestAWriterNeedsNoPrivilegeAndItsSettingsChangeNothing(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r *rig) {
		r.exec("CREATE TABLE outbox " + outboxColumns + ", n " + r.pick("serial", "int AUTO_INCREMENT") + " PRIMARY KEY, " +
			r.pick("local timestamp, zoned timestamptz)", "local datetime(6), zoned timestamp(6) NULL) CHARACTER SET latin1 AUTO_INCREMENT = 70"))
		r.adopt("--debezium", r.connectorFile("transforms.outbox.table.fields.additional.placement", "local:header,zoned:header"))
		name, userURL := r.newUser()
		r.exec("GRANT INSERT, DELETE ON outbox TO " + name + r.pick("; GRANT USAGE ON outbox_n_seq TO "+name, ""))

		tx, err := debeziumtest.Open(t, userURL).BeginTx(t.Context(), nil)
		require.NoError(t, err)
		defer tx.Rollback()
		exec := func(statement string) int64 {
			result, err := tx.ExecContext(t.Context(), statement)
			require.NoError(t, err)
			key, _ := result.LastInsertId() // PostgreSQL has none.
			return key
		}
		exec(r.pick(`SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'German'; SET bytea_output = 'escape'; SET search_path = ''; SET standard_conforming_strings = off;
			CREATE TEMP TABLE evtoutbox (id text)`, "SET time_zone = '+05:45', sql_mode = 'ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES', NAMES latin1"))
		table, accent := r.pick("public.outbox", "outbox"), r.pick("'é'", "x'e9'")
		insert := "INSERT INTO " + table + " (id, aggregatetype, aggregateid, payload, local, zoned) VALUES ('a', 'order', " + accent + ", " + accent +
			", '2001-09-09 01:46:40.000001', '2001-09-09 07:31:40.5')"
		keys := []int64{exec(insert), exec(insert)}
		if !r.isPostgres {
			var last, warnings int64
			require.NoError(t, tx.QueryRowContext(t.Context(), "SELECT LAST_INSERT_ID(), @@warning_count").Scan(&last, &warnings))
			assert.Equal(t, []int64{70, 71, 71, 0}, append(keys, last, warnings))
		}
		exec("DELETE FROM " + table)
		require.NoError(t, tx.Commit())

		sent := r.drain()
		require.Equal(t, map[string][]string{"é": {"é", "é"}}, payloadsByKey(sent))
		assert.Equal(t, []string{"a", "é", "order", "1000000000000001", "1000000000500000"}, columnsOf(t, sent[1]))
	})
}

func TestARefusalChangesNothing(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r *rig) {
		r.exec("CREATE TABLE outbox " + outboxColumns + ")")
		r.createEvents(", status varchar(9)")
		r.exec("INSERT INTO events (type, body, status) VALUES ('t', 'p', 'NEW'), ('t', 'p', 'STUCK')")
		name, userURL := r.newUser()
		r.exec("GRANT SELECT ON " + r.pick("ALL TABLES IN SCHEMA public", r.database()+".*") + " TO " + name)
		schema, before := r.pick("public", r.database()), r.installed()
		connector := func(more ...string) []string { return []string{"--debezium", r.connectorFile(more...)} }
		for _, refusal := range []struct {
			args []string
			code int
			says string
		}{
			{nil, 2, "--debezium FILE"},
			{[]string{"--debezium", t.TempDir() + "/missing"}, 2, "no such file"},
			{append(connector(), "--table", "outbox"), 2, "was not made by evtoutbox.*migrate.*--table evtoutbox"},
			{append(connector(), "--table", "absent"), 1, "evtoutbox migrate"},
			{append(connector(), "--key-column", "id"), 2, "--key-column is for a hand-made table"},
			{append(connector(), "--from", "events"), 2, "does not capture"},
			{append(connector(), "--store", userURL), 1, r.pick("needs membership of", "INSERT command denied.*cannot adopt")},
			{connector("value.converter", "io.confluent.connect.avro.AvroConverter"), 2, "value.converter"},
			{connector("transforms.outbox.table.field.event.key", "absent"), 2, `"absent", which the table lacks`},
			{connector("table.include.list", schema+".*outbox"), 2, "evtoutbox's own and would make Debezium fail"},
			{connector("table.include.list", schema+".absent"), 2, "sees no table"},
			{connector("connector.class", "io.debezium.connector."+r.pick("mysql.MySqlConnector", "postgresql.PostgresConnector")), 2, "the connector is for"},
			{eventFlags(), 2, "say which rows are unsent"},
			{eventFlags("--delete-sent", "--from", "evtoutbox"), 2, "evtoutbox's own"},
			{eventFlags("--delete-sent", "--from", "event"), 2, "did you mean events"},
			{eventFlags("--delete-sent", "--key-column", "aggregate"), 2, "did you mean aggregate_id"},
			{eventFlags("--delete-sent", "--topic", "shop"), 2, "one \\*"},
			{eventFlags("--sent-column", "status"), 2, "give its statuses"},
			{eventFlags("--sent-column", "id"), 2, "another use"},
			{eventFlags("--sent-column", "status", "--sent-value", "SENT", "--unsent-value", "NEW"), 1, `also holds \["STUCK"\]`},
			{[]string{"--from", "outbox", "--topic", "t", "--payload-column", "payload", "--delete-sent"}, 2, "--order-column"},
		} {
			stdout, stderr, code := r.run("adopt", append(refusal.args, "--writers-lock-first")...)
			assert.Regexp(t, refusal.says, stderr)
			assert.Equal(t, refusal.code, code, stderr)
			assert.Empty(t, stdout)
		}
		assert.Equal(t, before, r.installed())
		assert.Empty(t, r.stored())

		r.must("migrate", "--table", "second")
		r.adopt(append(connector(), "--table", "second")...)
		_, stderr, _ := r.run("adopt", append(connector(), "--writers-lock-first")...)
		assert.Contains(t, stderr, "forwarded to another outbox")
	})
}
