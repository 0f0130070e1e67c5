package connect

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// TLSSettings secure the connection to a destination. Any of them turns TLS on.
type TLSSettings struct {
	Enabled bool

	// CAFile replaces the system's certificate authorities.
	CAFile string

	// CertFile and KeyFile identify this client, for mutual TLS.
	CertFile, KeyFile string

	// ServerName is the name to expect in the certificate, if not the host's.
	ServerName string
}

// config returns nil if no setting is given.
func (s TLSSettings) config(origin Origin) (*tls.Config, error) {
	if s == (TLSSettings{}) {
		return nil, nil
	}
	if (s.CertFile == "") != (s.KeyFile == "") {
		return nil, origin.Misuse("%s and %s go together; give both", Flag("tls-cert"), Flag("tls-key"))
	}
	config := &tls.Config{ServerName: s.ServerName, MinVersion: tls.VersionTLS12}
	if s.CAFile != "" {
		authorities, err := readFile(origin.Name("tls-ca"), s.CAFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("%w: the file of %s holds no certificate; give one in PEM form", evtoutbox.ErrSetup, origin.Name("tls-ca"))
		}
	}
	if s.CertFile != "" {
		cert, err := readFile(origin.Name("tls-cert"), s.CertFile)
		if err != nil {
			return nil, err
		}
		key, err := readFile(origin.Name("tls-key"), s.KeyFile)
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return nil, evtoutbox.BadSetup(err, "give a certificate as %s and its unencrypted key as %s, in PEM form", origin.Name("tls-cert"), origin.Name("tls-key"))
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
