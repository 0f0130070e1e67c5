package mysql_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	neturl "net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for url, remedy := range map[string]string{
		"u:Zq7x@host/db":                                "is not of the form",
		"u:Zq7x@tcp(host)/db?tls=custom":                "value of tls",
		"mysql://u:Zq7x@host/db?sslidentity=client.p12": "parameter sslidentity",
		"jdbc:mysql://host/db?password=Zq7x&trustCertificateKeyStoreUrl=file:ca.jks": "parameter trustCertificateKeyStoreUrl",
		"mysql://u:Zq7x@host/db?ssl-mode=DISABLED&sslaccept=strict":                  "off with ssl-mode, and demands it with sslaccept",
		"mysql://u:Zq7x@host/db?ssl-mode=REQUIRED&sslMode=VERIFY_CA":                 "both ssl-mode and sslMode",
		"mysql://u:Zq7x@host/db?enabledTLSProtocols=TLSv1.1":                         "enabledTLSProtocols",
		"mysql://u:Zq7x@host/db?connect-retry=3":                                     "parameter connect-retry",
		"mysql://u:Zq7x/@host/db":                                                    "percent-encode",
		"mysql://u:Zq7x?@host/db":                                                    "percent-encode",
		"mysql://u:Zq7x%zz@host/db":                                                  "percent-encode",
		"mysql://u:Zq7x@/db":                                                         "is not of the form",
		"mysql://u:Zq7x@host/db?ssl-mode=always":                                     "VERIFY_IDENTITY",
		"mysql://u:Zq7x@host/db?ssl-ca=/none":                                        "PEM certificates",
		"mysql://u:Zq7x@host/db?ssl-key=/none":                                       "ssl-cert and ssl-key",
		"mysql://u:Zq7x@host/db?parseTime=maybe":                                     "the driver refuses",
		"mysql://u:Zq7x@host/db?strict=true":                                         "",
	} {
		db, err := mysql.Connect(url)
		if remedy == "" { // The driver would panic on it.
			require.NoError(t, err)
			require.NoError(t, db.Close())
			continue
		}
		assertSetup(t, err, remedy)
		assert.NotContains(t, err.Error(), "Zq7x")
	}
}

// certify writes a certificate for 127.0.0.1, which is also its own authority, and its key.
func certify(t *testing.T, name string) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.ParseIP(testkit.Loopback)},
	}
	public, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	require.NoError(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	write := func(kind string, bytes []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: bytes}), 0o600))
		return path
	}
	return write("CERTIFICATE", public), write("PRIVATE KEY", secret)
}

func TestURLsAsHostsHandThemOut(t *testing.T) {
	slow(t)
	onEachFlavor(t, func(t *testing.T, flavor *mysqltest.Flavor) {
		ca, key := certify(t, "server")
		client, clientKey := certify(t, "client")
		url := flavor.Private(t, "--ssl-cert="+ca, "--ssl-key="+key, "--ssl-ca="+client, "--innodb-flush-method=nosync")
		execute(t, connect(t, url), "CREATE USER 'a@b' IDENTIFIED BY 'p@:/?#% é'", "GRANT ALL ON *.* TO 'a@b'",
			"CREATE USER certified IDENTIFIED BY 'secret' REQUIRE X509", "GRANT ALL ON *.* TO certified")
		migrated(t, connect(t, url), mysql.Config{})
		byName, certified := strings.Replace(url, testkit.Loopback, "localhost", 1), as(t, url, "certified", "secret")

		for url, encrypted := range map[string]bool{
			url: true,
			strings.Replace(url, "mysql:", "mariadb:", 1):                                 true,
			as(t, url, "a@b", "p@:/?#% é"):                                                true,
			"jdbc:" + url + "?useSSL=true&enabledTLSProtocols=TLSv1.2":                    true,
			mysqltest.DSN(url) + "?tls=skip-verify":                                       true,
			url + "?ssl_disabled=True":                                                    false,
			url + "?ssl-mode=DISABLED":                                                    false,
			url + "?useSSL=false&serverTimezone=UTC":                                      false,
			url + "?ssl-mode=REQUIRED":                                                    true,
			url + "?reconnect=true&connection_limit=5&pool_timeout=2":                     true,
			url + "?useSSL=true&requireSSL=true":                                          true,
			url + "?tls=skip-verify&charset=utf8mb4,utf8":                                 true,
			url + "?sslaccept=strict&sslcert=" + ca:                                       true,
			url + `?ssl={"rejectUnauthorized":false}`:                                     true,
			url + "?ssl_ca=" + ca + "&ssl_verify_cert=true&ssl_verify_identity=true":      true,
			url + "?sslMode=VERIFY_IDENTITY&ssl-ca=" + ca:                                 true,
			byName + "?ssl-mode=VERIFY_CA&ssl-ca=" + ca:                                   true,
			certified + "?ssl-mode=REQUIRED&ssl-cert=" + client + "&ssl-key=" + clientKey: true,
		} {
			var cipher string
			require.NoError(t, connect(t, url).QueryRowContext(t.Context(), "SHOW SESSION STATUS LIKE 'Ssl_cipher'").Scan(new(string), &cipher), url)
			assert.Equal(t, encrypted, cipher != "", url)
		}
		for _, untrusted := range []string{
			url + "?sslaccept=strict", url + `?ssl={"rejectUnauthorized":true}`, url + "?tls=true", url + "?ssl-ca=" + client,
			url + "?ssl-mode=PREFERRED&sslaccept=strict", url + "?ssl-mode=REQUIRED&ssl_verify_cert=1", url + "?tls=preferred&ssl-ca=" + client,
			strings.Replace(url, "mysql:", "jdbc:mariadb:", 1) + "?useSSL=true", strings.Replace(byName, "mysql:", "mysql+pymysql:", 1) + "?ssl_ca=" + ca,
			url + "?ssl-mode=REQUIRED&ssl-ca=" + client, byName + "?ssl-mode=VERIFY_IDENTITY&ssl-ca=" + ca,
		} {
			assertSetup(t, check(t, untrusted, mysql.Config{}), "certificate of its authority")
		}
		assert.ErrorIs(t, check(t, certified, mysql.Config{}), evtoutbox.ErrSetup)

		// Of several hosts, only the writable one is used.
		writable, err := neturl.Parse(flavor.Database(t))
		require.NoError(t, err)
		replica, err := neturl.Parse(url)
		require.NoError(t, err)
		password, _ := writable.User.Password()
		execute(t, connect(t, url), "CREATE DATABASE "+writable.Path[1:], "ALTER USER root IDENTIFIED BY '"+password+"'")
		execute(t, connect(t, as(t, url, "root", password)), "SET GLOBAL read_only = ON")
		closed, err := testkit.FreePort()
		require.NoError(t, err)
		hosts := replica.Host + "," + testkit.LoopbackAddr(closed)
		assert.ErrorContains(t, check(t, strings.Replace(writable.String(), writable.Host, hosts, 1), mysql.Config{}), "read-only")
		migrated(t, connect(t, strings.Replace(writable.String(), writable.Host, hosts+","+writable.Host, 1)), mysql.Config{})
		assert.NoError(t, check(t, writable.String(), mysql.Config{}))
	})
}
