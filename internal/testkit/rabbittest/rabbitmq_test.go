package rabbittest

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// skipIfShort is for tests that boot RabbitMQ, which takes seconds.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("make test-full runs this")
	}
}

func openRabbitChannel(t *testing.T, brokerURL string) (*amqp.Connection, *amqp.Channel) {
	t.Helper()
	conn, err := amqp.Dial(brokerURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	require.NoError(t, err)
	require.NoError(t, channel.Confirm(false))
	return conn, channel
}

func declareOrders(t *testing.T, channel *amqp.Channel) (messages int) {
	t.Helper()
	queue, err := channel.QueueDeclare("orders", true, false, false, false, nil)
	require.NoError(t, err)
	return queue.Messages
}

func publishOrder(t *testing.T, channel *amqp.Channel) *amqp.DeferredConfirmation {
	t.Helper()
	confirmation, err := channel.PublishWithDeferredConfirm("", "orders", true, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
	require.NoError(t, err)
	return confirmation
}

func TestRabbitMQKeepsDurableMessagesAcrossARestart(t *testing.T) {
	skipIfShort(t)
	testkit.SkipIfSet(t, rabbitRecipe.URLVariable)
	broker := NewServer(t)
	_, channel := openRabbitChannel(t, broker.URL())
	declareOrders(t, channel)
	require.True(t, publishOrder(t, channel).Wait())

	broker.Stop()
	_, err := amqp.Dial(broker.URL())
	require.Error(t, err)

	broker.Start()
	_, channel = openRabbitChannel(t, broker.URL())
	assert.Equal(t, 1, declareOrders(t, channel))
}

func TestRabbitMQBlocksPublishersDuringAMemoryAlarm(t *testing.T) {
	skipIfShort(t)
	testkit.SkipIfSet(t, rabbitRecipe.URLVariable)
	broker := NewServer(t)
	conn, channel := openRabbitChannel(t, broker.URL())
	blockings := conn.NotifyBlocked(make(chan amqp.Blocking, 2))
	declareOrders(t, channel)

	broker.RaiseMemoryAlarm()
	confirmation := publishOrder(t, channel)
	assert.True(t, receive(t, blockings).Active)

	broker.ClearMemoryAlarm()
	assert.False(t, receive(t, blockings).Active)
	assert.True(t, confirmation.Wait())
}

func TestRabbitMQPassesAMendedBrokerToTheNextTest(t *testing.T) {
	skipIfShort(t)
	testkit.SkipIfSet(t, rabbitRecipe.URLVariable)
	var nodeURL string
	t.Run("leaves a message and an alarm", func(t *testing.T) {
		broker := NewServer(t)
		nodeURL = broker.node.url
		conn, channel := openRabbitChannel(t, broker.URL())
		declareOrders(t, channel)
		require.True(t, publishOrder(t, channel).Wait())
		require.NoError(t, conn.Close())
		broker.RaiseMemoryAlarm()
	})

	broker := NewServer(t)
	assert.Equal(t, nodeURL, broker.node.url)
	_, channel := openRabbitChannel(t, broker.URL())
	assert.Zero(t, declareOrders(t, channel))
	receive(t, publishOrder(t, channel).Done())
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		t.Fatal("nothing arrived")
	}
	return value
}
