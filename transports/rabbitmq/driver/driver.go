// Package driver adds RabbitMQ to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"errors"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

// Driver opens amqp:// and amqps:// URLs.
func Driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "RabbitMQ", Schemes: []string{"amqp", "amqps"}, Form: "amqp(s)://HOST/VHOST",
		Flags: []driverkit.Flag{
			{Name: "amqp-exchange", Field: "Exchange", Usage: "the `NAME` of the exchange (default: none, so each message goes to the queue with its topic's name)"},
		},
		Parameters: []string{"auth_mechanism", "cacertfile", "certfile", "keyfile", "server_name_indication", "heartbeat", "connection_timeout", "channel_max"},
		TLSSchemes: []string{"amqps"}, Events: cloudevents.AMQP, System: "rabbitmq",
		OpenTransport: open, Files: driverkit.FileParameters, Classify: classify,
	}
}

func open(req driverkit.TransportRequest) (*driverkit.Transport, error) {
	if len(req.URL.Hosts) > 1 {
		return nil, evtoutbox.BadSetting("URL", "takes one host for RabbitMQ")
	}
	dial, err := rabbitmq.Connect(req.URL.Raw, func(config *amqp.Config) {
		config.TLSClientConfig = req.TLS.Clone()
		config.Properties.SetClientConnectionName(driverkit.ClientName)
	})
	if err != nil {
		return nil, driverkit.BadURL("URL", err)
	}
	transport, err := rabbitmq.New(dial, rabbitmq.Config{Exchange: req.Flags["amqp-exchange"]})
	if err != nil {
		return nil, err
	}
	return &driverkit.Transport{Transport: transport, Name: req.URL.Database(), Close: func() { _ = transport.Close() }}, nil
}

func classify(err error) driverkit.Cause {
	if reply, ok := errors.AsType[*amqp.Error](err); ok {
		return driverkit.Cause{Code: strconv.Itoa(reply.Code)}
	}
	return driverkit.Cause{}
}
