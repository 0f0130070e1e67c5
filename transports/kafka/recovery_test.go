//go:build unix

package kafka_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/kafka"
)

// plainClient has none of the quick timings of newClient.
func plainClient(t *testing.T, topic testTopic, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(topic.brokers...))...)
	require.NoError(t, err)
	t.Cleanup(func() { go client.Close() }) // It would wait for a link that is silent.
	return client
}

func plainReceiver(t *testing.T, topic testTopic, inbox evtoutbox.Inbox, logger *slog.Logger, options ...kgo.Opt) *kafka.Receiver {
	client := plainClient(t, topic, append(options, kgo.ConsumerGroup(topic.name), kgo.ConsumeTopics(topic.name), kgo.DisableAutoCommit())...)
	receiver, err := kafka.NewReceiver(client, inbox, kafka.ReceiverConfig{Logger: logger, ShutdownTimeout: time.Second})
	require.NoError(t, err)
	return receiver
}

// send publishes through a new client, which knows nothing of an earlier topic.
func send(t *testing.T, topic testTopic, count int) {
	transport := newTransport(t, newClient(t, topic.brokers))
	for range count {
		require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic.name)))
	}
}

func recreate(t *testing.T, topic testTopic) {
	topic.brokers.DeleteTopic(t, topic.name)
	topic.create(t)
}

func TestResilientOnAPlainClient(t *testing.T) {
	t.Parallel()
	transporttest.AtOnce(t, map[string]func(*testing.T){
		"transport/recreated_topic":     testPublishToARecreatedTopic,
		"transport/refused_producer_id": testRefusedProducerID,
		"transport/silent_link":         func(t *testing.T) { testPublishAfterSilence(t, true) },
		"transport/silent_from_start":   func(t *testing.T) { testPublishAfterSilence(t, false) },
		"transport/slow_broker":         testSlowBroker,
		"transport/closed":              testClosedClientStopsTheRelay,
		"receiver/recreated_topic":      testReceiveFromARecreatedTopic,
		"receiver/late_commit":          testLateCommitToARecreatedTopic,
		"receiver/silent_link":          testReceiveAfterSilence,
		"receiver/missing_topic":        testMissingTopicIsLogged,
		"receiver/expired_records":      testExpiredRecordsAreLogged,
		"receiver/slow_join":            testGivenClientLeavesAfterASlowJoin,
		"receiver/no_offset":            testNoOffsetStopsTheReceiver,
	})
}

func testPublishToARecreatedTopic(t *testing.T) {
	topic := newTopic(t, anyCluster(t), 1)
	transport := newTransport(t, plainClient(t, topic))
	for range 2 {
		publishOnce(t, transport, transporttest.Message(topic.name))
		assert.Len(t, topic.records(t), 1)
		recreate(t, topic)
	}
}

func testRefusedProducerID(t *testing.T) {
	// The second is what a record can be blamed for, and so abandoned.
	for _, refusal := range []*kerr.Error{kerr.ClusterAuthorizationFailed, kerr.UnknownServerError} {
		cluster := fakeCluster(t)
		topic := newTopic(t, cluster.ListenAddrs(), 1)
		transport, msg := newTransport(t, plainClient(t, topic)), transporttest.Message(topic.name)
		fault := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: refusal, Count: -1})
		transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, msg), refusal.Message)
		fault.Remove()
		require.NoError(t, transporttest.Publish(t, transport, msg))
		assert.Len(t, topic.records(t), 1)
	}
}

func testPublishAfterSilence(t *testing.T, connected bool) {
	topic := newTopic(t, fakeCluster(t).ListenAddrs(), 1)
	proxy := testkit.NewProxy(t, topic.brokers[0])
	transport := newTransport(t, plainClient(t, topic, kgo.Dialer(through(proxy))))
	if connected {
		require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic.name)))
	}
	transporttest.RequireResumes(t, proxy, func(ctx context.Context) error { return transport.Publish(ctx, transporttest.Message(topic.name)) })
}

// Every reply to this request comes after the link would be taken for silent.
func testSlowBroker(t *testing.T) {
	cluster := fakeCluster(t)
	topic := newTopic(t, cluster.ListenAddrs(), 1)
	cluster.ControlKey(kmsg.InitProducerID.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.SleepControl(func() { <-time.After(2 * time.Second) })
		return nil, nil, false
	})
	require.NoError(t, transporttest.Publish(t, newTransport(t, plainClient(t, topic)), transporttest.Message(topic.name)))
}

func testClosedClientStopsTheRelay(t *testing.T) {
	topic := newTopic(t, fakeCluster(t).ListenAddrs(), 1)
	client := plainClient(t, topic)
	transport := newTransport(t, client)
	store, err := memory.New(memory.Config{})
	require.NoError(t, err)
	tx := store.Begin()
	_, err = store.Enqueue(t.Context(), tx, evtoutbox.Message{Topic: topic.name})
	require.NoError(t, err)
	require.NoError(t, tx.Commit())

	relay, err := evtoutbox.NewRelay(store, evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		client.Close()
		return transport.Publish(ctx, msg)
	}), evtoutbox.Config{Logger: transporttest.Quiet})
	require.NoError(t, err)
	err = relay.Run(transporttest.Context(t))
	require.ErrorIs(t, err, evtoutbox.ErrClientUnusable)
	assert.ErrorContains(t, err, "keep it open")
}

