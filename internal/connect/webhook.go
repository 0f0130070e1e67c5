package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/evtoutbox/outbox/transports/webhook"
)

// shortestToken tells a token in a URL from a name, which other text may share.
const shortestToken = 16

// ErrBehindProxy says that [Transport.Probe] could not try a webhook.
var ErrBehindProxy = errors.New("not contacted, since requests go through a proxy")

func (c Connector) openWebhook(addr address, settings TransportSettings) (*Transport, error) {
	if len(addr.hosts) > 1 {
		return nil, Misuse("--transport takes one host for a webhook")
	}
	token, err := c.Secret("--bearer-token", settings.BearerToken)
	if err != nil {
		return nil, err
	}
	signing, err := c.Secret("--webhook-secret", settings.WebhookSecrets)
	if err != nil {
		return nil, err
	}
	config := webhook.Config{URL: addr.raw, Secrets: strings.Fields(signing)}
	if signing != "" && len(config.Secrets) == 0 {
		return nil, Misuse("--webhook-secret is blank; give a secret, or leave it out to send unsigned")
	}
	c.Secrets.Add(config.Secrets...)
	// The transport masks its own errors. This is for what else may reach the log.
	for part := range strings.FieldsFuncSeq(addr.path+"?"+addr.query.Encode(), func(r rune) bool { return strings.ContainsRune("/?&=", r) }) {
		if len(part) >= shortestToken && strings.ContainsAny(part, "0123456789") {
			c.Secrets.Add(part)
		}
	}
	if token != "" {
		if addr.user != nil {
			return nil, Misuse("give the webhook one login: in the URL, or --bearer-token")
		}
		config.Headers = map[string]string{"Authorization": "Bearer " + token}
	}

	tlsConfig, err := settings.TLS.config()
	if err != nil {
		return nil, err
	}
	var client *http.Client // By default the transport makes its own.
	if tlsConfig != nil {
		base, _ := http.DefaultTransport.(*http.Transport)
		secured := base.Clone()
		secured.TLSClientConfig = tlsConfig
		client = &http.Client{Transport: secured}
	}
	inner, err := webhook.New(client, config)
	if err != nil {
		return nil, Misuse("%s", strings.Replace(err.Error(), " of Secrets ", " of --webhook-secret ", 1))
	}
	return &Transport{
		Name: addr.server(), inner: inner, Close: func() {}, endpoint: addr.path + "?" + addr.query.Encode(),
		dial: func(ctx context.Context) error { return dialWebhook(ctx, addr, tlsConfig) },
	}, nil
}

// dialWebhook connects and sends no request, since any could have an effect.
func dialWebhook(ctx context.Context, addr address, tlsConfig *tls.Config) error {
	if proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: addr.scheme, Host: addr.hosts[0]}}); proxy != nil || err != nil {
		return cmp.Or(err, ErrBehindProxy)
	}
	dial, port := new(net.Dialer).DialContext, "80"
	if addr.scheme == "https" {
		dial, port = (&tls.Dialer{Config: tlsConfig}).DialContext, "443"
	}
	conn, err := dial(ctx, "tcp", addr.hostPorts(port)[0])
	if err == nil {
		_ = conn.Close()
	}
	return err
}
