//go:build unix

package interop_test

import (
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/redistest"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/redis"
)

func TestRedisCLIReadsAnEntry(t *testing.T) {
	for _, flavor := range redistest.Flavors {
		t.Run(flavor.Name, func(t *testing.T) {
			server, msg := flavor.NewServer(t), message()
			dialer, err := redis.Connect(server.URL())
			require.NoError(t, err)
			next, err := redis.New(dialer, redis.Config{})
			require.NoError(t, err)
			defer next.Close()
			transport, err := cloudevents.New(next, cloudevents.Config{Binding: cloudevents.Redis, Source: "/shop"})
			require.NoError(t, err)
			require.NoError(t, transport.Publish(t.Context(), msg))

			out, err := exec.CommandContext(t.Context(), flavor.CLI(t), "-u", server.URL(), "--json", "xrange", msg.Topic, "-", "+").Output()
			require.NoError(t, err)
			var entries [][2]json.RawMessage
			require.NoError(t, json.Unmarshal(out, &entries), "%s", out)
			require.Len(t, entries, 1)
			var fields, pairs []string
			require.NoError(t, json.Unmarshal(entries[0][1], &fields))
			for i := 0; i < len(fields); i += 2 {
				pairs = append(pairs, fields[i]+"="+fields[i+1])
			}
			assert.Equal(t, "payload="+string(msg.Payload), pairs[0])
			assert.ElementsMatch(t, []string{
				"Outbox-Id=order.42", "Outbox-Topic=orders.placed", "Outbox-Key=customer-7", "Outbox-Created-At=2024-03-01T12:00:00.123456Z",
				"ce_specversion=1.0", "ce_id=order.42", "ce_source=/shop", "ce_type=orders.placed", "ce_subject=42",
				"ce_time=2024-03-01T12:00:00.123456Z", "ce_partitionkey=customer-7", "content-type=application/json",
			}, pairs[1:])
		})
	}
}
