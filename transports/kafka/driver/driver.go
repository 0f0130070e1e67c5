// Package driver adds Kafka to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"cmp"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/kafka"
)

// Driver opens kafka:// URLs.
func Driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "Kafka", Schemes: []string{"kafka"}, Form: "kafka://HOST", Syntax: driverkit.HostOnly,
		Flags: []driverkit.Flag{
			{Name: "topic-prefix", Field: "TopicPrefix", Usage: "`TEXT` to put before each topic"},
			{Name: "kafka-key-header", Field: "KeyHeader", Usage: "take a record's key from the header of this `NAME`"},
			{Name: "sasl-mechanism", Usage: "the `MECHANISM`: plain, scram-sha-256 or scram-sha-512", Choices: []string{"plain", "scram-sha-256", "scram-sha-512"}},
			{Name: "sasl-user", Usage: "the user's `NAME`"},
			{Name: "sasl-password", Kind: driverkit.Secret, Usage: "the user's `PASSWORD`"},
		},
		TLSSchemes: []string{"kafka"}, Events: cloudevents.Kafka,
		OpenTransport: open, Classify: classify,
	}
}

func open(req driverkit.TransportRequest) (*driverkit.Transport, error) {
	options := []kgo.Opt{kgo.ClientID(driverkit.ClientName)}
	if login, err := login(req.Request); err != nil {
		return nil, err
	} else if login != nil {
		options = append(options, kgo.SASL(login))
	}
	if req.TLS != nil {
		options = append(options, kgo.DialTLSConfig(req.TLS))
	}
	client, err := kafka.Connect("kafka://"+strings.Join(req.URL.Hosts, ","), options...)
	if err != nil {
		return nil, driverkit.BadURL("URL", err)
	}
	transport, err := kafka.New(client, kafka.Config{TopicPrefix: req.Flags["topic-prefix"], KeyHeader: req.Flags["kafka-key-header"]})
	if err != nil {
		client.Close()
		return nil, err
	}
	return &driverkit.Transport{Transport: transport, Close: client.Close}, nil
}

// login returns nil if there is none. The flags override the URL.
func login(req driverkit.Request) (sasl.Mechanism, error) {
	const needsBoth = "is missing; SASL needs a user and a password, as settings or in the URL"
	inURL, _ := req.URL.User.Password()
	user, password := cmp.Or(req.Flags["sasl-user"], req.URL.User.Username()), cmp.Or(req.Flags["sasl-password"], inURL)
	switch mechanism := strings.ToLower(req.Flags["sasl-mechanism"]); {
	case user == "" && password == "" && mechanism == "":
		return nil, nil
	case user == "":
		return nil, evtoutbox.BadSetting("sasl-user", needsBoth)
	case password == "":
		return nil, evtoutbox.BadSetting("sasl-password", needsBoth)
	case mechanism == "plain":
		return plain.Auth{User: user, Pass: password}.AsMechanism(), nil
	case mechanism == "scram-sha-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism(), nil
	case mechanism == "scram-sha-512":
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism(), nil
	}
	// There is no default, since plain would show the password to anyone listening.
	return nil, evtoutbox.BadSetting("sasl-mechanism", "must be plain, scram-sha-256 or scram-sha-512")
}

func classify(err error) driverkit.Cause {
	if reply, ok := errors.AsType[*kerr.Error](err); ok {
		return driverkit.Cause{Code: reply.Message} // The client's own name for the code.
	}
	return driverkit.Cause{}
}
