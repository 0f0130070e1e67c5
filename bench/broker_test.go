package bench

import (
	"context"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

type broker struct {
	conn      *nats.Conn
	js        jetstream.JetStream
	transport evtoutbox.Transport
}

func openBroker(b *testing.B) broker {
	b.Helper()
	conn, err := nats.Connect(testkit.NATS(b).URL())
	require.NoError(b, err)
	b.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(b, err)
	transport, err := natsjs.New(conn, natsjs.Config{})
	require.NoError(b, err)
	return broker{conn: conn, js: js, transport: transport}
}

// intoStream runs a drain into a new file stream, and checks that so many arrived.
func (br broker) intoStream(b *testing.B, messages int, drain func() float64) float64 {
	b.Helper()
	stream, err := br.js.CreateStream(b.Context(), jetstream.StreamConfig{Name: "BENCH", Subjects: []string{topic}, Storage: jetstream.FileStorage})
	require.NoError(b, err)
	// Or the disk would still be busy with the backlog's own writing. Windows has no sync.
	_ = exec.CommandContext(b.Context(), "sync").Run()
	result := drain()
	info, err := stream.Info(b.Context())
	require.NoError(b, err)
	require.GreaterOrEqual(b, info.State.Msgs, uint64(messages))
	require.NoError(b, br.js.DeleteStream(b.Context(), "BENCH"))
	return result
}

// relayRate runs a relay at its defaults until it has stored so many acks.
func relayRate(b *testing.B, store evtoutbox.Store, transport evtoutbox.Transport, messages int) float64 {
	b.Helper()
	ctx, stop := context.WithTimeout(b.Context(), 10*time.Minute)
	defer stop()
	var acked atomic.Int64
	relay, err := evtoutbox.NewRelay(store, transport, evtoutbox.Config{Hooks: evtoutbox.Hooks{
		OnPublished: func(context.Context, evtoutbox.ClaimedMessage) {
			if acked.Add(1) == int64(messages) {
				stop()
			}
		},
	}})
	require.NoError(b, err)
	var running sync.WaitGroup
	began := time.Now()
	running.Go(func() {
		defer stop()
		err = relay.Run(ctx)
	})
	<-ctx.Done()
	elapsed := time.Since(began)
	running.Wait()
	require.NoError(b, err)
	require.GreaterOrEqual(b, acked.Load(), int64(messages))
	return float64(messages) / elapsed.Seconds()
}

func (br broker) publishBatch(ctx context.Context, msgs []textbookMessage) error {
	futures := make([]jetstream.PubAckFuture, len(msgs))
	for i, msg := range msgs {
		var err error
		if futures[i], err = br.js.PublishAsync(msg.topic, msg.payload, jetstream.WithMsgID(msg.id)); err != nil {
			return err
		}
	}
	for _, future := range futures {
		select {
		case <-future.Ok():
		case err := <-future.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
