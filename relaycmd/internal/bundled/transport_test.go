package bundled_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/rabbittest"
)

func relayArgs(store, transport string, more ...string) []string {
	return append([]string{"relay", "--store", store, "--transport", transport}, more...)
}

func requireRefused(t *testing.T, remedy string, args []string) {
	t.Helper()
	c := run(t, 1, args...)
	require.Contains(t, c.stderr.String(), remedy)
	require.NotContains(t, c.String(), hidden)
}

func TestResilientNATSDownAtStartOverMutualTLS(t *testing.T) {
	t.Parallel()
	secure := newMutualTLS(t)
	broker := natstest.NewServer(t, func(o *server.Options) {
		o.TLSConfig, o.TLSVerify, o.TLSTimeout, o.AuthTimeout = secure.server, true, 30, 30
		o.Username, o.Password = "relay", "p@ss/w:rd"
	})
	address := withLogin(t, broker.URL(), "relay", "p@ss/w:rd")
	_, err := jetStream(t, address, nats.Secure(secure.client)).CreateStream(t.Context(), jetstream.StreamConfig{Name: "s", Subjects: []string{"shop.orders"}})
	require.NoError(t, err)
	store := outboxWith(t, "hello")
	requireRefused(t, "credentials", relayArgs(store, withLogin(t, address, "relay", hidden), secure.flags...))
	requireRefused(t, "--tls-ca", relayArgs(store, address))

	broker.Stop()
	relay := start(t, relayArgs(store, address, append(secure.flags, "--topic-prefix", "shop.")...)...)
	relay.prints("outage: messages cannot go") // A refused relay may have made the first attempt, which has its own line.
	broker.Start()
	require.NotContains(t, relay.drains(store).String(), "p@ss")
	stream, err := jetStream(t, address, nats.Secure(secure.client)).Stream(t.Context(), "s")
	require.NoError(t, err)
	msg, err := stream.GetMsg(t.Context(), 1)
	require.NoError(t, err)
	require.Equal(t, "hello", string(msg.Data))
}

func TestNATSToken(t *testing.T) {
	t.Parallel()
	broker := natstest.NewServer(t, func(o *server.Options) { o.Authorization, o.AuthTimeout = hidden, 30 }).URL()
	inURL := strings.Replace(broker, "://", "://"+hidden+"@", 1)
	_, err := jetStream(t, inURL).CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders"})
	require.NoError(t, err)
	for _, transport := range [][]string{{inURL}, {broker + "," + broker, "--bearer-token-file", fileOf(t, hidden+"\n")}} {
		store := outboxWith(t, "hello")
		require.NotContains(t, start(t, relayArgs(store, transport[0], transport[1:]...)...).drains(store).String(), hidden)
	}
}

func TestNATSCredentialsFile(t *testing.T) {
	t.Parallel()
	newKey := func(kind nkeys.PrefixByte) (nkeys.KeyPair, string) {
		key := must(nkeys.CreatePair(kind))
		return key, must(key.PublicKey())
	}
	operator, operatorID := newKey(nkeys.PrefixByteOperator)
	account, accountID := newKey(nkeys.PrefixByteAccount)
	_, systemID := newKey(nkeys.PrefixByteAccount)
	user, userID := newKey(nkeys.PrefixByteUser)
	claims := jwt.NewAccountClaims(accountID)
	claims.Limits.DiskStorage = jwt.NoLimit
	accounts := new(server.MemAccResolver)
	require.NoError(t, accounts.Store(accountID, must(claims.Encode(operator))))
	require.NoError(t, accounts.Store(systemID, must(jwt.NewAccountClaims(systemID).Encode(operator))))
	broker := natstest.NewServer(t, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount, o.AuthTimeout = []string{operatorID}, accounts, systemID, 30
	}).URL()
	creds := fileOf(t, string(must(jwt.FormatUserConfig(must(jwt.NewUserClaims(userID).Encode(account)), must(user.Seed())))))

	_, err := jetStream(t, broker, nats.UserCredentials(creds)).CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders"})
	require.NoError(t, err)
	store := outboxWith(t, "hello")
	requireRefused(t, "credentials", relayArgs(store, broker))
	start(t, relayArgs(store, broker, "--nats-creds", creds)...).drains(store)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestKafkaWithSASLOverMutualTLS(t *testing.T) {
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			secure := newMutualTLS(t)
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "shop.orders"),
				kfake.TLS(secure.server), kfake.EnableSASL(), kfake.Superuser(mechanism, "relay", hidden))
			require.NoError(t, err)
			defer cluster.Close()
			store := filled(t, sqliteURL(t))
			args := relayArgs(store, "kafka://"+cluster.ListenAddrs()[0], "--topic-prefix", "shop.",
				"--sasl-mechanism", mechanism, "--sasl-user", "relay", "--sasl-password-file", fileOf(t, hidden))
			requireRefused(t, "--tls-ca", append(args, "--tls"))
			insert(t, store, []byte("hello"))
			require.NotContains(t, start(t, append(args, secure.flags...)...).drains(store).String(), hidden)
			require.EqualValues(t, 1, cluster.PartitionInfo("shop.orders", 0).HighWatermark)
		})
	}
}

