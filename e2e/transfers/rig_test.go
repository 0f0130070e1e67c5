//go:build unix

package transfers

import (
	"bytes"
	"encoding/json"
	"hash/crc32"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const patience = 4 * time.Minute

// rig is the two services, with servers and a ledger of their own.
type rig struct {
	*ledger

	t               *testing.T
	pool            *pgxpool.Pool
	accounts        *mongo.Collection
	copier          *copier
	orders, billing *service
}

func newRig(t *testing.T, l *ledger) *rig {
	natsURL := natstest.NewServer(t).URL()
	r := &rig{ledger: l, t: t, copier: startCopier(t, natsURL)}
	r.setUpOrders("NATS_URL=" + natsURL)
	r.setUpBilling("NATS_URL=" + natsURL)
	return r
}

func (r *rig) setUpOrders(natsEnv string) {
	t, url := r.t, pgtest.Database(r.t)
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	outbox, err := postgres.New(pool, postgres.Config{})
	require.NoError(t, err)
	require.NoError(t, outbox.Migrate(t.Context()))
	inbox, err := postgres.NewInbox(pool, postgres.InboxConfig{})
	require.NoError(t, err)
	require.NoError(t, inbox.Migrate(t.Context()))
	r.pool, r.orders = pool, newService(t, "orders", outbox, inbox, natsEnv, "POSTGRES_URL="+url, "LISTEN=127.0.0.1:0")
}

func (r *rig) setUpBilling(natsEnv string) {
	t, url := r.t, mongotest.NewReplicaSet(r.t, 1).URL()
	client, err := mongo.Connect(options.Client().ApplyURI(url))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) })
	// A killed process's transactions keep their locks for this long: 60 s by default.
	shorten := bson.D{{Key: "setParameter", Value: 1}, {Key: "transactionLifetimeLimitSeconds", Value: 2}}
	require.NoError(t, client.Database("admin").RunCommand(t.Context(), shorten).Err())

	db := client.Database("billing")
	outbox, err := mongodb.New(db, mongodb.Config{})
	require.NoError(t, err)
	require.NoError(t, outbox.Migrate(t.Context()))
	inbox, err := mongodb.NewInbox(db, mongodb.InboxConfig{})
	require.NoError(t, err)
	require.NoError(t, inbox.Migrate(t.Context()))
	r.accounts, r.billing = db.Collection("accounts"), newService(t, "billing", outbox, inbox, natsEnv, "MONGODB_URL="+url)

	var opening []bson.M
	for name, cents := range r.opening {
		opening = append(opening, bson.M{"_id": name, "cents": cents})
	}
	_, err = r.accounts.InsertMany(t.Context(), opening)
	require.NoError(t, err)
}

// await polls in the test's own goroutine, so that a condition can fail the test.
func (r *rig) await(what string, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; {
		began := time.Now()
		if condition() {
			return
		}
		// Counting must leave the databases most of their time.
		time.Sleep(min(20*time.Millisecond+3*time.Since(began), time.Second))
		require.True(r.t, time.Now().Before(deadline), "waited in vain for %s", what)
		for _, s := range []*service{r.orders, r.billing} {
			if s.process != nil {
				s.requireRunning()
			}
		}
	}
}

// awaitMending is await with an operator at hand, since poison holds its key.
func (r *rig) awaitMending(what string, condition func() bool) {
	r.t.Helper()
	polls := 0
	r.await(what, func() bool {
		if polls++; polls%10 == 0 {
			r.orders.retryPoison()
			r.billing.retryPoison()
		}
		return condition()
	})
}

// submit posts the transfers, each payer's in order. Its result waits for that.
func (r *rig) submit(transfers []transfer) (wait func()) {
	const clients = 4
	var posting sync.WaitGroup
	for client := range uint32(clients) {
		posting.Go(func() {
			url := r.orders.url()
			for _, t := range transfers {
				if crc32.ChecksumIEEE([]byte(t.Payer))%clients != client {
					continue
				}
				for deadline := time.Now().Add(patience); !r.post(url, t); url = r.orders.url() {
					if r.t.Context().Err() != nil || !assert.True(r.t, time.Now().Before(deadline), "orders never accepted %s", t.ID) {
						return
					}
					time.Sleep(25 * time.Millisecond)
				}
			}
		})
	}
	r.t.Cleanup(posting.Wait)
	return posting.Wait
}

func (r *rig) post(url string, t transfer) (accepted bool) {
	body, _ := json.Marshal(t) //nolint:errchkjson // Strings and a number always encode.
	req, err := http.NewRequestWithContext(r.t.Context(), http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return false
	}
	client := http.Client{Timeout: patience}
	reply, err := client.Do(req)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode == http.StatusAccepted
}

// settleAndTally waits until nothing is on its way, and compares both databases with
// the ledger.
func (r *rig) settleAndTally() {
	t, count := r.t, len(r.transfers)
	r.awaitMending("every transfer to be answered", func() bool { return r.orders.processed() >= count })
	r.awaitMending("every copy to be delivered", func() bool {
		idle := func(s *service) bool {
			return s.count(s.outbox) == 0 && r.copier.acknowledgedAll(t, s) && s.count(s.inbox) == s.processed()
		}
		return r.copier.copied.Load() >= int64(2*count) && idle(r.billing) && idle(r.orders)
	})
	stream, err := r.copier.stream.Info(t.Context())
	require.NoError(t, err)
	assert.GreaterOrEqual(t, stream.State.Msgs, uint64(4*count), "each request and answer is on the stream twice")
	t.Logf("the stream delivered %d messages for %d transfers", stream.State.Msgs, count)

	assert.Equal(t, r.balances, r.storedBalances(), "balances in billing")
	assert.Equal(t, r.statuses, selectMap[string](r, "SELECT id, status FROM transfers"), "statuses in orders")
	assert.Equal(t, r.paid, selectMap[int64](r, "SELECT name, paid FROM payers"), "sums paid in orders")
	assert.Empty(t, selectMap[int64](r, "SELECT name, pending FROM payers WHERE pending <> 0"), "sums pending in orders")
	assert.Equal(t, count, r.billing.processed())
	assert.Equal(t, count, r.orders.processed())
}

func (r *rig) storedBalances() map[string]int64 {
	var accounts []struct {
		Name  string `bson:"_id"`
		Cents int64  `bson:"cents"`
	}
	cursor, err := r.accounts.Find(r.t.Context(), bson.M{})
	require.NoError(r.t, err)
	require.NoError(r.t, cursor.All(r.t.Context(), &accounts))
	balances := map[string]int64{}
	for _, account := range accounts {
		balances[account.Name] = account.Cents
	}
	return balances
}

func selectMap[V any](r *rig, query string) map[string]V {
	var (
		key   string
		value V
		all   = map[string]V{}
	)
	rows, _ := r.pool.Query(r.t.Context(), query)
	_, err := pgx.ForEachRow(rows, []any{&key, &value}, func() error {
		all[key] = value
		return nil
	})
	require.NoError(r.t, err)
	return all
}
