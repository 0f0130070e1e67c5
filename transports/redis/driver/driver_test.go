//go:build unix

package driver_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/redis/driver"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func open(t *testing.T, url string, flags map[string]string, config *tls.Config) (_ evtoutbox.Transport, hidden []string, _ error) {
	parsed, err := driverkit.ParseURL(url, driver.Driver().Syntax)
	require.NoError(t, err)
	hide := func(secrets ...string) { hidden = append(hidden, secrets...) }
	opened, err := driver.Driver().OpenTransport(driverkit.TransportRequest{Request: driverkit.Request{URL: parsed, Flags: flags, Hide: hide}, TLS: config})
	if err != nil {
		return nil, hidden, err
	}
	t.Cleanup(opened.Close)
	return opened.Transport, hidden, nil
}

func TestFlags(t *testing.T) {
	server := redistest.Redis.NewServer(t, "appendonly no", "maxmemory 100mb", "maxmemory-policy allkeys-lru")
	redistest.Redis.NewReplica(t, server)
	require.NoError(t, server.Do(t.Context(), "acl", "setuser", "relay", "on", ">secret", "~shop:*", "+xadd", "+waitaof", "+wait", "+info").Err())
	transport, _, err := open(t, "redis://relay:secret@"+server.Addr(), map[string]string{
		"topic-prefix": "shop:", "redis-allow": "unsynced, eviction", "redis-replicas": "0", "redis-max-len": "1000",
	}, nil)
	require.NoError(t, err)
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message("orders")))
	assert.Equal(t, int64(1), server.Do(t.Context(), "xlen", "shop:orders").Val())
	assert.Len(t, transport.(evtoutbox.Warner).Warnings(t.Context()), 4)

	require.NoError(t, server.Do(t.Context(), "set", "shop:taken", "by a string").Err())
	assert.Equal(t, "WRONGTYPE", driver.Driver().Classify(transporttest.Publish(t, transport, transporttest.Message("taken"))).Code)

	for flag, value := range map[string]string{"redis-allow": "all", "redis-replicas": "-1", "redis-max-len": "many"} {
		_, _, err := open(t, server.URL(), map[string]string{flag: value}, nil)
		transporttest.RequireBadSetting(t, err, flag, "must be")
	}
	_, hidden, err := open(t, server.URL()+"?master_name=m&password=hunter2", nil, nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"hunter2"}, hidden)
}

func TestTLS(t *testing.T) {
	lender := httptest.NewTLSServer(http.NotFoundHandler()) // For its certificate, which names loopback.
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "server.pem")
	require.NoError(t, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	roots := x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	port, err := testkit.FreePort()
	require.NoError(t, err)
	server := redistest.Redis.NewServer(t, "tls-port "+strconv.Itoa(port), "tls-auth-clients no", "tls-cert-file "+file, "tls-key-file "+file)

	transport, _, err := open(t, "rediss://"+testkit.LoopbackAddr(port), nil, &tls.Config{RootCAs: roots})
	require.NoError(t, err)
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message("orders")))
	assert.Contains(t, server.Do(t.Context(), "client", "list").Val(), "name=evtoutbox")
}
