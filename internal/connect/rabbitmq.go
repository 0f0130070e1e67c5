package connect

import (
	"context"
	"errors"
	"net/url"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

func (Connector) openRabbitMQ(addr address, settings TransportSettings) (*Transport, error) {
	if len(addr.hosts) > 1 {
		return nil, Misuse("--transport takes one host for RabbitMQ")
	}
	if _, err := amqp.ParseURI(addr.raw); err != nil {
		if quoting, ok := errors.AsType[*url.Error](err); ok {
			err = quoting.Err
		}
		return nil, Misuse("--transport is not a valid AMQP URL: %v", err)
	}
	tlsConfig, err := settings.TLS.config()
	if err != nil {
		return nil, err
	}
	// The transport stops waiting when its context ends, and the client's own
	// timeout then ends the dial.
	dial := func(context.Context) (*amqp.Connection, error) {
		properties := amqp.NewConnectionProperties()
		properties.SetClientConnectionName(clientName)
		return amqp.DialConfig(addr.raw, amqp.Config{TLSClientConfig: tlsConfig.Clone(), Properties: properties, Locale: "en_US"})
	}
	inner, err := rabbitmq.New(dial, rabbitmq.Config{Exchange: settings.AMQPExchange})
	if err != nil {
		return nil, Misuse("--amqp-exchange: %v", err)
	}
	return &Transport{Name: addr.database(), inner: inner, Close: func() { closeSoon(func() { _ = inner.Close() }) }}, nil
}
