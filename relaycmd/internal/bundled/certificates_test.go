package bundled_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/internal/testkit/rabbittest"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/postgres"
)

// tlsFront puts mutual TLS in front of a server, and has files for its clients.
type tlsFront struct {
	t *testing.T
	// url is the server's, with the front's address.
	url                 *url.URL
	ca, cert, key, pair string

	mu      sync.Mutex
	secure  mutualTLS
	session context.Context // Connections end with it.
	cut     func()
}

func newTLSFront(t *testing.T, server string) *tlsFront {
	dir := t.TempDir()
	f := &tlsFront{
		t: t, url: parse(t, server), cut: func() {},
		ca: filepath.Join(dir, "ca"), cert: filepath.Join(dir, "cert"), key: filepath.Join(dir, "key"), pair: filepath.Join(dir, "pair"),
	}
	f.rotate()
	listener, target := must(net.Listen("tcp", anyPort)), f.url.Host
	t.Cleanup(func() { _ = listener.Close() })
	f.url.Host = listener.Addr().String()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go f.forward(client, target)
		}
	}()
	return f
}

func (f *tlsFront) forward(raw net.Conn, target string) {
	defer raw.Close()
	f.mu.Lock()
	client, session := tls.Server(raw, f.secure.server), f.session
	f.mu.Unlock()
	defer context.AfterFunc(session, func() { _ = raw.Close() })()
	if client.Handshake() != nil {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}

func (f *tlsFront) serve(secure mutualTLS) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cut()
	f.secure = secure
	f.session, f.cut = context.WithCancel(f.t.Context())
}

// rotate leaves no use for any of the old certificates or connections.
func (f *tlsFront) rotate() {
	secure := newMutualTLS(f.t)
	f.serve(secure)
	for path, content := range map[string]string{f.ca: secure.cert, f.cert: secure.cert, f.key: secure.key, f.pair: secure.cert + secure.key} {
		overwrite(f.t, path, content)
	}
}

func (f *tlsFront) with(scheme string, query url.Values) string {
	address := *f.url
	address.Scheme, address.RawQuery = scheme, query.Encode()
	return address.String()
}

func TestACertificateWaitsForItsKey(t *testing.T) {
	t.Parallel()
	store, front := filled(t, sqliteURL(t)), newTLSFront(t, newEndpoint(t, 0).URL)
	relay := unforgiving(t, store, front.with("https", nil), "--tls-ca", front.ca, "--tls-cert", front.cert, "--tls-key", front.key)
	relay.delivers(store)

	next := newMutualTLS(t)
	for i, cert := range []string{next.cert[:len(next.cert)/2], next.cert} {
		overwrite(t, front.cert, cert)
		relay.printsTimes(refused, i+1)
		relay.delivers(store)
	}
	front.serve(next)
	overwrite(t, front.key, next.key)
	overwrite(t, front.ca, next.cert)
	relay.prints(adopted)
	relay.delivers(store)
	relay.stop()
}

func TestCertificatesThatAStoresURLNamesFollowTheirFiles(t *testing.T) {
	t.Parallel()
	for scheme, newStore := range map[string]func(testing.TB) string{"postgres": pgtest.Database, "mongodb": mongotest.Database} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			store := filled(t, newStore(t))
			front := newTLSFront(t, store)
			query := url.Values{"directConnection": {"true"}, "tlsCAFile": {front.ca}, "tlsCertificateKeyFile": {front.pair}}
			if scheme == "postgres" {
				query = url.Values{"sslmode": {"verify-full"}, "sslnegotiation": {"direct"}, "sslrootcert": {front.ca}, "sslcert": {front.cert}, "sslkey": {front.key}}
			}
			webhook := newEndpoint(t, 0)
			relay := unforgiving(t, front.with(scheme, query), webhook.URL, "--lease=1s")
			relay.delivers(store)
			front.rotate()
			relay.prints(adopted)
			insert(t, store, []byte("a"))
			relay.until(webhook.has(2))
			relay.stop()
		})
	}
}

