//go:build unix

package natsjs_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

// replicated makes a stream of three replicas, which takes the subjects under its name.
func replicated(t *testing.T, conn *nats.Conn, config jetstream.StreamConfig) (stream jetstream.Stream) {
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	config.Subjects, config.Replicas = []string{config.Name + ".>"}, 3
	transporttest.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		stream, err = js.CreateStream(ctx, config)
		return err == nil
	})
	return stream
}

func TestOnAClusterOfTheOldestServer(t *testing.T) {
	t.Parallel()
	nodes := natstest.OldestCluster(t, 3)
	conn := connect(t, nodes[0].Addr())
	transport := newTransport(t, conn)

	t.Run("a refused message is not a duplicate", func(t *testing.T) {
		stream := replicated(t, conn, jetstream.StreamConfig{
			Name: "full", Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, MaxMsgs: 1, Duplicates: 2 * time.Second,
		})
		transporttest.PublishEventually(t, transport, transporttest.Message("full.a"))
		refused := transporttest.Message("full.a")
		transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, refused), "10077")
		transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, refused), "")

		require.NoError(t, stream.Purge(t.Context()))
		transporttest.PublishEventually(t, transport, refused)
		got, err := stream.GetLastMsgForSubject(t.Context(), "full.a")
		require.NoError(t, err)
		assert.Equal(t, refused.ID, got.Header.Get(nats.MsgIdHdr))
	})

	t.Run("interest retention and a receiver", func(t *testing.T) {
		stream := replicated(t, conn, jetstream.StreamConfig{Name: "interest", Retention: jetstream.InterestPolicy})
		early := transporttest.Message("interest.a")
		transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, early), "")

		consumer, err := stream.CreateConsumer(transporttest.Context(t), jetstream.ConsumerConfig{Durable: "billing"})
		require.NoError(t, err)
		inbox := transporttest.NewInbox(t)
		receiver, err := natsjs.NewReceiver(consumer, inbox, natsjs.ReceiverConfig{Logger: transporttest.Quiet})
		require.NoError(t, err)
		transporttest.Start(t, receiver)
		transporttest.PublishEventually(t, transport, early)
		assert.Equal(t, early.ID, inbox.Await(t, 1)[0].ID)
	})

	t.Run("one replica is a weakness", func(t *testing.T) {
		js, err := jetstream.New(conn)
		require.NoError(t, err)
		_, err = js.CreateStream(transporttest.Context(t), jetstream.StreamConfig{Name: "single"})
		require.NoError(t, err)
		transporttest.Eventually(t, func() bool {
			return slices.ContainsFunc(warnings(t, transport), func(w string) bool { return strings.Contains(w, `"single" has one replica`) })
		})
	})

	t.Run("a message without a quorum is not a duplicate", func(t *testing.T) {
		stream := replicated(t, conn, jetstream.StreamConfig{Name: "alone"})
		transporttest.PublishEventually(t, transport, transporttest.Message("alone.a"))
		info, err := stream.Info(t.Context())
		require.NoError(t, err)
		direct := newTransport(t, connect(t, info.Cluster.Leader))
		require.NoError(t, transporttest.Publish(t, direct, transporttest.Message("alone.a")))
		for _, node := range nodes {
			if node.Addr() != info.Cluster.Leader {
				node.Kill()
			}
		}
		msg := transporttest.Message("alone.a")
		for range 2 {
			transporttest.RequireUnavailable(t, transporttest.PublishWithin(t, 300*time.Millisecond, direct, msg), "")
		}
	})
}
