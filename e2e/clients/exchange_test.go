//go:build unix

package clients

import (
	"math/rand/v2"
	"net"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// Each order is two messages: one from Python to TypeScript, and its answer.
func TestExchangeTakesEffectOnceUnderKills(t *testing.T) {
	t.Parallel()
	count, kills := 500, 6
	if long {
		count, kills = 10_000, 40
	}
	orders := newService(t, python(t), inRepository(t, "examples/exchange/orders.py"),
		"PYTHONPATH="+inRepository(t, "clients/python/src"), "ORDERS="+strconv.Itoa(count))
	shipping := newService(t, "node", shippingService(t))
	sides := []*service{orders, shipping}
	orders.relayTo(shipping)
	shipping.relayTo(orders)
	shipping.start()
	await := func(progress func() int, goal int) {
		t.Helper()
		for best, since := 0, time.Now(); ; time.Sleep(poll) {
			if now := progress(); now >= goal {
				return
			} else if now > best {
				best, since = now, time.Now()
			}
			require.Less(t, time.Since(since), patience, "stuck at %d of %d", best, goal)
		}
	}
	await(func() int { return shipping.count("pg_tables WHERE tablename = 'shipments'") }, 1)
	orders.start()
	await(func() int { return orders.count("pg_tables WHERE tablename = 'orders'") }, 1)

	effects := func() int {
		return orders.count("orders") + shipping.count("shipments") + orders.count("orders WHERE shipments > 0")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for kill := range kills {
		step := 3 * count / (kills + 1)
		await(effects, kill*step+1+random.IntN(step))
		t.Logf("kill %d, after %d of %d effects", kill+1, effects(), 3*count)
		sides[kill%2].process.Kill()
		sides[kill%2].start()
	}
	await(effects, 3*count)

	// A kill only may cause a duplicate, so one customer's messages are certainly sent again.
	for _, side := range sides {
		published := func() int { return side.count("outbox WHERE state = 'published'") }
		await(published, count)
		run(t, "", nil, binary(t), "replay", "--store", side.url, "--key", "customer-7", "--yes")
		await(published, count)
		assert.Equal(t, count/100, side.count("outbox WHERE replays = 1"))
	}

	assert.Equal(t, count, orders.count("orders WHERE shipments = 1"))
	assert.Equal(t, count, shipping.count("shipments"))
	assert.Equal(t, count, shipping.count("(SELECT DISTINCT order_id FROM shipments) AS shipped"))
	for _, side := range sides {
		assert.Equal(t, count, side.count("outbox"))
		assert.Equal(t, count, side.count("inbox"))
	}
}

// A service is one side of examples/exchange, with its own database and relay.
type service struct {
	t            *testing.T
	url, addr    string
	command, env []string
	db           *pgx.Conn
	process      *testkit.Process
}

func newService(t *testing.T, interpreter, script string, env ...string) *service {
	t.Helper()
	s := &service{t: t, url: migrated(t, pgtest.Database(t)), addr: testkit.FreeAddr(t), command: []string{interpreter, script}}
	_, port, err := net.SplitHostPort(s.addr)
	require.NoError(t, err)
	s.env = append([]string{"DATABASE_URL=" + s.url, "PORT=" + port}, env...)
	s.db, err = pgx.Connect(t.Context(), s.url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.db.Close(t.Context()) })
	return s
}

func (s *service) start() {
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Env, cmd.Stderr = append(cmd.Environ(), s.env...), s.t.Output()
	s.process = testkit.Start(s.t, cmd)
}

func (s *service) relayTo(other *service) {
	relay := exec.Command(binary(s.t), "relay", "--store", s.url, "--transport", "http://"+other.addr,
		"--concurrency", "4", "--retention", "1h", "--backoff-min", "100ms", "--log-level", "error")
	relay.Stderr = s.t.Output()
	testkit.Start(s.t, relay)
}

func (s *service) count(rows string) (count int) {
	s.t.Helper()
	require.NoError(s.t, s.db.QueryRow(s.t.Context(), "SELECT count(*) FROM "+rows).Scan(&count))
	return count
}
