package mysql_test

import (
	"cmp"
	"context"
	"database/sql"
	neturl "net/url"
	"os"
	"regexp"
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

func as(t *testing.T, url, user, password string) string {
	parsed, err := neturl.Parse(url)
	require.NoError(t, err)
	parsed.User = neturl.UserPassword(user, password)
	return parsed.String()
}

func check(t *testing.T, url string, cfg mysql.Config) error {
	store, err := mysql.New(connect(t, url), cfg)
	require.NoError(t, err)
	return store.Check(t.Context())
}

func assertSetup(t *testing.T, err error, remedy string) {
	t.Helper()
	assert.ErrorIs(t, err, evtoutbox.ErrSetup)
	assert.ErrorContains(t, err, remedy)
}

func TestCheckNamesEachMistake(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, url)
		assertSetup(t, check(t, url, mysql.Config{}), "evtoutbox migrate")
		assertSetup(t, check(t, as(t, url, "root", "wrong"), mysql.Config{}), "check the user and password")
		assertSetup(t, check(t, testkit.WithPath(t, url, "none"), mysql.Config{}), "create the database")
		assertSetup(t, check(t, with(url, "no_such_thing=1"), mysql.Config{}), "take that parameter out")
		migratedInbox(t, db, mysql.InboxConfig{})
		assertSetup(t, check(t, url, mysql.Config{Table: "inbox"}), `is of kind "inbox"`)

		migrated(t, db, mysql.Config{})
		execute(t, db, "DROP TABLE outbox")
		assertSetup(t, check(t, url, mysql.Config{}), "evtoutbox migrate")
		migrated(t, db, mysql.Config{})
		require.NoError(t, check(t, url, mysql.Config{}))
		execute(t, db, "ALTER TABLE outbox_claims ENGINE = MyISAM")
		assertSetup(t, check(t, url, mysql.Config{}), "run ALTER TABLE `outbox_claims` ENGINE = InnoDB")
		execute(t, db, "ALTER TABLE outbox DROP KEY lanes", "ALTER TABLE outbox ENGINE = MyISAM")
		assertSetup(t, check(t, url, mysql.Config{}), "`outbox` is in the engine MyISAM")
		execute(t, db, "UPDATE outbox_settings SET value = '9' WHERE name <> 'kind'")
		assertSetup(t, check(t, url, mysql.Config{}), "upgrade evtoutbox")
	})
}

func TestCheckNamesAServerThatCanUndoACommit(t *testing.T) {
	slow(t)
	onEachFlavor(t, func(t *testing.T, flavor *mysqltest.Flavor) {
		url := flavor.Private(t, "--log-bin=log", "--sync-binlog=1", "--innodb-flush-method=nosync")
		ctx, db := t.Context(), connect(t, url)
		store := migrated(t, db, mysql.Config{})
		warnings := func() string { return strings.Join(store.Warnings(ctx), "\n") }
		assert.Empty(t, warnings())
		execute(t, db, "SET GLOBAL innodb_flush_log_at_trx_commit = 2, GLOBAL sync_binlog = 0")
		assert.Regexp(t, "^innodb_flush_log_at_trx_commit is 2.*\nsync_binlog is not 1.*$", warnings())

		assertSetup(t, check(t, with(url, "binlog_format='STATEMENT'"), mysql.Config{}), "binlog_format")
		execute(t, db, "SET GLOBAL read_only = ON")
		err := store.Check(ctx)
		assert.ErrorContains(t, err, "read-only")
		assert.NotErrorIs(t, err, evtoutbox.ErrSetup)
		execute(t, db, "SET GLOBAL read_only = OFF")

		semi := "SET GLOBAL rpl_semi_sync_master_"
		if flavor == mysqltest.MySQL {
			semi = "SET GLOBAL rpl_semi_sync_source_"
			execute(t, db, "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
		}
		execute(t, db, semi+"wait_point = AFTER_COMMIT", semi+"timeout = 5000", semi+"enabled = ON")
		assert.Contains(t, warnings(), "AFTER_SYNC")
		assert.NotContains(t, warnings(), "given up")
		err = store.Check(ctx)
		assert.ErrorContains(t, err, "waiting for a semi-synchronous replica")
		assert.NotErrorIs(t, err, evtoutbox.ErrSetup)
		eventually(t, "it names the fall back", func() bool { return strings.Contains(warnings(), "given up") })
	})
}

func TestMigrateFromManyAtOnceWithAnyName(t *testing.T) {
	onEachFlavor(t, func(t *testing.T, flavor *mysqltest.Flavor) {
		url := flavor.Database(t)
		parsed, err := neturl.Parse(url)
		require.NoError(t, err)
		db := connect(t, with(testkit.WithPath(t, url, ""), "interpolateParams=true"))
		cfg := mysql.Config{Database: parsed.Path[1:], Table: "Order `?'\"; -- %s {rows} \\" + strings.Repeat("x", 22)}
		store, err := mysql.New(db, cfg)
		require.NoError(t, err)
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() { assert.NoError(t, store.Migrate(t.Context())) })
		}
		all.Wait()
		require.NoError(t, store.Check(t.Context()))
		commit(t, db, store, note("a"))
		assert.Equal(t, []string{"a"}, deliver(t, store, evtoutbox.ClaimRequest{}))
		require.NoError(t, store.Subscribe(t.Context(), evtoutbox.Subscription{Name: "a-b", Topic: "*"}))
		require.NoError(t, store.Unsubscribe(t.Context(), "a-b", false))
	})
}

