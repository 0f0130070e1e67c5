package rabbitmq_test

import (
	"context"
	"flag"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

var outage = flag.Duration("outage", 3*time.Second, "how long a link stays silent")

// With these the client would outlast the tests' patience, so only the package can recover.
const slowToNotice = "?heartbeat=600&connection_timeout=600000"

func testSilentLink(t *testing.T, brokerURL string) {
	queue, outbox := declareQueue(t, brokerURL, nil), transporttest.NewOutbox(t)
	proxy, proxied := behindProxy(t, brokerURL)
	transport := newTransport(t, proxied+slowToNotice, "")
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(queue)))

	proxy.Swallow()
	outbox.Enqueue(evtoutbox.Message{ID: "1", Topic: queue})
	outbox.Relay(transport, evtoutbox.Config{})
	time.Sleep(*outage) // Long enough for a dial to be swallowed too.
	proxy.Restore()
	healed := time.Now()
	outbox.Await(evtoutbox.StatusPublished, "1")
	t.Logf("published after %s", time.Since(healed))
}

// A full socket blocks the client's writes, and its Close with them.
func testFullSocket(t *testing.T, brokerURL string) {
	queue := declareQueue(t, brokerURL, nil)
	var dials atomic.Int64
	var full atomic.Bool
	transport := dialing(t, "", func(context.Context) (*amqp.Connection, error) {
		first := dials.Add(1) == 1
		return amqp.DialConfig(brokerURL+slowToNotice, amqp.Config{Dial: func(network, address string) (net.Conn, error) {
			server, err := net.Dial(network, address)
			if err != nil || !first {
				return server, err
			}
			client, middle := net.Pipe() // It has no buffer.
			t.Cleanup(func() { _, _ = server.Close(), middle.Close() })
			go io.Copy(middle, server) //nolint:errcheck // It ends with the test.
			go func() {
				for buffer := make([]byte, 4096); !full.Load(); {
					n, readErr := middle.Read(buffer)
					if _, writeErr := server.Write(buffer[:n]); readErr != nil || writeErr != nil {
						return
					}
				}
			}()
			return client, nil
		}})
	})
	msg := transporttest.Message(queue)
	transporttest.PublishEventually(t, transport, msg)
	full.Store(true)
	msg.Payload = make([]byte, 100<<10)
	transporttest.PublishEventually(t, transport, msg)
}

func testReceiverOnASilentLink(t *testing.T, brokerURL string) {
	s, inbox := newSource(t, brokerURL, amqp.QueueTypeQuorum), transporttest.NewInbox(t)
	proxy, proxied := behindProxy(t, brokerURL)
	proxy.Swallow()
	s.Send(t, 1)
	transporttest.Start(t, newReceiver(t, proxied+slowToNotice, inbox, rabbitmq.ReceiverConfig{Queue: s.Topic}))
	time.Sleep(*outage)
	proxy.Restore()
	healed := time.Now()
	inbox.Await(t, 8)
	t.Logf("received after %s", time.Since(healed))
}
