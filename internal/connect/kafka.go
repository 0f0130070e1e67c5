package connect

import (
	"cmp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/evtoutbox/outbox/internal/spelling"
	"github.com/evtoutbox/outbox/transports/kafka"
)

func (c Connector) openKafka(addr address, settings TransportSettings) (*Transport, error) {
	if err := addr.onlyHosts(); err != nil {
		return nil, err
	}
	options := []kgo.Opt{kgo.ClientID(clientName)}
	if login, err := c.kafkaLogin(addr, settings); err != nil {
		return nil, err
	} else if login != nil {
		options = append(options, kgo.SASL(login))
	}
	if tlsConfig, err := settings.TLS.config(); err != nil {
		return nil, err
	} else if tlsConfig != nil {
		options = append(options, kgo.DialTLSConfig(tlsConfig))
	}
	client, err := kafka.Connect("kafka://"+strings.Join(addr.hosts, ","), options...)
	if err != nil {
		return nil, Misuse("--transport is not a valid Kafka URL: %v", err)
	}
	inner, err := kafka.New(client, kafka.Config{TopicPrefix: settings.TopicPrefix, KeyHeader: settings.KafkaKeyHeader})
	if err != nil {
		client.Close()
		return nil, Misuse("%v", err)
	}
	return &Transport{Name: addr.server(), inner: inner, Close: func() { closeSoon(client.Close) }}, nil
}

// kafkaLogin returns nil if there is none. The flags override the URL.
func (c Connector) kafkaLogin(addr address, settings TransportSettings) (sasl.Mechanism, error) {
	password, err := c.Secret("--sasl-password", settings.SASLPassword)
	inURL, _ := addr.user.Password()
	user, password := cmp.Or(settings.SASLUser, addr.user.Username()), cmp.Or(password, inURL)
	switch {
	case err != nil || user == "" && password == "" && settings.SASLMechanism == "":
		return nil, err
	case user == "" || password == "":
		return nil, Misuse("SASL needs both --sasl-user and --sasl-password, or both in the URL")
	}
	// There is no default, since plain would show the password to anyone listening.
	switch strings.ToLower(settings.SASLMechanism) {
	case "plain":
		return plain.Auth{User: user, Pass: password}.AsMechanism(), nil
	case "scram-sha-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism(), nil
	case "scram-sha-512":
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism(), nil
	}
	return nil, Misuse("--sasl-mechanism must be plain, scram-sha-256 or scram-sha-512%s",
		spelling.Hint(settings.SASLMechanism, []string{"plain", "scram-sha-256", "scram-sha-512"}))
}
