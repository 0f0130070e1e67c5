package pgtest

import (
	"context"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func connectPostgres(t *testing.T, databaseURL string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), databaseURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func queryText(t *testing.T, conn *pgx.Conn, query string) (text string) {
	t.Helper()
	require.NoError(t, conn.QueryRow(t.Context(), query, pgx.QueryExecModeSimpleProtocol).Scan(&text))
	return text
}

func TestPostgresGivesEachTestItsOwnDatabase(t *testing.T) {
	require.NoError(t, postgresExec(Database(t), "CREATE TABLE orders ()"))

	other := connectPostgres(t, Database(t))
	assert.Equal(t, "0", queryText(t, other, "SELECT count(*)::text FROM pg_tables WHERE tablename = 'orders'"))
}

func TestPostgresDropsADatabaseThatIsStillInUse(t *testing.T) {
	Database(t) // skips here, not in the subtest, if there is no server
	var databaseURL string
	t.Run("owner", func(owner *testing.T) {
		databaseURL = Database(owner)
		connectPostgres(t, databaseURL)
	})

	_, err := pgx.Connect(t.Context(), databaseURL)
	var refusal *pgconn.PgError
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, "3D000", refusal.Code, "invalid_catalog_name")
}

func TestPostgresIsDurableAndChecksPasswords(t *testing.T) {
	testkit.SkipIfSet(t, postgresRecipe.URLVariable)
	databaseURL := Database(t)
	conn := connectPostgres(t, databaseURL)
	assert.Equal(t, "on", queryText(t, conn, "SHOW fsync"))
	assert.Equal(t, "300", queryText(t, conn, "SHOW max_connections"))

	mistyped, err := url.Parse(databaseURL)
	require.NoError(t, err)
	mistyped.User = url.UserPassword("postgres", "wrong")
	_, err = pgx.Connect(t.Context(), mistyped.String())
	assert.ErrorContains(t, err, "password authentication failed")
}

func TestPgBouncerSharesAServerBetweenTransactions(t *testing.T) {
	testkit.SkipIfSet(t, "EVTOUTBOX_TEST_PGBOUNCER_URL")
	databaseURL := Database(t)
	pooledURL := PgBouncer(t, databaseURL)
	first, second := connectPostgres(t, pooledURL), connectPostgres(t, pooledURL)

	const database, backend = "SELECT current_database()", "SELECT pg_backend_pid()::text"
	assert.Equal(t, queryText(t, connectPostgres(t, databaseURL), database), queryText(t, first, database))
	assert.Equal(t, queryText(t, first, backend), queryText(t, second, backend))
}
