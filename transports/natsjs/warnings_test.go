package natsjs_test

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

func TestWarningsNameWeakStreamsUnderThePrefix(t *testing.T) {
	t.Parallel()
	conn := connect(t, natstest.NewServer(t).URL())
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	_, err = js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "cache", Storage: jetstream.MemoryStorage})
	require.NoError(t, err)
	assert.Empty(t, warnings(t, newTransport(t, conn)), "no topic can reach a bucket")

	for _, c := range []struct {
		config jetstream.StreamConfig
		want   string
	}{
		{jetstream.StreamConfig{Name: "memory", Storage: jetstream.MemoryStorage}, "file storage"},
		{jetstream.StreamConfig{Name: "async", PersistMode: jetstream.AsyncPersistMode}, "persist_mode"},
		{jetstream.StreamConfig{Name: "queue", Retention: jetstream.WorkQueuePolicy, MaxMsgs: 10}, "discard: new"},
		{jetstream.StreamConfig{Name: "unread", Retention: jetstream.InterestPolicy}, "no consumer"},
		{jetstream.StreamConfig{Name: "mute", NoAck: true}, "no_ack"},
		{jetstream.StreamConfig{Name: "sound", MaxMsgs: 10}, ""},
	} {
		c.config.Subjects = []string{c.config.Name + ".>"}
		_, err := js.CreateStream(t.Context(), c.config)
		require.NoError(t, err)
		transport, err := natsjs.New(conn, natsjs.Config{SubjectPrefix: c.config.Name + ".v1-"})
		require.NoError(t, err)
		got := warnings(t, transport)
		if c.want == "" {
			assert.Empty(t, got)
			continue
		}
		require.Len(t, got, 1)
		assert.Contains(t, got[0], c.config.Name)
		assert.Contains(t, got[0], c.want)
	}
	assert.NoError(t, transporttest.Publish(t, newTransport(t, conn), transporttest.Message("memory.a")), "a weak stream still delivers")
}
