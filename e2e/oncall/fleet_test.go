//go:build unix

package oncall

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestTheStoreKnowsItsRelays(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(*testing.T){
		"a killed one leaves within 45 seconds": killedRelayLeaves,
		"three share a rate":                    threeShareARate,
		"an idle one seldom writes":             idleRelayWrites,
	})
}

func killedRelayLeaves(t *testing.T) {
	s := newSite(t, pgtest.Database(t)).setUp(toHook)
	require.Empty(t, s.relays())
	s.startRelay("kept")
	s.startRelay("killed").Kill()
	s.await(45*time.Second, func() error { return equal("relays", 1, len(s.relays())) })
	assert.Contains(t, s.relays(), "kept")
	_, err := s.try("evtoutbox status --config relay.yaml --min-relays 2")
	assert.ErrorContains(t, err, "1 relay reporting")
}

func threeShareARate(t *testing.T) {
	const rate = 15
	s := newSite(t, pgtest.Database(t)).setUp(fmt.Sprintf("%s\nrate: %d/s", toHook, rate))
	for _, name := range []string{"a", "b", "c"} {
		s.startRelay(name)
	}
	s.enqueue(3000, "orders", "")
	s.await(patience, func() error {
		sending := 0
		for _, relay := range s.relays() {
			if relay.Routes[0].Published >= rate {
				sending++
			}
		}
		return equal("relays that have sent for a while", 3, sending)
	})
	began := time.Now()
	s.await(patience, func() error { return equal("enough have arrived", true, s.arrivedSince(began) >= 15*rate) })
	sent := float64(s.arrivedSince(began))
	measured := sent / time.Since(began).Seconds()
	t.Logf("together they sent %.1f a second", measured)
	assert.Less(t, measured, 1.2*rate)
}

func idleRelayWrites(t *testing.T) {
	s := newSite(t, pgtest.Database(t)).setUp(toHook)
	conn := s.connect()
	s.sql(conn, `
		CREATE TABLE writes (at timestamptz DEFAULT clock_timestamp(), bytes integer);
		CREATE FUNCTION count_write() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN INSERT INTO public.writes (bytes) VALUES (octet_length(NEW.record)); RETURN NULL; END $$;
		CREATE TRIGGER count_write AFTER INSERT OR UPDATE OR DELETE ON outbox_relays FOR EACH ROW EXECUTE FUNCTION count_write()`)
	s.startRelay("idle")

	// At its start it also reports that its parts have passed their checks.
	const idleWrites = `
		SELECT count(*), coalesce(min(pause), '0'), coalesce(max(bytes), 0)
		FROM (SELECT at - lag(at) OVER (ORDER BY at) AS pause, at - min(at) OVER () AS age, bytes FROM writes) AS w
		WHERE age > '10s'`
	var (
		writes, largest int
		shortestPause   time.Duration
	)
	s.await(patience, func() error {
		require.NoError(t, conn.QueryRow(t.Context(), idleWrites).Scan(&writes, &shortestPause, &largest))
		return equal("three writes", true, writes >= 3)
	})
	t.Logf("writes of at most %d bytes, at least %v apart", largest, shortestPause)
	assert.GreaterOrEqual(t, shortestPause, 10*time.Second)
	assert.Less(t, largest, 1024)
}