func testReceiveFromARecreatedTopic(t *testing.T) {
	topic, inbox := newTopic(t, anyCluster(t), 1), transporttest.NewInbox(t)
	transporttest.Start(t, plainReceiver(t, topic, inbox, transporttest.Quiet))
	send(t, topic, 2)
	inbox.Await(t, 2)
	recreate(t, topic)
	send(t, topic, 3)
	inbox.Await(t, 5)
}

// The batch in hand is stored, and so committed, after the topic is made anew.
func testLateCommitToARecreatedTopic(t *testing.T) {
	topic, inbox := newTopic(t, anyCluster(t, kfake.MaxVersions(kversion.V4_0_0())), 1), transporttest.NewInbox(t)
	send(t, topic, 2)
	frozen, thaw := transporttest.Frozen(inbox)
	transporttest.Start(t, plainReceiver(t, topic, frozen, transporttest.Quiet, kgo.MaxConcurrentFetches(0)))
	frozen.AwaitCalls(t, 1)
	recreate(t, topic)
	send(t, topic, 3)
	thaw()
	inbox.Await(t, 5)
}

func testReceiveAfterSilence(t *testing.T) {
	topic, inbox := newTopic(t, fakeCluster(t).ListenAddrs(), 1), transporttest.NewInbox(t)
	proxy := testkit.NewProxy(t, topic.brokers[0])
	transporttest.Start(t, plainReceiver(t, topic, inbox, transporttest.Quiet, kgo.Dialer(through(proxy))))
	send(t, topic, 1)
	inbox.Await(t, 1)
	sendOnce := sync.OnceFunc(func() { send(t, topic, 1) })
	transporttest.RequireResumes(t, proxy, func(context.Context) error {
		sendOnce()
		if stored, _, _ := inbox.Stats(); stored < 2 {
			return evtoutbox.ErrUnavailable
		}
		return nil
	})
}

// spotter notes whether a log has had the text.
type spotter struct {
	text string
	seen atomic.Bool
}

func (s *spotter) Write(line []byte) (int, error) {
	s.seen.CompareAndSwap(false, bytes.Contains(line, []byte(s.text)))
	return len(line), nil
}

func testMissingTopicIsLogged(t *testing.T) {
	topic, inbox, log := testTopic{"later-" + rand.Text(), anyCluster(t), 1}, transporttest.NewInbox(t), &spotter{text: "there is no topic"}
	transporttest.Start(t, plainReceiver(t, topic, inbox, slog.New(slog.NewTextHandler(log, nil))))
	transporttest.Eventually(t, log.seen.Load)
	topic.create(t)
	send(t, topic, 1)
	inbox.Await(t, 1)
}

func testExpiredRecordsAreLogged(t *testing.T) {
	topic, inbox := newTopic(t, anyCluster(t), 1), transporttest.NewInbox(t)
	receiveAfterDeleting := func(upTo int64, total int, log *spotter) {
		request := kmsg.NewPtrDeleteRecordsRequest()
		request.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: topic.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: upTo}}}}
		_, err := request.RequestWith(t.Context(), newClient(t, topic.brokers))
		require.NoError(t, err)
		client := plainClient(t, topic, kgo.ConsumerGroup(topic.name), kgo.ConsumeTopics(topic.name), kgo.DisableAutoCommit())
		defer client.Close()
		receiver, err := kafka.NewReceiver(client, inbox, kafka.ReceiverConfig{Logger: slog.New(slog.NewTextHandler(log, nil)), BatchSize: 1})
		require.NoError(t, err)
		defer transporttest.Start(t, receiver)()
		inbox.Await(t, total)
	}
	log := &spotter{text: "were deleted"}
	send(t, topic, 3)
	receiveAfterDeleting(1, 2, log)
	assert.False(t, log.seen.Load(), "a new group has missed nothing")

	log = &spotter{text: "from_offset=3 to_offset=4"}
	send(t, topic, 3)
	receiveAfterDeleting(5, 3, log)
	assert.True(t, log.seen.Load())
}

// If it stayed, its partitions would wait 45 seconds for its session to end.
func testGivenClientLeavesAfterASlowJoin(t *testing.T) {
	cluster, inbox := fakeCluster(t), transporttest.NewInbox(t)
	topic := newTopic(t, cluster.ListenAddrs(), 1)
	send(t, topic, 1)
	var joining atomic.Bool
	cluster.ControlKey(kmsg.JoinGroup.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request.(*kmsg.JoinGroupRequest).MemberID != "" && !joining.Swap(true) {
			cluster.SleepControl(func() { <-time.After(4500 * time.Millisecond) })
		}
		return nil, nil, false
	})
	left := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.LeaveGroup}, Observe: true})
	client := groupClient(t, topic)
	transporttest.Eventually(t, joining.Load)
	receiver, err := kafka.NewReceiver(client, inbox, kafka.ReceiverConfig{Logger: transporttest.Quiet})
	require.NoError(t, err)
	transporttest.Start(t, receiver)
	transporttest.Eventually(t, func() bool { return left.Hits() > 0 })
	inbox.Await(t, 1)
}

func testNoOffsetStopsTheReceiver(t *testing.T) {
	topic := newTopic(t, anyCluster(t), 1)
	for _, start := range []kgo.Offset{kgo.NewOffset().AtCommitted(), kgo.NoResetOffset().At(7)} {
		receiver := plainReceiver(t, topic, transporttest.NewInbox(t), transporttest.Quiet, kgo.ConsumeStartOffset(start))
		transporttest.RequireSetup(t, receiver.Run(transporttest.Context(t)), "reset the group's offsets")
	}
}