func TestTheLibrarysClientsFollowTheirCertificatesToo(t *testing.T) {
	t.Parallel()
	survivesARotation := func(t *testing.T, front *tlsFront, ping func(context.Context) error) {
		// On a busy machine, one connection can outlast the client's timeout.
		connects := func() {
			require.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoError(c, ping(t.Context())) }, time.Minute, 50*time.Millisecond)
		}
		connects()
		front.rotate()
		connects()
	}
	t.Run("postgres", func(t *testing.T) {
		front := newTLSFront(t, pgtest.Database(t))
		pool := must(postgres.Connect(front.with("postgres", url.Values{
			"sslmode": {"verify-full"}, "sslnegotiation": {"direct"}, "sslrootcert": {front.ca}, "sslcert": {front.cert}, "sslkey": {front.key},
		})))
		defer pool.Close()
		survivesARotation(t, front, pool.Ping)
	})
	t.Run("mongodb", func(t *testing.T) {
		front := newTLSFront(t, mongotest.Database(t))
		// The driver keeps its authorities for good, and the front's change too.
		client := must(mongodb.Connect(front.with("mongodb", url.Values{
			"directConnection": {"true"}, "tlsInsecure": {"true"}, "tlsCertificateKeyFile": {front.pair},
		})))
		defer client.Disconnect(t.Context()) //nolint:errcheck // The test is over.
		survivesARotation(t, front, func(ctx context.Context) error { return client.Ping(ctx, nil) })
	})
}

func TestCertificatesThatAnAMQPURLNamesFollowTheirFiles(t *testing.T) {
	t.Parallel()
	broker := rabbittest.NewServer(t).URL()
	conn := must(amqp.Dial(broker))
	defer conn.Close()
	must(must(conn.Channel()).QueueDeclare("orders", true, false, false, false, nil))
	store, front := filled(t, sqliteURL(t)), newTLSFront(t, broker)
	relay := unforgiving(t, store, front.with("amqps", url.Values{"cacertfile": {front.ca}, "certfile": {front.cert}, "keyfile": {front.key}}))
	relay.delivers(store)
	front.rotate()
	relay.prints(adopted)
	relay.delivers(store)
	relay.stop()
}

func TestNATSCredentialsFollowTheirFile(t *testing.T) {
	t.Parallel()
	operator, account, system := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(must(nkeys.CreateAccount()).PublicKey())
	claims := jwt.NewAccountClaims(must(account.PublicKey()))
	claims.Limits.DiskStorage = jwt.NoLimit
	accounts := new(server.MemAccResolver)
	require.NoError(t, accounts.Store(claims.Subject, must(claims.Encode(operator))))
	require.NoError(t, accounts.Store(system, must(jwt.NewAccountClaims(system).Encode(operator))))
	broker := natstest.NewServer(t, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount, o.AuthTimeout = []string{must(operator.PublicKey())}, accounts, system, 30
	})
	newUser := func(denied string) string {
		key := must(nkeys.CreateUser())
		user := jwt.NewUserClaims(must(key.PublicKey()))
		user.Pub.Deny.Add(denied)
		return string(must(jwt.FormatUserConfig(must(user.Encode(account)), must(key.Seed()))))
	}
	path, store := fileOf(t, newUser("orders")), filled(t, sqliteURL(t))
	must(jetStream(t, broker.URL(), nats.UserCredentials(fileOf(t, newUser("none")))).CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders"}))
	relay := unforgiving(t, store, broker.URL(), "--nats-creds", path)
	relay.prints("relay starting")

	overwrite(t, path, "\ufeff"+strings.ReplaceAll(newUser("none"), "\n", "\r\n"))
	relay.prints(adopted)
	relay.delivers(store)

	overwrite(t, path, "")
	relay.prints(refused)
	broker.Stop()
	broker.Start()
	relay.delivers(store)
	relay.stop()
}

func TestTheTraceExporterFollowsItsCertificatesAndHidesItsLogin(t *testing.T) {
	collector := newEndpoint(t, 0)
	store, front := filled(t, sqliteURL(t)), newTLSFront(t, collector.URL)
	var args []string
	for name, value := range map[string]string{
		"OTEL_EXPORTER_OTLP_ENDPOINT": front.with("https", nil), "OTEL_EXPORTER_OTLP_CERTIFICATE": front.ca,
		"OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": front.cert, "OTEL_EXPORTER_OTLP_CLIENT_KEY": front.key,
		"OTEL_EXPORTER_OTLP_HEADERS": "Authorization: Bearer " + oldSecret, "OTEL_BSP_SCHEDULE_DELAY": "10",
	} {
		t.Setenv(name, value)
		args = append(args, name+"="+value)
	}
	relay := start(t, append(args, relayArgs(store, "stdout:", "--poll=20ms")...)...)
	relay.delivers(store)
	relay.until(collector.has(1))

	require.NoError(t, os.Truncate(front.key, 40))
	relay.delivers(store)
	relay.until(collector.has(2))
	front.rotate()
	relay.delivers(store)
	relay.until(collector.has(3))
	assert.Contains(t, relay.stop().String(), "Bearer ***", "the malformed header is logged")
	assert.NotContains(t, relay.String(), oldSecret)
}
