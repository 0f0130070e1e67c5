//go:build unix

package kafka_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/ledger"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func TestPartitionsChange(t *testing.T) {
	t.Parallel()
	brokers := kafkatest.Shared(t).Seeds
	transporttest.AtOnce(t, map[string]func(*testing.T){
		"added":      func(t *testing.T) { testAddedPartitions(t, newTopic(t, brokers, 1)) },
		"rebalanced": func(t *testing.T) { testRebalanceBeforeACommit(t, newTopic(t, brokers, 4)) },
	})
}

// Until every relay has seen them, a key's records go back and forth between two partitions.
func testAddedPartitions(t *testing.T, topic testTopic) {
	transport, inbox := newTransport(t, plainClient(t, topic)), transporttest.NewInbox(t)
	transporttest.Start(t, plainReceiver(t, topic, inbox, transporttest.Quiet))
	send(t, topic, 1)
	publishOnce(t, transport, transporttest.Message(topic.name))
	sent := len(inbox.Await(t, 2))
	topic.grow(t, 2)
	transporttest.Eventually(t, func() bool {
		msg := transporttest.Message(topic.name)
		msg.Key, sent = msg.ID, sent+1
		publishOnce(t, transport, msg)
		ends, err := topic.brokers.Ends(t.Context(), topic.name)
		return err == nil && len(ends) == 2 && ends[1] > 0
	})
	inbox.Await(t, sent)
}

// One receiver is storing a batch when another takes some of its partitions and passes it.
func testRebalanceBeforeACommit(t *testing.T, topic testTopic) {
	var book ledger.Ledger
	transport, inbox, sent := newTransport(t, newClient(t, topic.brokers)), transporttest.NewInbox(t), 0
	write := func() {
		for range 40 {
			msg := transporttest.Message(topic.name)
			msg.Key, sent = strconv.Itoa(sent%20), sent+1
			book.Committed(ledger.Entry{ID: msg.ID, Key: msg.Key})
			require.NoError(t, transporttest.Publish(t, transport, msg))
		}
	}
	write()
	frozen, thaw := transporttest.Frozen(inbox)
	transporttest.Start(t, plainReceiver(t, topic, frozen, transporttest.Quiet))
	frozen.AwaitCalls(t, 1)
	write()
	stop := transporttest.Start(t, plainReceiver(t, topic, inbox, transporttest.Quiet))
	admin := newClient(t, topic.brokers)
	transporttest.Eventually(t, func() bool { return committed(t, admin, topic) > 0 })
	thaw()
	inbox.Await(t, sent)
	transporttest.Eventually(t, func() bool { return committed(t, admin, topic) == sent })
	stop()
	write()
	for _, record := range inbox.Await(t, sent) {
		book.Arrived(record.ID)
	}
	assert.NoError(t, book.Report().Err())
}
