//go:build unix

package interop_test

import (
	"bytes"
	"context"
	"crypto"
	"crypto/pbkdf2"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"database/sql"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"hash"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/e2e/internal/clients"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
)

const (
	// Every secret and token has the mark, which nothing may print.
	mark        = "Zq7x"
	kafkaSecret = mark + "+right/1"
	tokenLife   = 6 * time.Second
)

// A hostedKafka is like one for hire: it has TLS, SCRAM, and tokens that an issuer signs.
type hostedKafka struct {
	*kafkatest.Cluster
	issuer   *httptest.Server
	certFile string // Of the broker and the issuer.
	expiry   atomic.Int64
}

func startHostedKafka(t *testing.T) *hostedKafka {
	k := new(hostedKafka)
	k.issuer = httptest.NewTLSServer(http.HandlerFunc(k.issueToken))
	t.Cleanup(k.issuer.Close)
	write := func(content []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(path, content, 0o600))
		return path
	}
	key, err := x509.MarshalPKCS8PrivateKey(k.key())
	require.NoError(t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.issuer.Certificate().Raw})
	k.certFile = write(cert)
	keys := "file:" + write(fmt.Appendf(nil, `{"keys":[{"kty":"RSA","kid":"1","e":"AQAB","n":%q}]}`, base64.RawURLEncoding.EncodeToString(k.key().N.Bytes())))

	const own, security = "listener.name.hosted.", "org.apache.kafka.common.security."
	k.Cluster = kafkatest.NewCluster(t, kafkatest.Options{
		Listeners: []kafkatest.Listener{{Name: "HOSTED", Protocol: "SASL_SSL"}},
		JVM:       []string{"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + keys},
		Settings: []string{
			"ssl.keystore.type=PEM", "ssl.keystore.location=" + write(append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), cert...)),
			own + "sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
			own + "scram-sha-256.sasl.jaas.config=" + security + "scram.ScramLoginModule required;",
			own + "scram-sha-512.sasl.jaas.config=" + security + "scram.ScramLoginModule required;",
			own + "oauthbearer.sasl.jaas.config=" + security + "oauthbearer.OAuthBearerLoginModule required;",
			own + "oauthbearer.sasl.server.callback.handler.class=" + security + "oauthbearer.OAuthBearerValidatorCallbackHandler",
			"sasl.oauthbearer.jwks.endpoint.url=" + keys, "sasl.oauthbearer.expected.audience=kafka", "sasl.oauthbearer.expected.issuer=test",
			"sasl.oauthbearer.clock.skew.seconds=0", "connections.max.reauth.ms=3600000", // A session ends with its token.
		},
	})
	for i, digest := range []func() hash.Hash{sha256.New, sha512.New} {
		salted, err := pbkdf2.Key(digest, kafkaSecret, []byte("salt"), 4096, digest().Size())
		require.NoError(t, err)
		reply, err := (&kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			{Name: "relay", Mechanism: int8(i + 1), Iterations: 4096, Salt: []byte("salt"), SaltedPassword: salted},
		}}).RequestWith(t.Context(), k)
		require.NoError(t, err)
		require.NoError(t, kerr.ErrorForCode(reply.Results[0].ErrorCode))
	}
	return k
}

func (k *hostedKafka) key() *rsa.PrivateKey {
	return k.issuer.TLS.Certificates[0].PrivateKey.(*rsa.PrivateKey)
}

