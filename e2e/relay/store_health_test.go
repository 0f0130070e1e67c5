//go:build unix

package relay

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// postgresAdmin returns a function that runs SQL, in which $db is the database's name.
func postgresAdmin(t *testing.T, address string) func(statement string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return func(statement string) {
		t.Helper()
		_, err := conn.Exec(context.Background(), strings.ReplaceAll(statement, "$db", conn.Config().Database))
		require.NoError(t, err)
	}
}

// asRole returns the outbox as a new role, named as its database, sees it.
func asRole(t *testing.T, box outbox, grants string) outbox {
	t.Helper()
	const password = "Pa55-of-the-role"
	sql := postgresAdmin(t, box.url)
	sql("CREATE ROLE $db LOGIN PASSWORD '" + password + "'; " + grants)
	t.Cleanup(func() { sql("DROP OWNED BY $db; DROP ROLE $db") })
	address, err := url.Parse(box.url)
	require.NoError(t, err)
	address.User = url.UserPassword(strings.TrimPrefix(address.Path, "/"), password)
	return outbox{url: address.String()}
}

// awaitReadable allows for a replica's lag.
func (box outbox) awaitReadable(t *testing.T, id string) {
	t.Helper()
	show := func() ([]byte, error) {
		return exec.CommandContext(t.Context(), binary(t), "show", id, "--store", box.url).CombinedOutput()
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		output, err := show()
		assert.NoError(t, err, "%s", output)
	}, patience/4, 200*time.Millisecond)
}

const (
	endRolesSessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '$db'"
	relayGrants      = `GRANT SELECT, UPDATE, DELETE ON outbox TO $db; GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_claims TO $db;
		GRANT SELECT ON outbox_format, outbox_paused TO $db`
)

func TestAStoreThatRefusesClaimsMakesTheRelayUnready(t *testing.T) {
	t.Parallel()
	type fault struct{ spoil, mend, cause string }
	together(t, map[string]fault{
		"read-only": {
			"ALTER DATABASE $db SET default_transaction_read_only = on", "ALTER DATABASE $db RESET default_transaction_read_only", "read-only",
		},
		"no privilege": {"REVOKE UPDATE ON outbox FROM $db", "GRANT UPDATE ON outbox TO $db", "grant "},
	}, func(t *testing.T, c fault) {
		box, webhook, pager := migrated(t, pgtest.Database(t)), newEndpoint(t, 0), newEndpoint(t, 0)
		asRelay, sql := asRole(t, box, relayGrants), postgresAdmin(t, box.url)
		r := asRelay.startRelay(t, webhook.URL, watchedBy(pager)...)
		r.awaitHealth(t)
		asRelay.command(t, "", 0, "check")

		sql(c.spoil)
		sql(endRolesSessions)
		sql("INSERT INTO outbox (topic, payload) VALUES ('orders', '')")
		began := time.Now()
		r.awaitPage(t, "readyz", c.cause)
		t.Logf("after %v: %s", time.Since(began), r.page(t, "readyz"))
		r.awaitOutage(t, "store", "store: .*("+c.cause+")", "The relay cannot use the store")
		assert.Equal(t, "store", pager.awaitAlarm(t, "outage").Part)
		assert.Regexp(t, `failed +outbox +store: .*(`+c.cause+")", asRelay.command(t, "", 1, "check"))

		sql(c.mend)
		sql(endRolesSessions)
		webhook.awaitAccepted(t, 1)
		r.awaitHealth(t)
		pager.awaitAlarm(t, "recovered")
		r.stop(t)
	})
}

func TestTheCauseOfAClaimThatFailsLateIsLogged(t *testing.T) {
	t.Parallel()
	const cause = "refused after a long while"
	box := migrated(t, pgtest.Database(t))
	postgresAdmin(t, box.url)(`
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(3); RAISE ''` + cause + `''; END';
		CREATE TRIGGER refuse BEFORE INSERT ON outbox_claims FOR EACH ROW EXECUTE FUNCTION refuse()`)
	r := box.startRelay(t, "stdout:", "--listen=127.0.0.1:0", "--shutdown-timeout=10ms")
	r.awaitHealth(t)
	box.enqueue(t, topic, names("m", 3)...)
	began := time.Now()
	r.awaitLog(t, cause)
	assert.Regexp(t, `could not claim.*`+cause, r.logged())
	assert.NotContains(t, r.awaitPage(t, "readyz", "^503 not ready\noutbox outbox: store: messages cannot be claimed"), cause)
	t.Logf("not ready after %v", time.Since(began))
}

