//go:build unix

package kafka_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/kafka"
)

func groupClient(t *testing.T, topic testTopic, options ...kgo.Opt) *kgo.Client {
	return newClient(t, topic.brokers, append(options, kgo.ConsumerGroup(topic.name), kgo.ConsumeTopics(topic.name),
		kgo.DisableAutoCommit(), kgo.FetchMaxWait(100*time.Millisecond))...)
}

func TestReceiver(t *testing.T) {
	t.Parallel()
	transporttest.TestReceiver(t, func(t *testing.T) *transporttest.Source {
		topic := newTopic(t, anyCluster(t, kfake.GroupMinSessionTimeout(time.Second)), 3)
		producer := newClient(t, topic.brokers)
		return &transporttest.Source{
			Transport: newTransport(t, producer),
			Topic:     topic.name,
			Connect: func(inbox evtoutbox.Inbox, shutdownTimeout time.Duration) transporttest.Replica {
				proxy := testkit.NewProxy(t, topic.brokers[0])
				client := groupClient(t, topic, kgo.Dialer(through(proxy)),
					kgo.SessionTimeout(2*time.Second), kgo.RebalanceTimeout(2*time.Second), kgo.HeartbeatInterval(100*time.Millisecond))
				receiver, err := kafka.NewReceiver(client, inbox, kafka.ReceiverConfig{
					BatchSize: transporttest.BatchSize, ShutdownTimeout: shutdownTimeout, Logger: transporttest.Quiet,
				})
				require.NoError(t, err)
				return transporttest.Replica{Runner: receiver, Cut: proxy.Cut, Restore: proxy.Restore, Close: client.Close}
			},
			SendBare: func(body string) {
				record := &kgo.Record{Topic: topic.name, Value: []byte(body), Timestamp: time.Now().Truncate(time.Hour)}
				require.NoError(t, producer.ProduceSync(transporttest.Context(t), record).FirstErr())
			},
			AllAcked: func() bool { return committed(t, producer, topic) == len(topic.records(t)) },
		}
	})
}

// through leads to a cluster of one broker, whatever address that advertises.
func through(proxy *testkit.Proxy) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, proxy.Addr())
	}
}

func committed(t *testing.T, client *kgo.Client, topic testTopic) (sum int) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = topic.name
	offsets, err := request.RequestWith(transporttest.Context(t), client)
	if err != nil { // A new broker takes a while to have a coordinator.
		return -1
	}
	for _, topic := range offsets.Topics {
		for _, partition := range topic.Partitions {
			sum += max(int(partition.Offset), 0)
		}
	}
	return sum
}

func TestReceiverTakesAnotherProducersRecord(t *testing.T) {
	t.Parallel()
	topic, inbox := newTopic(t, anyCluster(t), 1), transporttest.NewInbox(t)
	client := groupClient(t, topic, kgo.BlockRebalanceOnPoll())
	for _, key := range []string{"text", "\x00\xff"} {
		record := &kgo.Record{Topic: topic.name, Key: []byte(key), Value: []byte{}, Headers: []kgo.RecordHeader{{Key: "ID", Value: []byte{'0' + byte(len(key))}}}}
		require.NoError(t, client.ProduceSync(transporttest.Context(t), record).FirstErr())
	}
	receiver, err := kafka.NewReceiver(client, inbox, kafka.ReceiverConfig{IDHeader: "id"})
	require.NoError(t, err)
	stop := transporttest.Start(t, receiver)
	inbox.Await(t, 2)
	assert.Equal(t, evtoutbox.Message{ID: "4", Topic: topic.name, Key: "text", Payload: []byte{}, Headers: map[string]string{"ID": "4"}}, inbox.Show(t, "4"))
	assert.Regexp(t, "^sha256-[0-9a-f]{64}$", inbox.Show(t, "2").Key)

	stop()
	client.Close()
	transporttest.RequireSetup(t, receiver.Run(transporttest.Context(t)), "closed")
}

