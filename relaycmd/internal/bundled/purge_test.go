package bundled_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func TestPurgeRemovesOnlyExpiredMessages(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		expired := numbered("expired", 1100) // More than one step.
		others := []string{"retained", "pending", "abandoned", "in-flight"}
		do := on(t, filled(t, store, linesOf(append(others, expired...)...)...))
		publish := func(retention time.Duration, ids ...string) {
			batch := claim(t, opened(t, store, connect.StoreSettings{Retention: retention}), ids...)
			require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
		}
		publish(time.Millisecond, expired...)
		publish(time.Hour, "retained")
		s := opened(t, store, connect.StoreSettings{})
		abandon(t, s, "refused", "abandoned")
		claim(t, s, "in-flight")

		assert.Equal(t, "Would purge 1100 expired messages.\n", do(0, "purge", "--dry-run"))
		assert.JSONEq(t, `{"dry_run":false,"purged":1100}`, do(0, "purge", "--json"))
		assert.Equal(t, "Purged 0 expired messages.\n", do(0, "purge"))
		assert.Equal(t, others, listed(t, store))
		assert.Contains(t, do(1, "purge", "--table", "absent"), "check --table")
	})
}

func TestPurgeRemovesExpiredSeenIDsOfAnotherLanguage(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		do := on(t, store)
		do(0, "migrate", "--inbox")
		_, err := opened(t, store, connect.StoreSettings{Inbox: true}).Outbox.(evtoutbox.Inbox).Receive(t.Context(), evtoutbox.Message{ID: "waiting", Topic: "orders"})
		require.NoError(t, err)
		markSeen(t, store, "recent", time.Hour)
		markSeen(t, store, "old", -time.Hour)

		assert.Equal(t, "Purged 1 expired message.\n", do(0, "purge", "--table", "inbox"))
		assert.ElementsMatch(t, []string{"recent", "waiting"}, listed(t, store, "--table", "inbox"))
	})
}

// markSeen writes what a consumer in another language does. In SQL it then moves the
// expiry, since the insert of an expired ID could purge it.
func markSeen(t *testing.T, store, id string, keep time.Duration) {
	t.Helper()
	const script = `
		INSERT INTO inbox (id, topic, payload, state, published_at, expires_at) VALUES ('%[1]s', 'outbox.seen', %[2]s, 'published', %[3]v, %[4]v);
		UPDATE inbox SET expires_at = %[5]v WHERE id = '%[1]s'`
	var err error
	switch now := time.Now(); {
	case strings.HasPrefix(store, "sqlite:"):
		_, err = openSQLite(t, store).ExecContext(t.Context(), fmt.Sprintf(script, id, "x''", now.UnixMilli(), now.Add(time.Hour).UnixMilli(), now.Add(keep).UnixMilli()))
	case strings.HasPrefix(store, "mongodb"):
		_, err = openMongo(t, store).Collection("inbox").UpdateByID(t.Context(), id, bson.A{bson.M{"$replaceWith": bson.M{
			"_id": "$_id", "topic": "outbox.seen", "payload": "", "priority": 0, "seq": "$$CLUSTER_TIME",
			"status": "published", "outcome": "published", "frees_key": true, "published_at": "$$NOW", "expires_at": now.Add(keep),
		}}}, options.UpdateOne().SetUpsert(true))
	default:
		_, err = openPostgres(t, store).Exec(t.Context(), fmt.Sprintf(script, id, "''", "now()", "now() + '1 hour'", now.Add(keep).Format("'"+time.RFC3339+"'")))
	}
	require.NoError(t, err)
}
