//go:build unix

package oncall

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestTheCauseAndTheCureWithinAMinute(t *testing.T) {
	t.Parallel()
	on := func(store func(testing.TB) string, stage func(*site)) func(*testing.T) {
		return func(t *testing.T) { stage(newSite(t, store(t))) }
	}
	sqlite := func(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "shop.db") }
	together(t, map[string]func(*testing.T){
		"no relay":                on(pgtest.Database, noRelay),
		"broker down":             on(pgtest.Database, brokerDown),
		"wrong token":             on(pgtest.Database, wrongToken),
		"wrong password":          on(pgtest.Database, wrongPassword),
		"no route":                on(pgtest.Database, noRoute),
		"paused":                  on(pgtest.Database, paused),
		"blocked key":             on(pgtest.Database, blockedKey),
		"rate limit":              on(pgtest.Database, rateLimit),
		"crash loop":              on(pgtest.Database, crashLoop),
		"read-only":               on(pgtest.Database, readOnly),
		"one subscription behind": on(pgtest.Database, subscriptionBehind),
		"one tenant of 200":       on(pgtest.Database, stuckTenant),

		"no relay on SQLite":   on(sqlite, noRelay),
		"no route on MongoDB":  on(mongotest.Database, noRoute),
		"wrong token on MySQL": on(mysqltest.MySQL.Database, wrongToken),
	})
}

const toHook = "transport: $HOOK/all"

func noRelay(s *site) {
	s.setUp(toHook).enqueue(5, "orders", "")
	i := s.diagnose("no-relay", "No relay is running")
	i.paste("relay", "status")
	s.awaitArrivals(5)
	i.isOver()
}

// newStream returns a function that waits until the stream has so many messages.
func newStream(s *site, url string, login ...nats.Option) (await func(count uint64)) {
	conn, err := nats.Connect(url, append(login, nats.MaxReconnects(-1))...)
	require.NoError(s.t, err)
	s.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(s.t, err)
	stream, err := js.CreateStream(s.t.Context(), jetstream.StreamConfig{Name: "orders"})
	require.NoError(s.t, err)
	return func(count uint64) {
		s.await(patience, func() error {
			info, err := stream.Info(s.t.Context())
			if err != nil {
				return err
			}
			return equal("messages in the stream", count, info.State.Msgs)
		})
	}
}

func brokerDown(s *site) {
	broker := natstest.NewServer(s.t)
	awaitStream := newStream(s, broker.URL())
	s.setUp("transport: " + broker.URL()).startRelay("a")
	s.startRelay("b")
	broker.Stop()
	s.enqueue(20, "orders", "")
	i := s.diagnose("destination-down", `destination of the topic "orders" has been down or refusing since .*(?i:connect)`)
	broker.Start()
	i.paste("check", "retry")
	awaitStream(20)
	i.isOver()
}

func wrongToken(s *site) {
	s.answerWith(func(req *http.Request) int {
		if req.Header.Get("Authorization") != "Bearer The-right-0ne" {
			return http.StatusUnauthorized
		}
		return http.StatusOK
	})
	s.write("token", "The-wrong-0ne")
	s.setUp(toHook + "\nbearer-token-file: token").startRelay("a")
	s.enqueue(20, "orders", "")
	i := s.diagnose("destination-down", "down or refusing .*401")
	require.NotContains(s.t, i.report, "The-wrong-0ne")
	s.write("token", "The-right-0ne")
	i.paste("check", "retry")
	s.awaitArrivals(20)
	i.isOver()
}

// wrongPassword is a credential that a relay tries at its start, and exits over.
func wrongPassword(s *site) {
	broker := natstest.NewServer(s.t, func(o *server.Options) { o.Username, o.Password = "relay", "The-right-0ne" })
	awaitStream := newStream(s, broker.URL(), nats.UserInfo("relay", "The-right-0ne"))
	with := func(password string) string {
		return "transport: " + strings.Replace(broker.URL(), "//", "//relay:"+password+"@", 1)
	}
	s.setUp(with("The-wrong-0ne")).enqueue(5, "orders", "")
	require.Error(s.t, s.start("evtoutbox relay --config relay.yaml").Wait())
	i := s.diagnose("no-relay", "with an error: .*rejected the credentials")
	require.NotContains(s.t, i.report, "The-wrong-0ne")
	s.configure(with("The-right-0ne"))
	i.paste("check", "relay", "status")
	awaitStream(5)
	i.isOver()
}

