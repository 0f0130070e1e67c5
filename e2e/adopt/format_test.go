//go:build unix

package adopt

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/internal/testkit"
)

// An upgrade leaves the triggers that adopt made as they are. The fixtures are the scripts
// that made them, and never change once they are released.
func TestTablesAdoptedEarlierStillForward(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r *rig) {
		if !r.isPostgres { // Its scripts name the database.
			const database = "test_adopted_earlier"
			server := r
			server.exec("CREATE DATABASE " + database)
			t.Cleanup(func() {
				_, err := server.db.Exec("DROP DATABASE " + database)
				assert.NoError(t, err)
			})
			r = newRig(t, testkit.WithPath(t, r.url, database))
		}
		r.createEvents(", sent_at timestamp NULL")
		r.exec("CREATE TABLE outbox " + outboxColumns + ")")
		handMade := eventFlags("--sent-column", "sent_at", "--id-column", "id", "--id-prefix", "events-")
		connector := []string{"--debezium", r.connectorFile()}
		fixture := filepath.Join("testdata", strings.ToLower(filepath.Base(t.Name())))
		r.runScript(r.frozenScript(fixture+"-handmade.sql", handMade))
		r.runScript(r.frozenScript(fixture+"-debezium.sql", connector))
		r.must("migrate")

		write := func() {
			r.exec(insertEvent + "('k', 'orders', 'first')")
			r.exec(insertRow + "('row', 'order', 'k', 'second')")
		}
		write()
		sent := r.drain()
		require.Len(t, sent, 2)
		assert.Regexp(t, `^1\.`, sent[1].Headers["Debezium-Settings"])
		assert.Equal(t, "+,cm93,aw==,b3JkZXI=", sent[1].Headers["Debezium-Columns"])
		sent[1].Headers = nil
		outboxtest.AssertMessages(t, sent,
			evtoutbox.Message{ID: "events-1", Topic: "orders", Key: "k", Payload: []byte("first")},
			evtoutbox.Message{ID: "row", Topic: "outbox.event.order", Key: "k", Payload: []byte("second")})
		assert.Empty(t, r.texts("SELECT body FROM events WHERE sent_at IS NULL"))

		installed := r.installed()
		r.adopt(handMade...)
		r.adopt(connector...)
		assert.Equal(t, installed, r.installed(), "adopt must replace the triggers, and add none")
		r.adopt("--undo", "--from", "events")
		r.adopt(append(connector, "--undo")...)
		write()
		assert.Empty(t, r.stored())
	})
}

// frozenScript records a fixture that is missing, under `make record`.
func (r *rig) frozenScript(path string, flags []string) string {
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) && os.Getenv("EVTOUTBOX_TEST_RECORD") != "" {
		require.NoError(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(r.t, os.WriteFile(path, []byte(r.adopt(append(flags, "--print")...)), 0o644))
	}
	script, err := os.ReadFile(path)
	require.NoError(r.t, err)
	return string(script)
}
