//go:build unix

package kafka_test

import (
	"context"
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, anyCluster(t), 3)

	// Brokers advertise their own addresses, so the dialer must lead to the proxies.
	proxies := map[string]*testkit.Proxy{}
	addresses := topic.brokers
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), newClient(t, topic.brokers))
	require.NoError(t, err)
	for _, broker := range metadata.Brokers {
		addresses = append(addresses, net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))))
	}
	for _, address := range addresses {
		proxies[address] = testkit.NewProxy(t, address)
	}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, proxies[address].Addr())
	}
	everywhere := func(fault func(*testkit.Proxy)) func() func() {
		return func() func() {
			for _, proxy := range proxies {
				fault(proxy)
			}
			return func() {
				for _, proxy := range proxies {
					proxy.Cut()
					proxy.Restore()
				}
			}
		}
	}

	transporttest.Conform(t, cloudevents.Kafka, conformance.TransportHarness{
		Transport:     newTransport(t, newClient(t, topic.brokers, kgo.Dialer(dial))),
		Topic:         topic.name,
		UnroutedTopic: topic.name + "-absent",
		Received:      topic.received,
		Stop:          everywhere((*testkit.Proxy).Cut),
		Hang:          everywhere((*testkit.Proxy).Swallow),
		Spoil:         func(msg *evtoutbox.Message) { msg.Payload = incompressible(maxMessageBytes) },
	})
}

func (topic testTopic) received(ctx context.Context) (held []conformance.WireMessage, err error) {
	records, err := topic.brokers.Records(ctx, topic.name)
	for _, record := range records {
		headers := map[string]string{}
		for _, header := range record.Headers {
			headers[header.Key] = string(header.Value)
		}
		held = append(held, conformance.WireMessage{Headers: headers, Body: record.Value})
	}
	return held, err
}