func noRoute(s *site) {
	// Only the remedy can end so long a wait.
	const routes = "backoff-min: 1h\nbackoff-max: 1h\nroutes:\n  - {topic: orders, transport: $HOOK/orders}"
	s.setUp(routes).startRelay("a")
	s.enqueue(5, "refunds", "")
	s.enqueue(5, "orders", "")
	s.awaitArrivals(5)
	i := s.diagnose("no-route", `No route of any running relay matches the topic "refunds"`)
	s.configure(routes + "\n  - {topic: refunds, transport: $HOOK/refunds}")
	s.await(patience, func() error { return equal("routes", 2, len(s.relays()["a"].Routes)) })
	i.paste("retry")
	s.awaitArrivals(10)
	i.isOver()
}

func paused(s *site) {
	s.setUp(toHook).startRelay("a")
	s.must(`evtoutbox pause --config relay.yaml "it's"`)
	s.enqueue(5, "it's", "")
	i := s.diagnose("paused", `The topic "it's" is paused`)
	i.paste("resume")
	s.awaitArrivals(5)
	i.isOver()
}

func refusingTheFirstOrder(req *http.Request) int {
	if req.Header.Get("Outbox-Id") == "orders-0" {
		return http.StatusUnprocessableEntity
	}
	return http.StatusOK
}

const adaIsBlocked = `The key "ada" is blocked behind the message "orders-0", which was abandoned .*422`

func blockedKey(s *site) {
	s.answerWith(refusingTheFirstOrder)
	s.setUp(toHook).startRelay("a")
	s.enqueue(5, "orders", "ada")
	i := s.diagnose("blocked-key", adaIsBlocked)
	s.answerWith(nil)
	i.paste("retry")
	s.awaitArrivals(5)
	i.isOver()
}

func rateLimit(s *site) {
	s.setUp(toHook + "\nrate: 1/s").startRelay("a")
	s.enqueue(300, "orders", "")
	i := s.diagnose("rate-limited", `rate limit of 1/s on the route "\*" holds back the topic "orders". What waits now takes about \dm`)
	s.configure(toHook + "\nrate: 1000/s")
	i.paste("status")
	s.awaitArrivals(300)
	i.isOver()
}

func crashLoop(s *site) {
	s.setUp(toHook)
	for n := range 3 {
		s.startRelay(fmt.Sprint("doomed-", n)).Kill()
	}
	s.enqueue(5, "orders", "") // Its supervisor is backing off.
	i := s.diagnose("crash-loop", `3 have failed one after another .* "doomed-2", was killed`)
	s.startRelay("mended")
	i.paste("status")
	s.awaitArrivals(5)
	i.isOver()
}

func readOnly(s *site) {
	s.setUp(toHook).startRelay("a")
	writer := s.connect()
	s.sql(writer, "ALTER DATABASE "+writer.Config().Database+" SET default_transaction_read_only = on")
	s.sql(writer, "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()")
	s.sql(writer, "SELECT outbox_enqueue('orders', '{}') FROM generate_series(1, 5)")
	i := s.diagnose("read-only", "The store is read-only.*default_transaction_read_only")
	statements := captures(regexp.MustCompile("run `([^`]*)`"), i.report)
	require.Len(s.t, statements, 1)
	s.sql(s.connect(), statements[0])
	i.paste("check")
	s.awaitArrivals(5)
	i.isOver()
}

func subscriptionBehind(s *site) {
	s.answerWith(func(req *http.Request) int {
		if req.URL.Path == "/partner" {
			time.Sleep(500 * time.Millisecond)
		}
		return http.StatusOK
	})
	s.setUp(`subscriptions:
  broker: {topic: "*", transport: $HOOK/broker}
  partner: {topic: "*", transport: $HOOK/partner, concurrency: 1}`).startRelay("a")
	s.enqueue(300, "orders", "")
	i := s.diagnose("behind", `for the subscription "partner" is behind: the relays send [\d.]+/s, at which what waits now takes about`)
	s.answerWith(nil)
	i.paste("status")
	s.awaitArrivals(600)
	i.isOver()
}

func stuckTenant(s *site) {
	s.sql(s.connect(), "DO $$ BEGIN FOR n IN 1..200 LOOP EXECUTE 'CREATE SCHEMA tenant_' || n; END LOOP; END $$")
	s.answerWith(refusingTheFirstOrder)
	s.setUp(toHook + "\nschema: 'tenant_*'").start("evtoutbox relay --config relay.yaml")
	s.enqueue(5, "mail", "ada", "--outbox outbox:tenant_200")
	s.awaitArrivals(5)
	s.enqueue(5, "orders", "ada", "--outbox outbox:tenant_137")
	i := s.diagnose("blocked-key", `(?s)outbox:tenant_137.*`+adaIsBlocked)
	require.Regexp(s.t, `^OUTBOX.*\noutbox:tenant_137 .*blocked-key: `, i.report)
	require.Contains(s.t, i.report, "There is trouble in 1 of 200.")
	s.answerWith(nil)
	i.paste("retry")
	s.awaitArrivals(10)
	i.isOver()
}
