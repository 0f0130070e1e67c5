//go:build unix

package adopt

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
)

func (r *rig) createEvents(moreColumns string) {
	r.exec("CREATE TABLE events (id " + r.pick("bigserial", "bigint AUTO_INCREMENT") + " PRIMARY KEY, aggregate_id text, type text, body " + r.pick("text", "longtext") + moreColumns + ")")
}

func eventFlags(more ...string) []string {
	return append([]string{"--from", "events", "--topic-column", "type", "--key-column", "aggregate_id", "--payload-column", "body"}, more...)
}

const insertEvent = "INSERT INTO events (aggregate_id, type, body) VALUES "

func TestAHandMadeTableLosesDoublesAndReordersNothing(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r *rig) {
		r.createEvents(", sent_at timestamp NULL")
		flags := eventFlags("--sent-column", "sent_at", "--id-column", "id", "--id-prefix", "events-", "--writers-lock-first")
		var backlog, rows []string
		for n := range 2100 { // More than a batch.
			backlog, rows = append(backlog, fmt.Sprint(n)), append(rows, fmt.Sprintf("('backlog', 'orders', '%d')", n))
		}
		r.exec(insertEvent + strings.Join(rows, ","))
		r.exec("UPDATE events SET sent_at = now() WHERE body = '0'")
		r.exec("UPDATE events SET type = type WHERE body = '1'") // In PostgreSQL it now lies behind later rows.
		w := r.startWriters(func(ctx context.Context, tx *sql.Tx, key, payload string) error {
			_, err := tx.ExecContext(ctx, r.sql(insertEvent+"($1, 'orders', $2)"), key, payload)
			return err
		})
		w.goOn()

		slow := r.begin(insertEvent + "('slow', 'orders', '0')")
		var adoptions sync.WaitGroup
		defer adoptions.Wait()
		for range 2 {
			adoptions.Go(func() {
				_, stderr, code := r.run("adopt", flags...)
				assert.Zero(t, code, stderr)
			})
		}
		r.awaitALockWait()
		// Were this writer behind the long transaction, it would never return.
		r.exec(insertEvent + "('meanwhile', 'orders', '0')")
		require.NoError(t, slow.Commit())
		adoptions.Wait()
		w.goOn()

		assert.NotContains(t, r.adopt(flags...), "Copied")
		r.adopt("--from", "events", "--undo")
		w.goOn()
		assert.Contains(t, r.adopt(flags...), "Copied")
		w.goOn()

		want := w.stop()
		want["backlog"], want["slow"], want["meanwhile"] = backlog[1:], []string{"0"}, []string{"0"}
		sent := r.drain()
		assert.Equal(t, want, payloadsByKey(sent))
		assert.True(t, slices.ContainsFunc(sent, func(m evtoutbox.Message) bool { return m.ID == "events-2" && string(m.Payload) == "1" }))
		assert.Empty(t, r.stored())
		assert.Empty(t, r.texts("SELECT id FROM events WHERE sent_at IS NULL"), "the old relay would send these again")
	})
}

func TestEachWayOfMarkingRowsAsSent(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r *rig) {
		for _, way := range []struct{ column, sent, isUnsent, flags string }{
			{"boolean NOT NULL DEFAULT false", "true", "NOT done", "--sent-column done"},
			{"bigint", "1700000000", "done IS NULL", "--sent-column done"},
			{"varchar(9) DEFAULT 'NEW' CHECK (done IN ('NEW', 'SENT', 'SKIPPED'))", "'SKIPPED'", "done = 'NEW'", "--sent-column done --sent-value SENT --sent-value SKIPPED --unsent-value NEW"},
			{"int", "", "true", "--delete-sent"},
		} {
			before := r.installed()
			r.createEvents(", done " + way.column)
			write := func(body string) {
				r.exec(insertEvent + "('k', 'placed', '" + body + "')")
				if way.sent != "" {
					r.exec("INSERT INTO events (aggregate_id, type, body, done) VALUES ('k', 'placed', 'sent already', " + way.sent + ")")
				}
			}
			write("before")
			flags := eventFlags(append(strings.Fields(way.flags), "--topic", "shop.*")...)
			assert.Contains(t, r.adopt(flags...), "Copied 1 unsent row of")
			write("during")
			r.adopt(append(flags, "--topic", "store.*")...)
			tx := r.begin(insertEvent + "('k', 'placed', 'changed')")
			_, err := tx.ExecContext(t.Context(), "UPDATE events SET type = type WHERE body = 'changed'")
			require.NoError(t, err)
			require.NoError(t, tx.Commit())
			r.adopt("--from", "events", "--undo")
			write("after")

			var sent []string
			for _, msg := range r.drain() {
				sent = append(sent, msg.Topic+" "+string(msg.Payload))
			}
			assert.Equal(t, []string{"shop.placed before", "shop.placed during", "store.placed changed"}, sent, way.flags)
			assert.Equal(t, []string{"after"}, r.texts("SELECT body FROM events WHERE "+way.isUnsent), "what the old relay would send, with %s", way.flags)
			assert.Equal(t, before, r.installed())
			r.exec("DROP TABLE events")
		}
	})
}

