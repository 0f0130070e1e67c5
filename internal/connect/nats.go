package connect

import (
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

func (c Connector) openNATS(addr address, settings TransportSettings) (*Transport, error) {
	if err := addr.onlyHosts(); err != nil {
		return nil, err
	}
	login, err := c.natsLogin(addr, settings)
	if err != nil {
		return nil, err
	}
	options := []nats.Option{
		login, nats.Name(clientName),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			c.Log.Warn("NATS reported an error", "error", evtoutbox.CleanErrorText(err.Error()))
		}),
	}
	if tlsConfig, err := settings.TLS.config(); err != nil {
		return nil, err
	} else if tlsConfig != nil {
		options = append(options, nats.Secure(tlsConfig))
	}
	conn, err := natsjs.Connect(strings.Join(addr.hostPorts("4222"), ","), options...)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", addr.server(), err)
	}
	inner, err := natsjs.New(conn, natsjs.Config{SubjectPrefix: settings.TopicPrefix})
	if err != nil {
		conn.Close()
		return nil, Misuse("--topic-prefix: %v", err)
	}
	return &Transport{Name: addr.server(), NATS: conn, inner: inner, Close: func() { closeSoon(conn.Close) }}, nil
}

func (c Connector) natsLogin(addr address, settings TransportSettings) (nats.Option, error) {
	token, err := c.Secret("--bearer-token", settings.BearerToken)
	password, hasPassword := addr.user.Password()
	switch creds := settings.NATSCredentialsFile; {
	case err != nil:
		return nil, err
	case addr.user != nil && token != "" || creds != "" && (addr.user != nil || token != ""):
		return nil, Misuse("give NATS one login: in the URL, or --bearer-token, or --nats-creds")
	case creds != "":
		return natsCredentials(creds)
	case hasPassword:
		return nats.UserInfo(addr.user.Username(), password), nil
	case addr.user != nil: // NATS's own convention for a token.
		c.Secrets.Add(addr.user.Username())
		return nats.Token(addr.user.Username()), nil
	}
	return nats.Token(token), nil
}

// natsCredentials gives the client the file's text. With its path, the client would read
// a file that has since been spoiled, at its next reconnect.
func natsCredentials(path string) (nats.Option, error) {
	content, err := readFile("--nats-creds", path)
	if err != nil {
		return nil, err
	}
	if text := string(content); !strings.Contains(text, "BEGIN NATS USER JWT") || !strings.Contains(text, "BEGIN USER NKEY SEED") {
		return nil, fmt.Errorf("%w: the file of --nats-creds lacks a user's JWT or seed; give a .creds file", evtoutbox.ErrSetup)
	}
	return nats.UserCredentialBytes(content), nil
}
