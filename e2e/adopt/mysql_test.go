//go:build unix

package adopt

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/transports/kafka/debezium"
)

func TestMySQLChecksPrivilegesAndTheWritersLockingFirst(t *testing.T) {
	onEachMySQL(t, func(t *testing.T, r *rig) {
		r.createEvents(", sent_at datetime")
		r.exec(insertEvent + "('k', 't', 'before')")
		flags := eventFlags("--sent-column", "sent_at")
		_, stderr, code := r.run("adopt", flags...)
		assert.Equal(t, 2, code)
		assert.Contains(t, stderr, "--writers-lock-first")

		name, userURL := r.newUser()
		flags = append(flags, "--store", userURL, "--writers-lock-first")
		const needed = "SELECT, INSERT, UPDATE, TRIGGER, LOCK TABLES, CREATE ROUTINE"
		grant := func() { r.exec("GRANT " + needed + " ON " + r.database() + ".* TO " + name) }
		for privilege := range strings.SplitSeq(needed, ", ") {
			grant()
			r.exec("REVOKE " + privilege + " ON " + r.database() + ".* FROM " + name)
			_, stderr, code := r.run("adopt", flags...)
			assert.Equal(t, 1, code, privilege)
			assert.Contains(t, stderr, "denied", privilege)
			require.Empty(t, r.installed(), privilege)
			require.Empty(t, r.stored(), privilege)
		}
		grant()
		r.adopt(flags...)
		r.exec(insertEvent + "('k', 't', 'after')")
		assert.Equal(t, map[string][]string{"k": {"before", "after"}}, payloadsByKey(r.drain()))
		assert.Len(t, r.installed(), 2, "two triggers, and no procedure")
	})
}

func TestMariaDBRefusesPrivilegesThatATriggerWouldLack(t *testing.T) {
	t.Parallel()
	r := newRig(t, mysqltest.MariaDB.Database(t))
	r.exec("CREATE TABLE outbox " + outboxColumns + ")")
	name, userURL := r.newUser()
	r.exec(fmt.Sprintf("CREATE ROLE %s_role; GRANT ALL ON %s.* TO %[1]s_role; GRANT %[1]s_role TO %[1]s; SET DEFAULT ROLE %[1]s_role FOR %[1]s", name, r.database()))
	defer r.exec("DROP ROLE " + name + "_role")
	_, stderr, _ := r.run("adopt", "--debezium", r.connectorFile(), "--store", userURL, "--writers-lock-first")
	assert.Contains(t, stderr, "grant the privilege to the user itself")
	assert.Empty(t, r.installed())
}

func TestMySQLRefusesATableWhoseWritersCouldFail(t *testing.T) {
	onEachMySQL(t, func(t *testing.T, r *rig) {
		for definition, says := range map[string]string{
			"status text) ENGINE = MyISAM":                                              "outside transactions",
			"status enum('NEW', 'DONE'))":                                               `cannot hold "SENT"`,
			"status varchar(9), CHECK (status IN ('NEW', 'DONE')))":                     "could fail a writer",
			"status varchar(9), at date, CHECK ((status = 'SENT') = (at IS NOT NULL)))": "could fail a writer",
		} {
			r.exec("CREATE TABLE events (id int PRIMARY KEY, aggregate_id text, type text, body text, " + definition)
			_, stderr, code := r.run("adopt", eventFlags("--sent-column", "status", "--sent-value", "SENT", "--unsent-value", "NEW", "--writers-lock-first")...)
			assert.Equal(t, 1, code)
			assert.Contains(t, stderr, says)
			assert.Empty(t, r.installed())
			r.exec("DROP TABLE events")
		}
	})
}

func TestMySQLForwardsOnlyRealInsertsAndLosesNothingToAnAlter(t *testing.T) {
	onEachMySQL(t, func(t *testing.T, r *rig) {
		r.exec("CREATE TABLE events (id binary(16) PRIMARY KEY, aggregate_id int, type char(9), body json, at datetime(6) DEFAULT NOW(6), sent bit)")
		const insert = " INTO events (id, aggregate_id, type, body) VALUES (x'0123456789abcdef0123456789abcdef', 7, 't', '1')"
		r.exec("INSERT" + strings.Replace(insert, "x'0", "x'f", 1))
		r.adopt(eventFlags("--sent-column", "sent", "--id-column", "id", "--order-column", "at")...)
		r.exec("ALTER TABLE events MODIFY type text, ADD COLUMN first int FIRST")
		result, err := r.db.ExecContext(t.Context(), "INSERT IGNORE"+insert)
		require.NoError(t, err)
		key, _ := result.LastInsertId()
		assert.Zero(t, key, "the writer must not see the outbox's number")
		r.exec("INSERT IGNORE" + insert)
		r.exec("INSERT" + insert + " ON DUPLICATE KEY UPDATE body = '2'")
		stored := r.stored()
		require.Len(t, stored, 2)
		assert.Equal(t, []string{"f1234567-89ab-cdef-0123-456789abcdef", "01234567-89ab-cdef-0123-456789abcdef", "7"}, []string{stored[0].ID, stored[1].ID, stored[1].Key})

		// The trigger cannot read the payload any more, so only a failure loses nothing.
		r.exec("DELETE FROM events; ALTER TABLE events RENAME COLUMN body TO payload")
		_, err = r.db.ExecContext(t.Context(), "INSERT"+strings.Replace(insert, "body", "payload", 1))
		require.ErrorContains(t, err, "body")
		r.adopt(eventFlags("--sent-column", "sent", "--order-column", "at", "--payload-column", "payload")...)
		r.exec("INSERT" + strings.Replace(insert, "body", "payload", 1))
		assert.Len(t, r.drain(), 3)
	})
}

// Debezium sends a column's default in place of a NULL, and MariaDB's catalog writes it as SQL.
func TestMySQLAndMariaDBReadDefaultsAlike(t *testing.T) {
	onEachMySQL(t, func(t *testing.T, r *rig) {
		r.exec("CREATE TABLE outbox " + outboxColumns + `, a varchar(20) DEFAULT 'it''s a\\n\n', b varchar(9) DEFAULT 'NULL', c varchar(9) DEFAULT '',
			d int DEFAULT -1, e varchar(36) DEFAULT (uuid()), f int DEFAULT (1 + rand()), g varchar(9))`)
		r.adopt("--debezium", r.connectorFile("transforms.outbox.table.fields.additional.placement", "a:header,b:header,c:header,d:header,e:header,f:header,g:header"))
		r.exec(insertRow + "('a', 'order', 'k', 'p')")
		text, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(r.stored()[0].Headers[debezium.SettingsHeader], "1."))
		require.NoError(t, err)
		var settings struct{ C []struct{ D any } }
		require.NoError(t, json.Unmarshal(text, &settings))
		assert.Equal(t, []struct{ D any }{{"it's a\\n\n"}, {"NULL"}, {""}, {"-1"}, {}, {}, {}}, settings.C[4:])
	})
}
