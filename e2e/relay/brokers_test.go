//go:build unix

package relay

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/rabbittest"
)

// broker is a destination that can be restarted and read back.
type broker struct {
	url         string
	stop, start func()
	// read returns all that it holds, and is called once.
	read func() []row
}

func openNATS(t *testing.T) broker {
	t.Helper()
	server := natstest.NewServer(t)
	connect := func() jetstream.JetStream {
		conn, err := nats.Connect(server.URL())
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		js, err := jetstream.New(conn)
		require.NoError(t, err)
		return js
	}
	_, err := connect().CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{topic}})
	require.NoError(t, err)
	return broker{url: server.URL(), stop: server.Stop, start: server.Start, read: func() (rows []row) {
		stream, err := connect().Stream(t.Context(), "ORDERS")
		require.NoError(t, err)
		consumer, err := stream.OrderedConsumer(t.Context(), jetstream.OrderedConsumerConfig{})
		require.NoError(t, err)
		messages, err := consumer.Messages()
		require.NoError(t, err)
		defer messages.Stop()
		for range stream.CachedInfo().State.Msgs {
			msg, err := messages.Next(jetstream.NextMaxWait(patience))
			require.NoError(t, err)
			rows = append(rows, row{msg.Headers().Get(evtoutbox.HeaderID), msg.Headers().Get(evtoutbox.HeaderKey)})
		}
		return rows
	}}
}

func openWebhook(t *testing.T) broker {
	t.Helper()
	var received arrivals
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		received.add(r.Header.Get(evtoutbox.HeaderID), r.Header.Get(evtoutbox.HeaderKey))
	}))
	t.Cleanup(server.Close)
	// To its client, a cut proxy is a server that has gone: and it keeps the port.
	proxy := testkit.NewProxy(t, server.Listener.Addr().String())
	return broker{url: "http://" + proxy.Addr(), stop: proxy.Cut, start: proxy.Restore, read: received.all}
}

func openKafka(t *testing.T) broker {
	t.Helper()
	dir := t.TempDir()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.DataDir(dir), kfake.SeedTopics(4, topic))
	require.NoError(t, err)
	t.Cleanup(func() { cluster.Close() })
	address := cluster.ListenAddrs()[0]
	return broker{
		url:  "kafka://" + address,
		stop: func() { cluster.Close() },
		start: func() {
			_, portText, _ := net.SplitHostPort(address)
			port, _ := strconv.Atoi(portText)
			cluster, err = kfake.NewCluster(kfake.Ports(port), kfake.DataDir(dir))
			require.NoError(t, err)
		},
		read: func() (rows []row) {
			var stored int64
			for _, partition := range cluster.PartitionInfos(topic) {
				stored += partition.HighWatermark
			}
			client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumeTopics(topic))
			require.NoError(t, err)
			defer client.Close()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			for int64(len(rows)) < stored {
				fetches := client.PollFetches(ctx)
				require.NoError(t, fetches.Err())
				fetches.EachRecord(func(record *kgo.Record) {
					for _, header := range record.Headers {
						if header.Key == evtoutbox.HeaderID {
							rows = append(rows, row{string(header.Value), string(record.Key)})
						}
					}
				})
			}
			return rows
		},
	}
}

func openRabbitMQ(t *testing.T) broker {
	t.Helper()
	server := rabbittest.NewServer(t)
	declare := func() (*amqp.Channel, amqp.Queue) {
		conn, err := amqp.Dial(server.URL())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		channel, err := conn.Channel()
		require.NoError(t, err)
		queue, err := channel.QueueDeclare(topic, true, false, false, false, nil)
		require.NoError(t, err)
		return channel, queue
	}
	declare()
	return broker{url: server.URL(), stop: server.Stop, start: server.Start, read: func() (rows []row) {
		channel, queue := declare()
		for range queue.Messages {
			delivery, found, err := channel.Get(topic, true)
			require.NoError(t, err)
			require.True(t, found)
			key, _ := delivery.Headers[evtoutbox.HeaderKey].(string)
			rows = append(rows, row{delivery.MessageId, key})
		}
		return rows
	}}
}
