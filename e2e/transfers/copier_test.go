//go:build unix

package transfers

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// copier puts a second copy of every message on the stream. The copy has no
// Nats-Msg-Id, so JetStream cannot tell, and only the inbox can.
type copier struct {
	js     jetstream.JetStream
	stream jetstream.Stream

	// copied counts the IDs whose copy it has read back from the stream.
	copied atomic.Int64
}

func startCopier(t *testing.T, natsURL string) *copier {
	conn, err := nats.Connect(natsURL)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	c := &copier{}
	c.js, err = jetstream.New(conn)
	require.NoError(t, err)
	c.stream, err = c.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "TRANSFERS", Subjects: []string{"transfers.>"}})
	require.NoError(t, err)
	consumer, err := c.stream.OrderedConsumer(t.Context(), jetstream.OrderedConsumerConfig{})
	require.NoError(t, err)

	var (
		sightings = map[string]int{}
		copying   sync.WaitGroup
	)
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		id := msg.Headers().Get(evtoutbox.HeaderID)
		switch sightings[id]++; sightings[id] {
		case 1:
			// Half race the original, and half come when it has mostly been processed.
			delay := time.Duration(len(sightings)%2) * time.Second
			copying.Go(func() { c.copyAfter(t, delay, msg) })
		case 2:
			c.copied.Add(1)
		}
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		consuming.Stop()
		<-consuming.Closed()
		copying.Wait()
	})
	return c
}

func (c *copier) copyAfter(t *testing.T, delay time.Duration, msg jetstream.Msg) {
	time.Sleep(delay)
	header := msg.Headers()
	header.Del(nats.MsgIdHdr)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	ack, err := c.js.PublishMsg(ctx, &nats.Msg{Subject: msg.Subject(), Header: header, Data: msg.Data()})
	if t.Context().Err() == nil && assert.NoError(t, err) {
		assert.False(t, ack.Duplicate)
	}
}

// acknowledgedAll reports whether the service has been given all that the stream
// holds for it, and has acknowledged it.
func (c *copier) acknowledgedAll(t *testing.T, s *service) bool {
	consumer, err := c.stream.Consumer(t.Context(), s.name)
	require.NoError(t, err)
	return consumer.CachedInfo().NumPending == 0 && consumer.CachedInfo().NumAckPending == 0
}