func TestResilientRabbitMQDownAtStart(t *testing.T) {
	t.Parallel()
	broker := rabbittest.NewServer(t).URL()
	conn, err := amqp.Dial(broker)
	require.NoError(t, err)
	defer conn.Close()
	channel := must(conn.Channel())
	queue := must(channel.QueueDeclare("", false, false, true, false, nil))
	require.NoError(t, channel.QueueBind(queue.Name, "orders", "amq.topic", false, nil))

	store := outboxWith(t, "hello")
	address, proxy := behindProxy(t, broker)
	relay := start(t, relayArgs(store, address, "--amqp-exchange", "amq.topic")...)
	relay.prints("destination unavailable")
	proxy.Restore()
	relay.drains(store)
	got, _, err := channel.Get(queue.Name, true)
	require.NoError(t, err)
	require.Equal(t, "hello", string(got.Body))
}

func TestWebhookOverMutualTLSWithItsSecretsHidden(t *testing.T) {
	t.Parallel()
	const token, path = "bearer-of-secrets", "/hooks/capability"
	signing := func(seed string) string {
		return "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat(seed, 32)))
	}
	requests := make(chan http.Header, 1)
	endpoint := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r.Header
		http.Error(w, fmt.Sprintf("no use for %s at %s", r.Header.Get("Authorization"), r.URL), http.StatusUnprocessableEntity)
	}))
	secure := newMutualTLS(t)
	endpoint.TLS = secure.server
	endpoint.StartTLS()
	defer endpoint.Close()

	store := outboxWith(t, "hello")
	relay := start(t, append([]string{"EVTOUTBOX_BEARER_TOKEN=" + token}, relayArgs(store, endpoint.URL+path,
		append(secure.flags, "--webhook-secret-file", fileOf(t, signing("a")+"\r\n"+signing("b")+"\r\n"))...)...)...)
	relay.prints("abandoned messages")
	header := <-requests
	require.Equal(t, "Bearer "+token, header.Get("Authorization"))
	require.Len(t, strings.Fields(header.Get("Webhook-Signature")), 2)

	var stored string
	require.NoError(t, openSQLite(t, store).QueryRowContext(t.Context(), "SELECT last_error FROM outbox").Scan(&stored))
	require.Contains(t, stored, "no use for")
	for _, text := range []string{stored, relay.stop().String()} {
		require.NotContains(t, text, token)
		require.NotContains(t, text, path)
	}
}

func TestBackoffFlagsReachTheRelay(t *testing.T) {
	t.Parallel()
	attempts := make(chan struct{}, 100)
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		attempts <- struct{}{}
		w.WriteHeader(http.StatusInternalServerError)
	}))
	defer endpoint.Close()
	store := outboxWith(t, "first")
	insert(t, store, []byte("second, on the same key"))
	relay := start(t, relayArgs(store, endpoint.URL, "--poll=10ms", "--backoff-min=1ms", "--backoff-max=2ms", "--max-failures=3", "--skip-abandoned")...)
	relay.until(func() bool { return status(t, store)["abandoned"] == 2 })
	relay.stop()
	require.Len(t, attempts, 6)
}

func TestUnusableCredentialFilesExitOne(t *testing.T) {
	store, junk := outboxWith(t, ""), fileOf(t, hidden)
	requireRefused(t, "PEM", relayArgs(store, "nats://127.0.0.1:1", "--tls-ca", junk))
	requireRefused(t, "PEM", relayArgs(store, "nats://127.0.0.1:1", "--tls-cert", junk, "--tls-key", junk))
	requireRefused(t, ".creds", relayArgs(store, "nats://127.0.0.1:1", "--nats-creds", junk))
}
