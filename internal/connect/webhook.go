package connect

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/evtoutbox/outbox/transports/webhook"
)

const (
	webhookConnections = 64

	// A shorter path, such as /orders, is a name that other text may share.
	shortestTokenPath = 16
)

func (c Connector) openWebhook(addr address, settings TransportSettings) (*Transport, error) {
	if len(addr.hosts) > 1 {
		return nil, Misuse("--transport takes one host for a webhook")
	}
	token, err := c.secret("--bearer-token", settings.BearerToken)
	if err != nil {
		return nil, err
	}
	signing, err := c.secret("--webhook-secret", settings.WebhookSecrets)
	if err != nil {
		return nil, err
	}
	config := webhook.Config{URL: addr.raw, Secrets: strings.Fields(signing), MaxConnections: webhookConnections}
	if signing != "" && len(config.Secrets) == 0 {
		return nil, Misuse("--webhook-secret is blank; give a secret, or leave it out to send unsigned")
	}
	c.Secrets.Add(config.Secrets...)
	// Some services put their token in the path or query, and repeat it in a reply.
	if parsed, err := url.Parse(addr.raw); err == nil && len(parsed.RequestURI()) >= shortestTokenPath {
		c.Secrets.Add(parsed.RequestURI())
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
		secured.TLSClientConfig, secured.MaxIdleConnsPerHost = tlsConfig, webhookConnections
		client = &http.Client{Transport: secured}
	}
	inner, err := webhook.New(client, config)
	if err != nil {
		return nil, Misuse("%v", err)
	}
	return &Transport{Name: addr.server(), inner: inner, Close: func() {}}, nil
}