// tokenHeader begins every token.
var tokenHeader = base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"RS256","kid":"1"}`))

// issueToken makes the scope the token's audience.
func (k *hostedKafka) issueToken(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	client, secret, _ := r.BasicAuth()
	if client != "relay" || secret != url.QueryEscape(kafkaSecret) || r.PostFormValue("grant_type") != "client_credentials" {
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, secret+r.PostForm.Encode())
		return
	}
	now := time.Now()
	expiry := now.Add(tokenLife).Unix() + 1
	claims := fmt.Appendf(nil, `{"iss":"test","sub":"relay","aud":%q,"iat":%d,"exp":%d}`, r.PostFormValue("scope"), now.Unix(), expiry)
	signed := tokenHeader + "." + base64.RawURLEncoding.EncodeToString(claims)
	digest := sha256.Sum256([]byte(signed))
	signature, _ := rsa.SignPKCS1v15(nil, k.key(), crypto.SHA256, digest[:]) // The broker would refuse a bad one.
	k.expiry.Store(expiry)
	fmt.Fprintf(w, `{"token_type":"Bearer","expires_in":%.0f,"access_token":"%s.%s"}`, tokenLife.Seconds(), signed, base64.RawURLEncoding.EncodeToString(signature))
}

// A kafkaUser has an outbox, and the binary's flags for the hosted listener.
type kafkaUser struct {
	t      *testing.T
	broker *hostedKafka
	db     *sql.DB
	flags  []string
}

func (k *hostedKafka) user(t *testing.T, flags ...string) *kafkaUser {
	address := "sqlite:" + filepath.Join(t.TempDir(), "outbox.db")
	store, err := clients.Open(address)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	require.NoError(t, store.Outbox.Migrate(t.Context()))
	return &kafkaUser{t, k, store.SQLite, append([]string{"--store", address, "--transport", k.Listeners["HOSTED"].URL(), "--sasl-user", "relay"}, flags...)}
}

func (u *kafkaUser) command(name, secret string, flags ...string) (*exec.Cmd, *bytes.Buffer) {
	cmd := exec.Command(testkit.BuildBinary(u.t, "github.com/evtoutbox/outbox/cmd/evtoutbox"), slices.Concat([]string{name}, u.flags, flags)...)
	output := new(bytes.Buffer)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "EVTOUTBOX_SASL_PASSWORD="+secret, "SSL_CERT_FILE="+u.broker.certFile), output, output
	return cmd, output
}

func (u *kafkaUser) assertNoSecret(output *bytes.Buffer) {
	assert.NotContains(u.t, output.String(), mark)
	assert.NotContains(u.t, output.String(), tokenHeader)
}

// relay runs until it is stopped, or the test ends.
func (u *kafkaUser) relay(flags ...string) (stop func()) {
	cmd, output := u.command("relay", kafkaSecret, append(flags, "--tls-ca", u.broker.certFile, "--log-level", "debug")...)
	process := testkit.Start(u.t, cmd)
	u.t.Cleanup(func() {
		process.Kill()
		if u.assertNoSecret(output); u.t.Failed() {
			u.t.Log(output)
		}
	})
	return func() {
		process.Signal(os.Interrupt)
		require.NoError(u.t, process.Wait())
	}
}

// checkFails tries again, since on a busy machine the check may run out of time instead.
func (u *kafkaUser) checkFails(remedy, secret string, flags ...string) {
	u.eventually(func(context.Context) error {
		cmd, output := u.command("check", secret, flags...)
		err := testkit.Start(u.t, cmd).Wait()
		if u.assertNoSecret(output); err == nil || !bytes.Contains(output.Bytes(), []byte(remedy)) {
			return fmt.Errorf("check did not fail with %q:\n%s", remedy, output)
		}
		return nil
	})
}

func (u *kafkaUser) insert(id, topic, key, headers string, payload []byte) {
	_, err := u.db.ExecContext(u.t.Context(), "INSERT INTO outbox (id, topic, ordering_key, headers, payload) VALUES (?, ?, ?, ?, ?)", id, topic, key, headers, payload)
	require.NoError(u.t, err)
}

func (u *kafkaUser) awaitDrained() {
	u.eventually(func(ctx context.Context) (err error) {
		var left int
		if err = u.db.QueryRowContext(ctx, "SELECT count(*) FROM outbox").Scan(&left); left > 0 {
			err = fmt.Errorf("%d messages are left", left)
		}
		return err
	})
}

func (u *kafkaUser) eventually(try func(context.Context) error) {
	u.t.Helper()
	require.NoError(u.t, testkit.Retry(testkit.StartTimeout, nil, try))
}
