package postgres_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

const copyOneRow = "INSERT INTO outbox (seq, topic, payload, created_at) OVERRIDING SYSTEM VALUE VALUES (100, 't', '', '2020-01-01')"

func TestTriggersWorkAfterTheTablesChangeOwner(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	migrator, migratorPool := newRole(t, admin)
	owner, pool := newRole(t, admin)
	exec(t, admin, "GRANT CREATE ON SCHEMA public TO "+migrator)
	migrated(t, migratorPool, postgres.Config{})
	for _, suffix := range []string{"", "_claims", "_copied", "_format", "_paused"} {
		exec(t, admin, "ALTER TABLE outbox"+suffix+" OWNER TO "+owner)
	}
	store := migrated(t, pool, postgres.Config{})

	for range 3 { // The first draw from a sequence writes, and so skips a trigger.
		exec(t, pool, "INSERT INTO outbox (topic, payload) VALUES ('t', '')")
	}
	exec(t, pool, copyOneRow)
	require.ErrorIs(t, errorOf(store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})), evtoutbox.ErrSetup)
	require.NoError(t, store.Migrate(t.Context()))
	assert.Len(t, drain(t, store), 4)
}

func TestAProducerCannotStopClaims(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	store := migrated(t, admin, postgres.Config{})
	producer, pool := newRole(t, admin)
	exec(t, admin, "GRANT INSERT ON outbox TO "+producer)
	const withOwnTime = "INSERT INTO outbox (topic, payload, created_at) VALUES ('t', '', '2020-01-01')"

	require.ErrorContains(t, errorOf(pool.Exec(t.Context(), copyOneRow)), "permission denied for table outbox_copied")
	exec(t, pool, withOwnTime)
	// A restore without privileges leaves it so.
	exec(t, admin, "REVOKE ALL ON ALL SEQUENCES IN SCHEMA public FROM PUBLIC")
	for range 2 {
		exec(t, pool, withOwnTime)
	}
	assert.Len(t, drain(t, store), 3)
}

// Anyone can attach a trigger's function to a table of their own. One that reads the
// row then runs the casts of that table's types, which must not get its owner's rights.
func TestNoFunctionReadsARowWithItsOwnersRights(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	migrated(t, pool, postgres.Config{})
	const definers = "pg_proc WHERE pronamespace = 'public'::regnamespace AND prosecdef"
	assert.Equal(t, 2, count(t, pool, definers))
	assert.Zero(t, count(t, pool, definers+" AND strpos(prosrc, 'NEW.') > 0"))
}
