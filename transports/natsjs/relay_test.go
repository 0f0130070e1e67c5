package natsjs_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func TestUnderARelay(t *testing.T) {
	t.Parallel()
	const maxMsgSize = 128 << 10
	run := func(name string, test func(*testing.T, transporttest.Destination, *testkit.Proxy)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := natstest.NewServer(t)
			proxy := testkit.NewProxy(t, strings.TrimPrefix(broker.URL(), "nats://"))
			reader := streamReader{stream: createStream(t, connect(t, broker.URL()), jetstream.StreamConfig{MaxMsgSize: maxMsgSize})}
			test(t, transporttest.Destination{Transport: newTransport(t, connect(t, proxy.Addr())), Topic: topic, IDs: transporttest.IDs(t, reader.readAll)}, proxy)
		})
	}
	run("abandoned/oversize", func(t *testing.T, d transporttest.Destination, _ *testkit.Proxy) {
		transporttest.TestOversize(t, d, maxMsgSize, "max_msg_size")
	})
	run("replay", func(t *testing.T, d transporttest.Destination, _ *testkit.Proxy) { transporttest.TestReplay(t, d, 1) })
	run("outage/no_acks", func(t *testing.T, d transporttest.Destination, proxy *testkit.Proxy) {
		transporttest.TestNoAcks(t, d, transporttest.Hang(proxy))
	})
}

func TestOutageOfNoStreamIsNotDelivery(t *testing.T) {
	t.Parallel()
	conn, outbox := connect(t, natstest.NewServer(t).URL()), transporttest.NewOutbox(t)
	outbox.Enqueue(evtoutbox.Message{ID: "1", Topic: topic})
	outbox.Relay(newTransport(t, conn), evtoutbox.Config{})
	outbox.AwaitFailure("1", "no stream takes")
	stream := createStream(t, conn, jetstream.StreamConfig{})
	outbox.Await(evtoutbox.StatusPublished, "1")
	assert.Equal(t, 1, stored(t, stream))
}
