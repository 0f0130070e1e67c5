// Package driver adds webhooks to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/webhook"
)

// Driver opens http:// and https:// URLs.
func Driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "webhooks", Schemes: []string{"http", "https"}, Form: "http(s)://HOST/PATH",
		Flags: []driverkit.Flag{
			{Name: "bearer-token", Kind: driverkit.Secret, Field: "Headers", Usage: "a `TOKEN` to log in with"},
			{Name: "webhook-secret", Kind: driverkit.SecretList, Field: "Secrets", Usage: "sign requests with this whsec_ `SECRET`; to rotate, give several, separated by spaces"},
			{Name: "webhook-header", Kind: driverkit.SecretHeaders, Usage: "send this `HEADER`, as NAME: VALUE, with each request; repeat it for more"},
			{Name: "webhook-connections", Field: "MaxConnections", Usage: "a hard limit on the `NUMBER` of requests at once (default: 64, plus any that hang)"},
		},
		TLSSchemes: []string{"https"}, System: "webhook",
		OpenTransport: open, Classify: classify,
	}
}

// shortestToken is the length from which a part of a URL is masked as a token. A shorter part
// is probably an ordinary word.
const shortestToken = 16

func open(req driverkit.TransportRequest) (*driverkit.Transport, error) {
	if len(req.URL.Hosts) > 1 {
		return nil, evtoutbox.BadSetting("URL", "takes one host for a webhook")
	}
	// The transport masks its own errors. This is for what else may reach the log.
	endpoint := req.URL.Path + "?" + req.URL.Query.Encode()
	for part := range strings.FieldsFuncSeq(endpoint, func(r rune) bool { return strings.ContainsRune("/?&=", r) }) {
		if len(part) >= shortestToken && strings.ContainsAny(part, "0123456789") {
			req.Hide(part)
		}
	}
	config, err := configOf(req)
	if err != nil {
		return nil, err
	}
	var client *http.Client // By default the transport makes its own.
	if req.TLS != nil {
		base, _ := http.DefaultTransport.(*http.Transport)
		secured := base.Clone()
		secured.TLSClientConfig = req.TLS
		client = &http.Client{Transport: secured}
	}
	transport, err := webhook.New(client, config)
	if err != nil {
		return nil, err
	}
	return &driverkit.Transport{Transport: transport, Endpoint: endpoint, Dial: func(ctx context.Context) error { return dial(ctx, req) }}, nil
}

func configOf(req driverkit.TransportRequest) (config webhook.Config, err error) {
	config.URL = req.URL.Raw
	if err := addHeaders(&config, req.Flags["webhook-header"]); err != nil {
		return config, err
	}
	token, hasLogin := req.Flags["bearer-token"], config.Headers["Authorization"] != ""
	switch {
	case hasLogin && (token != "" || req.URL.User != nil):
		return config, evtoutbox.BadSetting("webhook-header", "has an Authorization, beside a bearer token or a login in the URL; give the webhook one login")
	case token != "" && req.URL.User != nil:
		return config, evtoutbox.BadSetting("bearer-token", "is set beside a login in the URL; give the webhook one login")
	case token != "":
		config.Headers["Authorization"] = "Bearer " + token
	}
	if text := req.Flags["webhook-connections"]; text != "" {
		const most = 1 << 16
		if config.MaxConnections, err = strconv.Atoi(text); err != nil || config.MaxConnections < 1 || config.MaxConnections > most {
			return config, evtoutbox.BadSetting("webhook-connections", "must be a whole number from 1 to %d", most)
		}
	}
	config.Secrets = strings.Fields(req.Flags["webhook-secret"])
	return config, nil
}

// addHeaders validates the headers before a bearer token is added to them, so that an error
// names the right flag.
func addHeaders(config *webhook.Config, lines string) error {
	config.Headers = map[string]string{}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		if name = http.CanonicalHeaderKey(name); name == "Content-Type" {
			config.ContentType = value
		} else {
			config.Headers[name] = value
		}
	}
	_, err := webhook.New(nil, *config)
	if bad, ok := errors.AsType[*evtoutbox.SettingError](err); ok && bad.Field != "URL" {
		return evtoutbox.BadSetting("webhook-header", "%s", bad.Problem)
	}
	return err
}

// dial connects and sends no request, since any could have an effect.
func dial(ctx context.Context, req driverkit.TransportRequest) error {
	switch proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: req.URL.Scheme, Host: req.URL.Hosts[0]}}); {
	case err != nil:
		return err
	case proxy != nil:
		return fmt.Errorf("%w, since requests go through a proxy", driverkit.ErrNotContacted)
	}
	dial, port := new(net.Dialer).DialContext, "80"
	if req.URL.Scheme == "https" {
		dial, port = (&tls.Dialer{Config: req.TLS}).DialContext, "443"
	}
	conn, err := dial(ctx, "tcp", req.URL.HostPorts(port)[0])
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func classify(err error) driverkit.Cause {
	reply, ok := errors.AsType[*webhook.ReplyError](err)
	if !ok {
		return driverkit.Cause{}
	}
	return driverkit.Cause{
		Text:         strings.TrimSpace(fmt.Sprintf("it answers %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))),
		Unauthorized: reply.StatusCode == http.StatusUnauthorized,
	}
}
