package bundled_test

import (
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/internal/testkit/natstest"
)

func TestDemoNeedsNothingAndLeavesNothing(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	c := run(t, 0, "demo")
	require.Regexp(t, `delivered to the stream +8\n`, c.stdout.String())
	require.Contains(t, c.stdout.String(), "Every committed order is accounted for.")
	require.Empty(t, c.stderr.String())
	left, err := os.ReadDir(temporary)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestDemoOnOwnServersLeavesNothing(t *testing.T) {
	eachStore(t, func(t *testing.T, store string) {
		broker := natstest.NewServer(t).URL()
		js := jetStream(t, broker)
		args := []string{"demo", "--store", store, "--transport", broker}

		finished := run(t, 0, args...)
		require.Contains(t, finished.stdout.String(), "simulated")
		require.Contains(t, finished.stdout.String(), "Every committed order is accounted for.")
		interrupted := start(t, args...)
		interrupted.prints("order-1 for Ada")
		require.Contains(t, interrupted.stop().stdout.String(), "has been removed")

		account, err := js.AccountInfo(t.Context())
		require.NoError(t, err)
		require.Zero(t, account.Streams)
		requireEmptyDatabase(t, store)
	})
}

func TestDemoKeepsAnExistingSQLiteFile(t *testing.T) {
	t.Parallel()
	store := outboxWith(t, "mine")
	run(t, 0, "demo", "--store", store)
	require.InDelta(t, 1, status(t, store)["pending"], 0)
	var left int
	require.NoError(t, openSQLite(t, store).QueryRowContext(t.Context(), "SELECT count(*) FROM sqlite_master WHERE name LIKE '%demo%'").Scan(&left))
	require.Zero(t, left)
}

func TestDemoFailsOnAServerThatIsDown(t *testing.T) {
	t.Parallel()
	broker := natstest.NewServer(t)
	broker.Stop()
	require.Contains(t, run(t, 1, "demo", "--transport", broker.URL()).stderr.String(), "reach "+broker.URL())
}

func requireEmptyDatabase(t *testing.T, store string) {
	switch path, isSQLite := strings.CutPrefix(store, "sqlite:"); {
	case isSQLite:
		for _, suffix := range []string{"", "-wal", "-shm"} {
			require.NoFileExists(t, path+suffix)
		}
	case strings.HasPrefix(store, "mongodb"):
		names, err := openMongo(t, store).ListCollectionNames(t.Context(), bson.M{})
		require.NoError(t, err)
		require.Empty(t, names)
	default:
		var left int
		require.NoError(t, openPostgres(t, store).QueryRow(t.Context(), `
			SELECT (SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace)
			     + (SELECT count(*) FROM pg_proc WHERE pronamespace = 'public'::regnamespace)`, pgx.QueryExecModeExec).Scan(&left))
		require.Zero(t, left)
	}
}

func jetStream(t *testing.T, server string, options ...nats.Option) jetstream.JetStream {
	conn, err := nats.Connect(server, options...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	return js
}