func TestARowThatCannotBeCarriedIsAbandonedWithTheReason(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r *rig) {
		bytes := r.pick("bytea", "longblob")
		r.exec("CREATE TABLE events (id " + r.pick("bigserial", "bigint AUTO_INCREMENT") + " PRIMARY KEY, name " + bytes + ", aggregate_id " + bytes + ", type text, body " + bytes + ", meta " + r.pick("text", "longtext") + ")")
		long, huge := strings.Repeat("x", 3000), strings.Repeat("y", 8<<20+1)
		rows := []struct {
			id, key, topic, body, headers any
			reason                        string
		}{
			{"taken", "good", "t", "\x00\xff", `{"a":"é"}`, ""},
			{nil, nil, "t", "", nil, ""},
			{"taken", nil, "t", "p", nil, "its ID is that of another message"},
			{long, nil, "t", "p", nil, "its ID must be"},
			{"", nil, "t", "p", nil, "its ID must be"},
			{nil, "a\xff", "t", "p", nil, "its key must be"},
			{nil, long, "t", "p", nil, "its key must be"},
			{nil, nil, nil, "p", nil, "its topic is NULL"},
			{nil, nil, "a\nb", "p", nil, "its topic must be"},
			{nil, nil, "t ", "p", nil, "its topic must be"},
			{nil, nil, "t", nil, nil, "its payload is NULL"},
			{nil, nil, "t", "p", `{"a":1}`, "JSON"},
			{nil, nil, "t", "p", `{`, "(?i)json"},
			{nil, nil, "t", "p", `{"a":"` + strings.Repeat(long, 100) + `"}`, "32768 bytes"},
			{nil, nil, "t", huge, nil, "8388608 bytes"},
		}
		asBytes := func(value any) any {
			if text, ok := value.(string); ok {
				return []byte(text)
			}
			return nil
		}
		insert := func(id, key, topic, body, headers any) {
			r.exec("INSERT INTO events (name, aggregate_id, type, body, meta) VALUES ($1, $2, $3, $4, $5)", asBytes(id), asBytes(key), topic, asBytes(body), headers)
		}
		for _, path := range []string{"the copy", "the trigger"} {
			for i, row := range rows {
				if row.reason != "" && row.key == nil {
					row.key = fmt.Sprint("row-", i)
				}
				insert(row.id, row.key, row.topic, row.body, row.headers)
			}
			insert(nil, "row-2", "t", "behind an abandoned one", nil)
			r.adopt(eventFlags("--id-column", "name", "--headers-column", "meta", "--delete-sent")...)

			sent := r.drain()
			require.Len(t, sent, 2, path)
			assert.Contains(t, sent, evtoutbox.Message{ID: "taken", Topic: "t", Key: "good", Payload: []byte("\x00\xff"), Headers: map[string]string{"a": "é"}}, path)
			reasons, kept := map[string]string{}, map[string]string{}
			for _, record := range r.stored() {
				reasons[record.Key] += record.LastError
				kept[record.Key] += string(record.Payload)
				assert.Equal(t, record.LastError != "", record.Status == evtoutbox.StatusAbandoned && record.Reason == evtoutbox.ReasonInvalid)
			}
			for i, row := range rows {
				if key := fmt.Sprint("row-", i); row.key == nil && row.reason != "" {
					assert.Regexp(t, row.reason, reasons[key], "row %d by %s", i, path)
				} else if row.reason != "" {
					assert.Regexp(t, row.reason, reasons[""], "row %d by %s", i, path)
				}
			}
			assert.Equal(t, 1, strings.Count(kept[fmt.Sprint("row-", len(rows)-1)], r.pick(strings.Repeat("79", len(huge)), huge)), "the oversize payload is kept whole")

			r.must("retry", "--all")
			assert.Empty(t, r.drain(), "a retry must not send what stands in for a row")
			r.exec("DELETE FROM evtoutbox")
		}
	})
}

