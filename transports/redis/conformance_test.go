//go:build unix

package redis_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/redis"
)

const sizeLimit, withSizeLimit = 1 << 20, "proto-max-bulk-len 1mb"

func TestConformance(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server := flavor.NewServer(t, withSizeLimit)
		proxy := testkit.NewProxy(t, server.Addr())
		do(t, server, "set", "taken", "by a string")
		transporttest.Conform(t, cloudevents.Redis, conformance.TransportHarness{
			Transport:     newTransport(t, "redis://"+proxy.Addr(), redis.Config{}),
			Topic:         topic,
			UnroutedTopic: "taken",
			Received:      received(server, topic),
			Stop:          func() func() { server.Kill(); return func() { require.NoError(t, server.Start()) } },
			Hang:          transporttest.Hang(proxy),
			Spoil:         func(msg *evtoutbox.Message) { msg.Payload = make([]byte, sizeLimit+1) },
		})
	})
}

func TestWithARelay(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server := flavor.NewServer(t, withSizeLimit)
		destination := func(t *testing.T, addr string) transporttest.Destination {
			stream := testkit.UniqueName()
			return transporttest.Destination{
				Transport: newTransport(t, "redis://"+addr, redis.Config{}), Topic: stream, IDs: transporttest.IDs(t, received(server, stream)),
			}
		}
		transporttest.AtOnce(t, map[string]func(*testing.T){
			// An outbox takes less than any server by default, so a wrapper stretches the large messages.
			"oversize": func(t *testing.T) {
				const limit = 64 << 10
				d := destination(t, server.Addr())
				transport := d.Transport
				d.Transport = evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
					if len(msg.Payload) > 0 {
						msg.Payload = make([]byte, len(msg.Payload)+sizeLimit-limit)
					}
					return transport.Publish(ctx, msg)
				})
				transporttest.TestOversize(t, d, limit, "proto-max-bulk-len")
			},
			"replay": func(t *testing.T) { transporttest.TestReplay(t, destination(t, server.Addr()), 2) },
			"no acks": func(t *testing.T) {
				proxy := testkit.NewProxy(t, server.Addr())
				transporttest.TestNoAcks(t, destination(t, proxy.Addr()), transporttest.Hang(proxy))
			},
		})
	})
}
