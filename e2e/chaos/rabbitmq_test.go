//go:build unix

package chaos

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/rabbittest"
	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

// A rabbitBroker is one server with one quorum queue, which takes every topic.
type rabbitBroker struct{ server *rabbittest.Server }

const rabbitExchange = "amq.fanout"

func rabbitMQ(t *testing.T) destination {
	b := &rabbitBroker{rabbittest.NewServer(t)}
	require.NoError(t, b.session(func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(bankRoute, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
		return cmp.Or(err, channel.QueueBind(bankRoute, "", rabbitExchange, false, nil))
	}))
	return b
}

func rabbitTransport(address string) (evtoutbox.Transport, error) {
	dial, err := rabbitmq.Connect(address)
	if err != nil {
		return nil, err
	}
	return rabbitmq.New(dial, rabbitmq.Config{Exchange: rabbitExchange})
}

func (b *rabbitBroker) session(use func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(b.server.URL())
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	return use(channel)
}

func (b *rabbitBroker) link(t *testing.T, _ int) (*link, string) {
	address, err := url.Parse(b.server.URL())
	require.NoError(t, err)
	l, proxied := newLink(t, b.server.URL(), []string{address.Host})
	l.flags = []string{"--amqp-exchange", rabbitExchange}
	return l, proxied
}

func (*rabbitBroker) dropsRepeatsFor() time.Duration { return 0 }

func (b *rabbitBroker) awaitWrites() error {
	return await("the queue accepts writes", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return b.session(func(channel *amqp.Channel) error {
			if err := channel.Confirm(false); err != nil {
				return err
			}
			confirm, err := channel.PublishWithDeferredConfirm(rabbitExchange, probeSubject, false, false, amqp.Publishing{})
			if err != nil {
				return err
			}
			if acked, err := confirm.WaitContext(ctx); !acked {
				return errors.Join(errors.New("the probe was not confirmed"), err)
			}
			return nil
		})
	})
}

func (b *rabbitBroker) faults() []fault {
	withhold := func(name string, begin, end func()) fault {
		return serverFault(name, func(s *strike) error {
			begin()
			time.Sleep(s.hold)
			end()
			return s.serviceReturns(b.awaitWrites())
		})
	}
	return []fault{
		serverFault("RabbitMQ killed", func(s *strike) error {
			if err := b.server.Crash(s.hold); err != nil {
				return err
			}
			return s.serviceReturns(b.awaitWrites())
		}),
		withhold("RabbitMQ shut down", b.server.Stop, b.server.Start),
		withhold("RabbitMQ's memory alarm", b.server.RaiseMemoryAlarm, b.server.ClearMemoryAlarm),
	}
}

// readAll empties the queue, which nothing has read before.
func (b *rabbitBroker) readAll(_ []posting, visit func(arrival)) error {
	return b.session(func(channel *amqp.Channel) error {
		// A quorum queue's count of messages can lag, so a last message marks the end.
		const end = "end"
		if err := cmp.Or(channel.Publish(rabbitExchange, end, false, false, amqp.Publishing{}), channel.Qos(1000, 0, false)); err != nil {
			return err
		}
		deliveries, err := channel.Consume(bankRoute, "", false, false, false, false, nil)
		for err == nil {
			select {
			case delivery, open := <-deliveries:
				switch {
				case !open:
					return errors.New("the channel closed before the queue was read")
				case delivery.RoutingKey == end:
					return nil
				case delivery.RoutingKey != probeSubject:
					visit(arrival{id: delivery.MessageId, payload: delivery.Body})
				}
				if delivery.DeliveryTag%250 == 0 {
					err = delivery.Ack(true)
				}
			case <-time.After(patience):
				err = errors.New("the queue's last message never came")
			}
		}
		return err
	})
}
