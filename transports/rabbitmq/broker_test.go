package rabbitmq_test

import (
	"context"
	"crypto/rand"
	"net/url"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// overMaxMessageSize is past the broker's default: 128 MiB in 3.x, 16 MiB in 4.
const overMaxMessageSize = 128<<20 + 1

func newTransport(t testing.TB, brokerURL, exchange string) *rabbitmq.Transport {
	t.Helper()
	return dialing(t, exchange, func(context.Context) (*amqp.Connection, error) { return amqp.Dial(brokerURL) })
}

func dialing(t testing.TB, exchange string, dial rabbitmq.DialFunc) *rabbitmq.Transport {
	t.Helper()
	transport, err := rabbitmq.New(dial, rabbitmq.Config{Exchange: exchange})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, transport.Close()) })
	return transport
}

func parseURL(t testing.TB, brokerURL string) *url.URL {
	t.Helper()
	parsed, err := url.Parse(brokerURL)
	require.NoError(t, err)
	return parsed
}

// withChannel uses a new connection each time, so that it outlives restarts.
func withChannel(t testing.TB, brokerURL string, use func(*amqp.Channel)) {
	t.Helper()
	conn, err := amqp.Dial(brokerURL)
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)
	use(ch)
}

func newName() string { return "test-" + rand.Text() }

func declareQueue(t testing.TB, brokerURL string, arguments amqp.Table) (name string) {
	t.Helper()
	name = newName()
	withChannel(t, brokerURL, func(ch *amqp.Channel) {
		_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		require.NoError(t, err)
	})
	return name
}

// drain takes all that the queue holds.
func drain(t testing.TB, brokerURL, queue string) (deliveries []amqp.Delivery) {
	t.Helper()
	withChannel(t, brokerURL, func(ch *amqp.Channel) {
		for {
			delivery, ok, err := ch.Get(queue, true)
			require.NoError(t, err)
			if !ok {
				return
			}
			deliveries = append(deliveries, delivery)
		}
	})
	return deliveries
}

// received returns a function that lists all that the queue has held.
func received(t testing.TB, brokerURL, queue string) func(context.Context) ([]conformance.WireMessage, error) {
	var held []conformance.WireMessage
	return func(context.Context) ([]conformance.WireMessage, error) {
		for _, delivery := range drain(t, brokerURL, queue) {
			headers := map[string]string{}
			for name, value := range delivery.Headers {
				headers[name], _ = value.(string)
			}
			held = append(held, conformance.WireMessage{Headers: headers, Body: delivery.Body})
		}
		return held, nil
	}
}

func behindProxy(t testing.TB, brokerURL string) (proxy *testkit.Proxy, proxiedURL string) {
	proxied := parseURL(t, brokerURL)
	proxy = testkit.NewProxy(t, proxied.Host)
	proxied.Host = proxy.Addr()
	return proxy, proxied.String()
}
