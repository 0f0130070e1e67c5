//go:build unix

package relay

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	topic    = "orders"
	patience = 4 * time.Minute
)

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 20*time.Millisecond, what)
}

// row is what a producer in any language writes.
type row struct{ id, key string }

// numbered returns the rows from one number up to another, dealt out to the keys in turn.
func numbered(from, to, keys int) []row {
	rows := make([]row, 0, to-from)
	for n := from; n < to; n++ {
		rows = append(rows, row{id: strconv.Itoa(n), key: fmt.Sprint("order-", n%keys)})
	}
	return rows
}

// outbox is a migrated outbox that is written to by plain inserts.
type outbox struct {
	url   string
	store interface {
		evtoutbox.Store
		evtoutbox.Counter
	}
	// insert writes the rows in their order.
	insert func(rows []row)
	// dump returns everything that is stored of the messages, as the database has it.
	dump func() string
}

func onEachDatabase(t *testing.T, test func(t *testing.T, box outbox)) {
	t.Helper()
	for name, open := range map[string]func(*testing.T) outbox{"postgres": openPostgres, "mongodb": openMongoDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := open(t)
			output, err := exec.CommandContext(t.Context(), binary(t), "migrate", "--store", box.url).CombinedOutput()
			require.NoError(t, err, "%s", output)
			test(t, box)
		})
	}
}

var payload = bytes.Repeat([]byte("x"), 256)

func openPostgres(t *testing.T) outbox {
	t.Helper()
	address := pgtest.Database(t)
	pool, err := pgxpool.New(context.Background(), address)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	store, err := postgres.New(pool, postgres.Config{})
	require.NoError(t, err)
	return outbox{
		url: address, store: store,
		insert: func(rows []row) {
			var ids, keys []string
			for _, r := range rows {
				ids, keys = append(ids, r.id), append(keys, r.key)
			}
			_, err := pool.Exec(t.Context(), `INSERT INTO outbox (id, ordering_key, topic, payload)
				SELECT unnest($1::text[]), unnest($2::text[]), $3, $4`, ids, keys, topic, payload)
			require.NoError(t, err)
		},
		dump: func() (text string) {
			require.NoError(t, pool.QueryRow(t.Context(), "SELECT string_agg(o::text, E'\n' ORDER BY id) FROM outbox AS o").Scan(&text))
			return text
		},
	}
}

func openMongoDB(t *testing.T) outbox {
	t.Helper()
	address, err := url.Parse(mongotest.Database(t))
	require.NoError(t, err)
	client, err := mongo.Connect(options.Client().ApplyURI(address.String()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	db := client.Database(strings.TrimPrefix(address.Path, "/"))
	store, err := mongodb.New(db, mongodb.Config{})
	require.NoError(t, err)
	return outbox{
		url: address.String(), store: store,
		insert: func(rows []row) {
			var documents []bson.M
			for _, r := range rows {
				documents = append(documents, bson.M{
					"_id": r.id, "ordering_key": r.key, "topic": topic, "payload": payload,
					"priority": 0, "status": "pending", "seq": bson.Timestamp{},
				})
			}
			_, err := db.Collection("outbox").InsertMany(t.Context(), documents)
			require.NoError(t, err)
		},
		dump: func() string {
			cursor, err := db.Collection("outbox").Find(t.Context(), bson.M{}, options.Find().SetSort(bson.M{"_id": 1}))
			require.NoError(t, err)
			var documents []bson.Raw
			require.NoError(t, cursor.All(t.Context(), &documents))
			return fmt.Sprint(documents)
		},
	}
}

// holds reports whether the outbox has just these messages.
func (box outbox) holds(t *testing.T, want map[evtoutbox.Status]int) bool {
	t.Helper()
	counts, err := box.store.Count(t.Context())
	if err != nil {
		return false
	}
	for status, n := range counts.ByStatus {
		if want[status] != n {
			return false
		}
	}
	for status, n := range want {
		if counts.ByStatus[status] != n {
			return false
		}
	}
	return true
}

func binary(t *testing.T) string {
	t.Helper()
	return testkit.BuildBinary(t, "github.com/evtoutbox/outbox/cmd/evtoutbox")
}

// relay is a running `evtoutbox relay`.
type relay struct {
	*testkit.Process

	mu  sync.Mutex
	log strings.Builder
}

func (box outbox) startRelay(t *testing.T, transport string, flags ...string) *relay {
	t.Helper()
	r := &relay{}
	cmd := exec.Command(binary(t), append([]string{"relay", "--store", box.url, "--transport", transport}, flags...)...) //nolint:noctx // The testkit ends it.
	cmd.Stderr = r
	r.Process = testkit.Start(t, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("relay %d:\n%.4000s", r.PID(), r.logged())
		}
	})
	return r
}

func (r *relay) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *relay) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *relay) awaitLog(t *testing.T, text string) {
	t.Helper()
	await(t, "the relay logs "+text, func() bool { return strings.Contains(r.logged(), text) })
}

func (r *relay) stop(t *testing.T) {
	t.Helper()
	r.awaitLog(t, "relay starting") // Before that, the signal would not be caught.
	r.Signal(os.Interrupt)
	require.NoError(t, r.Wait())
}

// arrivals is what a broker holds, or has been sent, in its order.
type arrivals struct {
	mu   sync.Mutex
	rows []row
}

func (a *arrivals) add(id, key string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rows = append(a.rows, row{id, key})
}

func (a *arrivals) all() []row {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.rows[:len(a.rows):len(a.rows)]
}

// requireInOrder fails unless the first arrivals on each key are just what was
// written to it.
func requireInOrder(t *testing.T, written, arrived []row) {
	t.Helper()
	lines := func(rows []row) map[string][]string {
		byKey, seen := map[string][]string{}, map[string]bool{}
		for _, r := range rows {
			if !seen[r.id] {
				seen[r.id], byKey[r.key] = true, append(byKey[r.key], r.id)
			}
		}
		return byKey
	}
	want, got := lines(written), lines(arrived)
	for key := range want {
		require.Equal(t, want[key], got[key], "on the key %s", key)
	}
	require.Len(t, got, len(want))
}
