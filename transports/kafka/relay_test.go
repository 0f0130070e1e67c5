//go:build unix

package kafka_test

import (
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func destination(t *testing.T, topic testTopic, options ...kgo.Opt) transporttest.Destination {
	t.Parallel()
	return transporttest.Destination{
		Transport: newTransport(t, newClient(t, topic.brokers, options...)), Topic: topic.name, IDs: transporttest.IDs(t, topic.received),
	}
}

func TestAbandonedOversizeHoldsOnlyItsKey(t *testing.T) {
	transporttest.TestOversize(t, destination(t, newTopic(t, anyCluster(t), 1)), maxMessageBytes, "max.message.bytes")
}

func TestReplayIsANewRecord(t *testing.T) {
	transporttest.TestReplay(t, destination(t, newTopic(t, anyCluster(t), 1)), 2)
}

func TestOutageOfAcks(t *testing.T) {
	topic := newTopic(t, anyCluster(t), 1)
	proxy := testkit.NewProxy(t, topic.brokers[0])
	transporttest.TestNoAcks(t, destination(t, topic, kgo.Dialer(through(proxy))), transporttest.Hang(proxy))
}

func TestOutageOfNoTopicIsNotDelivery(t *testing.T) {
	topic, outbox := testTopic{"later-" + rand.Text(), anyCluster(t), 1}, transporttest.NewOutbox(t)
	d := destination(t, topic)
	outbox.Enqueue(evtoutbox.Message{ID: "1", Topic: topic.name})
	outbox.Relay(d.Transport, evtoutbox.Config{})
	outbox.AwaitFailure("1", "no such topic")
	topic.create(t)
	outbox.Await(evtoutbox.StatusPublished, "1")
	assert.Equal(t, []string{"1"}, d.IDs())
}