// Each case returns an outbox that holds the message "m", and can be read but not claimed from.
func TestCheckFailsWhereReadingStillWorks(t *testing.T) {
	t.Parallel()
	filled := func(t *testing.T, url string) outbox {
		box := migrated(t, url)
		box.enqueue(t, topic, "m")
		return box
	}
	type place struct {
		open  func(*testing.T) outbox
		cause string
	}
	together(t, map[string]place{
		"postgres standby": {func(t *testing.T) outbox {
			cluster := pgtest.WithStandby(t)
			filled(t, cluster.URL())
			return outbox{url: strings.Replace(cluster.URL(), cluster.Addrs()[0]+",", "", 1)}
		}, "standby"},
		"postgres reader": {func(t *testing.T) outbox {
			return asRole(t, filled(t, pgtest.Database(t)), "GRANT SELECT ON outbox, outbox_format, outbox_paused TO $db")
		}, "grant it UPDATE"},
		"mongodb secondary": {func(t *testing.T) outbox {
			set := mongotest.NewReplicaSet(t, 2)
			filled(t, set.URL())
			return outbox{url: set.MemberURLs()[1]}
		}, "(?i)primary|secondary"},
		"sqlite read-only": {func(t *testing.T) outbox {
			box := filled(t, sqliteURL(t))
			file, err := os.OpenFile(strings.TrimPrefix(box.url, "sqlite:"), os.O_WRONLY, 0)
			require.NoError(t, err)
			defer file.Close()
			// SQLite only reads a file whose write version it does not know. Permissions would not bind root.
			_, err = file.WriteAt([]byte{3}, 18)
			require.NoError(t, err)
			return box
		}, "read-?only"},
	}, func(t *testing.T, c place) {
		box := c.open(t)
		box.awaitReadable(t, "m")
		assert.Regexp(t, `pending +1`, box.command(t, "", 0, "status"))
		assert.Regexp(t, `m +pending +orders`, box.command(t, "", 0, "list"))
		assert.Contains(t, box.command(t, "", 0, "discard", "m", "--dry-run"), "1 message")
		checked := box.command(t, "", 1, "check")
		assert.Regexp(t, `failed +outbox +store: .*(`+c.cause+")", checked)
		assert.NotContains(t, checked, "check the address")
	})
}

func TestARelayOnAStandbyIsUnreadyUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	cluster, webhook, pager := pgtest.WithStandby(t), newEndpoint(t, 0), newEndpoint(t, 0)
	migrated(t, cluster.URL()).enqueue(t, topic, "m")
	standby := outbox{url: strings.Replace(cluster.URL(), cluster.Addrs()[0]+",", "", 1)}
	standby.awaitReadable(t, "m")
	r := standby.startRelay(t, webhook.URL, watchedBy(pager)...)
	r.awaitOutage(t, "store", "store: .*standby", "The relay cannot use the store")
	assert.Contains(t, pager.awaitAlarm(t, "outage").Error, "standby")
	r.awaitPage(t, "messages", `(?s)^200 .*message\?id=m`)

	cluster.Kill()
	require.NoError(t, cluster.FailOver())
	webhook.awaitAccepted(t, 1)
	r.awaitHealth(t)
	r.stop(t)
}

func TestAProducerNeedsOnlyItsOwnPrivileges(t *testing.T) {
	t.Parallel()
	box := migrated(t, pgtest.Database(t))
	asRole(t, box, "GRANT INSERT, SELECT (id, topic, ordering_key) ON outbox TO $db").enqueue(t, topic, "m")
	assert.Contains(t, box.command(t, "", 0, "show", "m"), "pending")
}
