package connect

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

func (Connector) openRabbitMQ(addr address, settings TransportSettings) (*Transport, error) {
	if len(addr.hosts) > 1 {
		return nil, Misuse("--transport takes one host for RabbitMQ")
	}
	tlsConfig, err := settings.TLS.config()
	if err != nil {
		return nil, err
	}
	dial, err := rabbitmq.Connect(addr.raw, func(config *amqp.Config) {
		config.TLSClientConfig = tlsConfig.Clone()
		config.Properties.SetClientConnectionName(clientName)
	})
	if err != nil {
		return nil, Misuse("--transport: %v", err)
	}
	inner, err := rabbitmq.New(dial, rabbitmq.Config{Exchange: settings.AMQPExchange})
	if err != nil {
		return nil, Misuse("--amqp-exchange: %v", err)
	}
	return &Transport{Name: addr.database(), inner: inner, Close: func() { closeSoon(func() { _ = inner.Close() }) }}, nil
}
