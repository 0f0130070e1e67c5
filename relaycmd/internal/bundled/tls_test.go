package bundled_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// mutualTLS is one self-signed certificate that both ends present and trust.
type mutualTLS struct {
	server, client *tls.Config
	flags          []string
	cert, key      string // In PEM form.
}

func newMutualTLS(t *testing.T) mutualTLS {
	const name = "broker.test"
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		DNSNames: []string{name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey})

	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(certPEM)
	own := []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}}
	certFile := fileOf(t, string(certPEM))
	return mutualTLS{
		server: &tls.Config{Certificates: own, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert},
		client: &tls.Config{Certificates: own, RootCAs: trusted, ServerName: name},
		flags:  []string{"--tls-ca", certFile, "--tls-cert", certFile, "--tls-key", fileOf(t, string(keyPEM)), "--tls-server-name", name},
		cert:   string(certPEM), key: string(keyPEM),
	}
}