func TestBadNamesAreRefused(t *testing.T) {
	for _, cfg := range []mysql.Config{{Table: strings.Repeat("x", 49)}, {Table: "é"}, {Table: "a "}, {Database: "a\x00"}} {
		_, err := mysql.NewProducer(cfg)
		assertSetup(t, err, "printable ASCII")
	}
}

func TestMigrateLeavesAnotherProgramsTable(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, url)
		execute(t, db, "CREATE TABLE outbox (id INT PRIMARY KEY)")
		store, err := mysql.New(db, mysql.Config{})
		require.NoError(t, err)
		assertSetup(t, store.Migrate(t.Context()), "use another name")
		format, err := store.Format(t.Context())
		require.NoError(t, err)
		assert.Zero(t, format)
	})
}

func TestThePrintedScriptsWorkAndCanBeRepeated(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db, sub := connect(t, with(url, "multiStatements=true")), evtoutbox.Subscription{Name: "partner", Topic: "it's.*"}
		outbox, outboxErr := mysql.Migrations(mysql.Config{})
		inbox, inboxErr := mysql.InboxMigrations(mysql.InboxConfig{})
		subscribe, err := mysql.SubscriptionScript(mysql.Config{}, sub)
		require.NoError(t, cmp.Or(outboxErr, inboxErr, err))
		execute(t, db, outbox[0], inbox[0], subscribe, outbox[0], subscribe)

		store, err := mysql.New(db, mysql.Config{})
		require.NoError(t, err)
		stored, err := store.Subscriptions(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []evtoutbox.Subscription{sub}, stored)
		queue, err := store.QueueOf("partner")
		require.NoError(t, err)
		assert.NoError(t, queue.(evtoutbox.Checker).Check(t.Context()))
		in, err := mysql.NewInbox(db, mysql.InboxConfig{})
		require.NoError(t, err)
		assert.NoError(t, in.Check(t.Context()))
	})
}