func TestATriggerJudgesTextAsValidateDoes(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r *rig) {
		samples := []string{"", " a", "a ", " é", "é ", "\x02\x00", "é €😀", strings.Repeat("a", 255), strings.Repeat("a", 256)}
		for b := range 256 {
			samples = append(samples, string([]byte{'a', byte(b), 'a'}))
		}
		for _, first := range []byte{0xc1, 0xc2, 0xc3, 0xdf, 0xe0, 0xe1, 0xed, 0xef, 0xf0, 0xf3, 0xf4, 0xf5} {
			for _, second := range []byte{0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0} {
				for _, rest := range []string{"", "\x80", "\xbf\xbf"} {
					samples = append(samples, string([]byte{first, second})+rest)
				}
			}
		}
		var rows, want []string
		for _, sample := range samples {
			rows = append(rows, fmt.Sprintf(r.pick("(decode('%x', 'hex'), '')", "(x'%x', '')"), sample))
			if (evtoutbox.Message{ID: sample, Topic: "t"}).Validate() == nil {
				want = append(want, sample)
			}
		}
		r.createEvents(", name " + r.pick("bytea", "blob"))
		r.adopt("--from", "events", "--topic", "t", "--payload-column", "body", "--id-column", "name", "--delete-sent")
		r.exec("INSERT INTO events (name, body) VALUES " + strings.Join(rows, ","))
		assert.Equal(t, want, r.texts("SELECT id FROM evtoutbox WHERE headers IS NULL ORDER BY seq"))
	})
}

// runScript uses the database's own client.
func (r *rig) runScript(script string) {
	r.t.Helper()
	cmd := exec.Command("psql", "-X", "-v", "ON_ERROR_STOP=1", r.url)
	if !r.isPostgres {
		address, err := url.Parse(r.url)
		require.NoError(r.t, err)
		password, _ := address.User.Password()
		cmd = exec.Command("mysql", "--no-defaults", "-h", address.Hostname(), "-P", address.Port(), "-u", address.User.Username(), "-p"+password)
	}
	if cmd.Stdin = strings.NewReader(script); cmd.Err != nil {
		testkit.Need(r.t, cmd.Args[0], testkit.Unavailable("install the database's client"))
	}
	require.NoError(r.t, testkit.RunToEnd(cmd, patience))
}

func TestThePrintedScriptsWorkAndNamesStayText(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r *rig) {
		const table, column, text = "Ev.é'\"`;; {outbox} $$%s", `{topic}\ "b` + "`'", `'\$body${source}é`
		quote := func(name string) string {
			mark := r.pick(`"`, "`")
			return mark + strings.ReplaceAll(name, mark, mark+mark) + mark
		}
		exec := func(statement string, args ...any) {
			_, err := r.db.ExecContext(t.Context(), statement, args...)
			require.NoError(t, err)
		}
		// The other names are those of the triggers' variables.
		exec("CREATE TABLE " + quote(table) + " (value_1 int PRIMARY KEY, " + quote(column) + " text, source text, event int, most varchar(30))")
		write := func(n int) {
			exec(fmt.Sprintf("INSERT INTO %s VALUES (%d, '%[2]d', 'k', 0, 'new')", quote(table), n))
		}
		write(1)
		before := r.installed()
		script := r.must("adopt", "--print", "--from", table, "--topic", text, "--payload-column", column, "--key-column", "source",
			"--sent-column", "most", "--sent-value", text, "--unsent-value", "new")
		assert.Equal(t, before, r.installed())
		r.runScript(script)
		write(2)
		r.runScript(script)
		write(3)
		undo := r.must("adopt", "--print", "--undo", "--from", table)
		write(4)
		r.runScript(undo)
		write(5)

		sent := r.drain()
		require.Equal(t, map[string][]string{"k": {"1", "2", "3", "4"}}, payloadsByKey(sent))
		assert.Equal(t, text, sent[0].Topic)
		assert.Equal(t, []string{text, text, text, text, "new"}, r.texts("SELECT most FROM "+quote(table)+" ORDER BY value_1"))
		assert.Equal(t, before, r.installed())
	})
}