func TestResilientReceiverGoesOnWhileCommitsFail(t *testing.T) {
	t.Parallel()
	cluster := fakeCluster(t)
	topic, inbox := newTopic(t, cluster.ListenAddrs(), 1), transporttest.NewInbox(t)
	var mended atomic.Bool
	cluster.ControlKey(kmsg.OffsetCommit.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if mended.Load() {
			return nil, nil, false
		}
		cluster.KeepControl()
		reply, asked := request.ResponseKind().(*kmsg.OffsetCommitResponse), request.(*kmsg.OffsetCommitRequest).Topics[0]
		reply.Topics = []kmsg.OffsetCommitResponseTopic{{Topic: asked.Topic, TopicID: asked.TopicID,
			Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: kerr.TopicAuthorizationFailed.Code}}}}
		return reply, nil, true
	})
	receiver, err := kafka.NewReceiver(groupClient(t, topic), inbox, kafka.ReceiverConfig{Logger: transporttest.Quiet})
	require.NoError(t, err)
	transporttest.Start(t, receiver)

	producer := newClient(t, topic.brokers)
	for i := range 3 {
		require.NoError(t, transporttest.Publish(t, newTransport(t, producer), transporttest.Message(topic.name)))
		inbox.Await(t, i+1)
	}
	require.Zero(t, committed(t, producer, topic))
	mended.Store(true)
	transporttest.Eventually(t, func() bool { return committed(t, producer, topic) == 3 })
}

func TestReceiverShortensOnlyTheDefaultSessionTimeout(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		option       kgo.Opt
		brokersLeast time.Duration
		want         time.Duration
	}{
		"the default":              {kgo.ClientID("plain"), 6 * time.Second, 10 * time.Second},
		"the user's own":           {kgo.SessionTimeout(time.Minute), 6 * time.Second, time.Minute},
		"a static member":          {kgo.InstanceID("billing-0"), 6 * time.Second, 45 * time.Second},
		"brokers that demand more": {kgo.ClientID("plain"), 30 * time.Second, 45 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := fakeCluster(t, kfake.GroupMinSessionTimeout(c.brokersLeast))
			topic, inbox := newTopic(t, cluster.ListenAddrs(), 1), transporttest.NewInbox(t)
			var lastJoin atomic.Int32
			cluster.ControlKey(kmsg.JoinGroup.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				cluster.KeepControl()
				lastJoin.Store(request.(*kmsg.JoinGroupRequest).SessionTimeoutMillis)
				return nil, nil, false
			})
			send(t, topic, 1)
			transporttest.Start(t, plainReceiver(t, topic, inbox, transporttest.Quiet, c.option))
			inbox.Await(t, 1)
			assert.Equal(t, c.want, time.Duration(lastJoin.Load())*time.Millisecond)
		})
	}
}

func TestReceiverRefusesBadSetup(t *testing.T) {
	t.Parallel()
	brokers, inbox := fakeCluster(t).ListenAddrs(), transporttest.NewInbox(t)
	group, topics, manual := kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit()
	for _, c := range []struct {
		remedy  string
		options []kgo.Opt
	}{
		{"kgo.ConsumerGroup", []kgo.Opt{topics}},
		{"kgo.ConsumeTopics", []kgo.Opt{group, manual}},
		{"AtStart", []kgo.Opt{group, topics, manual, kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd())}},
		{"AtStart", []kgo.Opt{group, topics, manual, kgo.ConsumeStartOffset(kgo.LookbackOffset(time.Hour))}},
	} {
		_, err := kafka.NewReceiver(newClient(t, brokers, c.options...), inbox, kafka.ReceiverConfig{})
		transporttest.RequireSetup(t, err, c.remedy)
	}
	_, err := kafka.NewReceiver(nil, inbox, kafka.ReceiverConfig{})
	transporttest.RequireSetup(t, err, "nil")
}