func TestTheDocumentedPrivilegesAreEnough(t *testing.T) {
	page, err := os.ReadFile("../../docs/mysql.md")
	require.NoError(t, err)
	onEachServer(t, func(t *testing.T, url string) {
		ctx, admin, prefix := t.Context(), connect(t, url), testkit.UniqueName()[:14]
		parsed, err := neturl.Parse(url)
		require.NoError(t, err)
		pools, stores := map[string]*sql.DB{}, map[string]*mysql.Store{}
		for _, role := range []string{"migrator", "inserter", "producer", "canceller", "relay", "operator", "consumer"} {
			execute(t, admin, "CREATE USER "+prefix+role+" IDENTIFIED BY 'secret'")
			t.Cleanup(func() { execute(t, admin, "DROP USER "+prefix+role) })
			pools[role] = connect(t, as(t, url, prefix+role, "secret"))
			stores[role], err = mysql.New(pools[role], mysql.Config{Retention: time.Microsecond})
			require.NoError(t, err)
		}
		for _, grant := range regexp.MustCompile(`(?m)^(GRANT .* TO )(\w+);`).FindAllStringSubmatch(string(page), -1) {
			execute(t, admin, strings.Replace(grant[1], "shop.", parsed.Path[1:]+".", 1)+prefix+grant[2])
			if grant[2] == "relay" { // An inbox's service has the same privileges on its own tables.
				execute(t, admin, strings.Replace(grant[1], "shop.outbox", parsed.Path[1:]+".inbox", 1)+prefix+"consumer")
			}
			if grant[2] == "migrator" {
				migrated(t, pools["migrator"], mysql.Config{})
				migratedInbox(t, pools["migrator"], mysql.InboxConfig{})
			}
		}

		execute(t, pools["inserter"], "INSERT INTO outbox (topic, ordering_key, payload) VALUES ('t', 'k', '')")
		reminder := note("reminder")
		reminder.DeliverAfter = time.Now().Add(time.Hour)
		commit(t, pools["producer"], stores["producer"], note("a"), reminder)
		commit(t, pools["producer"], stores["producer"], note("a"), note("b"))
		require.NoError(t, transact(ctx, pools["canceller"], func(tx *sql.Tx) error {
			_, err := stores["canceller"].Cancel(ctx, tx, "reminder", "unknown")
			return err
		}))
		assertSetup(t, stores["producer"].Check(ctx), "grant the privilege")
		assertSetup(t, stores["canceller"].Check(ctx), "grant the privilege")

		relay := stores["relay"]
		require.NoError(t, relay.Check(ctx))
		claim(t, relay, evtoutbox.ClaimRequest{Limit: 1, Lease: time.Microsecond})
		_, err = relay.RecoverStuck(ctx)
		require.NoError(t, err)
		assert.Len(t, deliver(t, relay, evtoutbox.ClaimRequest{Limit: 2}), 2)
		_, err = relay.Purge(ctx, 1)
		require.NoError(t, err)

		operator := stores["operator"]
		require.NoError(t, registrytest.Save(t, relay, "a"))
		assert.Len(t, registrytest.Read(t, operator).Relays, 1)
		require.NoError(t, cmp.Or(operator.SetPaused(ctx, "t", true), operator.SetPaused(ctx, "t", false)))
		replayed, err := operator.Repair(ctx, evtoutbox.ActionReplay, lookup(t, operator, "a")...)
		require.NoError(t, err)
		assert.Len(t, replayed, 1)
		_, err = operator.Erase(ctx, lookup(t, operator, "a")...)
		require.NoError(t, err)

		execute(t, admin, "CREATE ROLE "+prefix+"role", "GRANT SELECT ON outbox TO "+prefix+"role")
		t.Cleanup(func() { execute(t, admin, "DROP ROLE "+prefix+"role") })
		// The superuser can see the grants and pass them on. The migrator cannot, and must still succeed.
		require.NoError(t, stores["migrator"].Subscribe(ctx, evtoutbox.Subscription{Name: "ungranted", Topic: "none"}))
		require.NoError(t, stores["migrator"].Unsubscribe(ctx, "ungranted", false))
		require.NoError(t, migrated(t, admin, mysql.Config{}).Subscribe(ctx, evtoutbox.Subscription{Name: "all", Topic: "*"}))
		execute(t, admin, "REVOKE SELECT ON outbox_to_all FROM "+prefix+"role") // It fails if the role has no such grant.
		queue, err := relay.QueueOf("all")
		require.NoError(t, err)
		require.NoError(t, queue.(evtoutbox.Checker).Check(ctx))
		batch, _, err := relay.ClaimToCopy(ctx, evtoutbox.ClaimRequest{Limit: 1})
		require.NoError(t, err)
		require.NoError(t, batch.Ack(ctx, batch.Messages()...))
		assert.Equal(t, []string{"b"}, deliver(t, queue, evtoutbox.ClaimRequest{}))

		inbox := migratedInbox(t, pools["consumer"], mysql.InboxConfig{})
		require.NoError(t, inbox.Check(ctx))
		require.NoError(t, registrytest.Save(t, inbox, "a"))
		_, err = inbox.Receive(ctx, note("a"))
		require.NoError(t, err)
		assert.NoError(t, inbox.Handler(func(context.Context, *sql.Tx, evtoutbox.ClaimedMessage) error { return nil }).
			Publish(ctx, claim(t, inbox, evtoutbox.ClaimRequest{}).Messages()[0]))
	})
}
