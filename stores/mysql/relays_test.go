package mysql_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/registrytest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func TestRecordedOnceTheUserHasTheGrant(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		admin, user := connect(t, url), testkit.UniqueName()[:14]
		execute(t, admin, "CREATE USER "+user+" IDENTIFIED BY 'secret'")
		t.Cleanup(func() { execute(t, admin, "DROP USER "+user) })
		for table, remedy := range map[string]func(error) string{
			"outbox": func(err error) string { return registrytest.Remedy(t, err) },
			"an outbox": func(err error) string {
				_, statement, _ := strings.Cut(err.Error(), "run this: ")
				return statement
			},
		} {
			cfg := mysql.Config{Table: table}
			commit(t, admin, migrated(t, admin, cfg), note("a"))
			for _, suffix := range []string{"", "_claims", "_settings"} {
				execute(t, admin, "GRANT SELECT, INSERT, UPDATE, DELETE ON `"+table+suffix+"` TO "+user)
			}
			relay := migrated(t, connect(t, as(t, url, user, "secret")), cfg)
			refusal := registrytest.DeliversUnrecorded(t, relay)
			execute(t, admin, remedy(registrytest.ReadError(t, relay)))
			assert.Empty(t, registrytest.Read(t, relay).Relays)
			execute(t, admin, remedy(refusal))
			require.NoError(t, registrytest.Save(t, relay, "a"))
			require.NoError(t, relay.SaveRelay(t.Context(), "b", []byte("{}"), 0))
			assert.Len(t, registrytest.Read(t, relay).Relays, 1)
		}
	})
}

func TestMigrateKeepsTheTableOfRelays(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, url)
		store := migrated(t, db, mysql.Config{})
		execute(t, db, "DROP TABLE outbox_relays", "CREATE TABLE outbox_relays (id INT PRIMARY KEY)")
		assertSetup(t, store.Migrate(t.Context()), "`outbox_relays` exists and is not what")
		execute(t, db, "DROP TABLE outbox_relays")
		require.NoError(t, store.Check(t.Context()))
		assertSetup(t, registrytest.Save(t, store, "a"), "evtoutbox migrate")
		require.NoError(t, store.Migrate(t.Context()))
		require.NoError(t, registrytest.Save(t, store, "a"))

		require.NoError(t, store.Subscribe(t.Context(), evtoutbox.Subscription{Name: "all", Topic: "*"}))
		var tables int
		require.NoError(t, db.QueryRowContext(t.Context(),
			"SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name LIKE '%relays'").Scan(&tables))
		assert.Equal(t, 1, tables, "a queue has none")
	})
}

func TestALockedRecordDoesNotHoldUpClaims(t *testing.T) {
	slow(t)
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, with(url, "innodb_lock_wait_timeout=77&lock_wait_timeout=88"))
		store := migrated(t, db, mysql.Config{})
		db.SetMaxOpenConns(1)
		require.NoError(t, registrytest.Save(t, store, "locked"))
		operator := begin(t, connect(t, url))
		_, err := operator.ExecContext(t.Context(), "DELETE FROM outbox_relays")
		require.NoError(t, err)

		saved := make(chan error, 1)
		go func() { saved <- registrytest.Save(t, store, "locked") }()
		require.Eventually(t, func() bool { return db.Stats().InUse > 0 }, time.Minute, time.Millisecond)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = store.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1})
		require.NoError(t, err, "the save kept the only connection")
		require.NoError(t, operator.Commit())
		require.NoError(t, <-saved)

		var waits string
		require.NoError(t, db.QueryRowContext(t.Context(), "SELECT CONCAT(@@innodb_lock_wait_timeout, ' ', @@lock_wait_timeout)").Scan(&waits))
		assert.Equal(t, "77 88", waits, "the connection is as its owner had it")
	})
}

// The store would run a loser again, so only the server's count can show a deadlock.
func TestSavesDeleteOldRecordsWithoutDeadlockAndNameWhatIsReadOnly(t *testing.T) {
	slow(t)
	onEachFlavor(t, func(t *testing.T, flavor *mysqltest.Flavor) {
		url := flavor.Private(t, "--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--transaction-isolation=SERIALIZABLE")
		db := connect(t, url)
		store := migrated(t, db, mysql.Config{})
		together := func(save func(id string, round int)) {
			var relays sync.WaitGroup
			for relay := range 8 {
				relays.Go(func() {
					for round := range 50 {
						save(fmt.Sprint(relay), round)
					}
				})
			}
			relays.Wait()
		}
		together(func(id string, round int) {
			_, err := db.ExecContext(t.Context(), "INSERT INTO outbox_relays (id, saved_at, record) VALUES (?, '2020-01-01', '{}')", fmt.Sprint(round, " of ", id))
			assert.NoError(t, err)
			assert.NoError(t, store.SaveRelay(t.Context(), id, []byte("{}"), time.Hour))
		})
		assert.Len(t, registrytest.Read(t, store).Relays, 8)
		var deadlocks int
		require.NoError(t, db.QueryRowContext(t.Context(), "SELECT count FROM information_schema.innodb_metrics WHERE name = 'lock_deadlocks'").Scan(&deadlocks))
		assert.Zero(t, deadlocks)

		// Here each relay deletes the others' records as they are saved. That may deadlock, but must not fail.
		together(func(id string, _ int) {
			assert.NoError(t, store.SaveRelay(t.Context(), id, []byte("{}"), time.Microsecond))
		})

		viewer := connect(t, url)
		viewer.SetMaxOpenConns(1)
		onViewer := migrated(t, viewer, mysql.Config{})
		execute(t, viewer, "SET SESSION TRANSACTION READ ONLY")
		assert.Empty(t, registrytest.Read(t, onViewer).ReadOnly)

		causes := []string{"SET GLOBAL read_only = ON", "SET GLOBAL TRANSACTION READ ONLY"}
		if flavor == mysqltest.MySQL {
			causes = append(causes, "SET GLOBAL super_read_only = ON")
		}
		for _, cause := range causes {
			execute(t, db, cause)
			execute(t, connect(t, url), registrytest.Remedies(t, registrytest.Read(t, onViewer).ReadOnly)...)
			assert.Empty(t, registrytest.Read(t, onViewer).ReadOnly, cause)
			require.NoError(t, registrytest.Save(t, migrated(t, connect(t, url), mysql.Config{}), "a"), cause)
		}
	})
}
