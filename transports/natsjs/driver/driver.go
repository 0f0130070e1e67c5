// Package driver adds NATS JetStream to a build of the evtoutbox binary, with the server
// that its demo embeds. See relaycmd.Main.
package driver

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

// Driver opens nats:// URLs.
func Driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "NATS", Schemes: []string{"nats"}, Form: "nats://HOST", Syntax: driverkit.HostOnly,
		Flags: []driverkit.Flag{
			{Name: "bearer-token", Kind: driverkit.Secret, Usage: "a `TOKEN` to log in with"},
			{Name: "nats-creds", Kind: driverkit.File, Usage: "a user's .creds `FILE`"},
			{Name: "topic-prefix", Field: "SubjectPrefix", RelayOnly: true, Usage: "`TEXT` to put before each topic"},
		},
		TLSSchemes: []string{"nats"}, Events: cloudevents.NATS,
		OpenTransport: open, Classify: classify, HasStreams: true, Embed: embed,
	}
}

func open(req driverkit.TransportRequest) (*driverkit.Transport, error) {
	conn, err := connect(req)
	if err != nil {
		return nil, err
	}
	return transportOn(conn, natsjs.Config{SubjectPrefix: req.Flags["topic-prefix"]})
}

func connect(req driverkit.TransportRequest) (*nats.Conn, error) {
	login, err := login(req.Request)
	if err != nil {
		return nil, err
	}
	options := []nats.Option{
		login, nats.Name(driverkit.ClientName),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			req.Log.Warn("NATS reported an error", "error", evtoutbox.CleanErrorText(err.Error()))
		}),
	}
	if req.TLS != nil {
		options = append(options, nats.Secure(req.TLS))
	}
	conn, err := natsjs.Connect(strings.Join(req.URL.HostPorts("4222"), ","), options...)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", req.URL.Server(), err)
	}
	return conn, nil
}

// transportOn takes over the connection.
func transportOn(conn *nats.Conn, config natsjs.Config) (*driverkit.Transport, error) {
	transport, err := natsjs.New(conn, config)
	js, jsErr := jetstream.New(conn)
	if err = errors.Join(err, jsErr); err != nil {
		conn.Close()
		return nil, err
	}
	return &driverkit.Transport{Transport: transport, Close: conn.Close, Verify: verifyPrefix(js, config.SubjectPrefix), Streams: streams{js}}, nil
}

func login(req driverkit.Request) (nats.Option, error) {
	user, token := req.URL.User, req.Flags["bearer-token"]
	password, hasPassword := user.Password()
	switch creds, hasCreds := req.Flags["nats-creds"]; {
	case hasCreds && (user != nil || token != ""):
		return nil, evtoutbox.BadSetting("nats-creds", "is set beside a token or a login in the URL; give NATS one login")
	case user != nil && token != "":
		return nil, evtoutbox.BadSetting("bearer-token", "is set beside a login in the URL; give NATS one login")
	case hasCreds && (!strings.Contains(creds, "BEGIN NATS USER JWT") || !strings.Contains(creds, "BEGIN USER NKEY SEED")):
		return nil, fmt.Errorf("%w: the file of nats-creds lacks a user's JWT or seed; give a .creds file", evtoutbox.ErrSetup)
	case hasCreds:
		// Pass the contents. Given the path, the client would read the file again at each
		// reconnect, when it may be invalid.
		return nats.UserCredentialBytes([]byte(creds)), nil
	case hasPassword:
		return nats.UserInfo(user.Username(), password), nil
	case user != nil: // NATS's own convention for a token.
		req.Hide(user.Username())
		return nats.Token(user.Username()), nil
	}
	return nats.Token(token), nil
}

var knownCauses = []struct {
	err  error
	text string
}{
	{jetstream.ErrNoStreamResponse, "no stream takes the subject"},
	{nats.ErrAuthorization, "the login was refused"},
	{nats.ErrPermissionViolation, "permission was denied"},
	{nats.ErrDisconnected, "it is not connected"},
	{nats.ErrConnectionClosed, "the connection is closed"},
}

func classify(err error) driverkit.Cause {
	if reply, ok := errors.AsType[*jetstream.APIError](err); ok {
		return driverkit.Cause{Code: strconv.Itoa(int(reply.ErrorCode))}
	}
	for _, known := range knownCauses {
		if errors.Is(err, known.err) {
			return driverkit.Cause{Text: known.text}
		}
	}
	return driverkit.Cause{}
}
