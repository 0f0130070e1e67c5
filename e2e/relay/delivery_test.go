//go:build unix

package relay

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// saysStoreIsSlow matches the warnings that a busy machine rightly causes.
var saysStoreIsSlow = regexp.MustCompile(`has not answered yet|deadline exceeded|MaxTimeMSExpired|server-side timeout`)

// EVTOUTBOX_TEST_MESSAGES sets the size; `make test-long` uses 100,000.
func TestOrderedAndExclusiveOnThreeRelays(t *testing.T) {
	total, err := strconv.Atoi(cmp.Or(os.Getenv("EVTOUTBOX_TEST_MESSAGES"), "10000"))
	require.NoError(t, err)
	onEachDatabase(t, func(t *testing.T, box outbox) {
		stream := openNATS(t)
		// The stream drops repeats, but a plain subscriber sees every publish.
		var publishes arrivals
		conn, err := nats.Connect(stream.url)
		require.NoError(t, err)
		defer conn.Close()
		subscription, err := conn.Subscribe(topic, func(msg *nats.Msg) {
			publishes.add(msg.Header.Get(evtoutbox.HeaderID), msg.Header.Get(evtoutbox.HeaderKey))
		})
		require.NoError(t, err)
		require.NoError(t, subscription.SetPendingLimits(-1, -1))
		require.NoError(t, conn.Flush())

		// Half is a backlog, and half arrives while relays work, join and leave.
		written := numbered(0, total, 1000)
		box.insert(written[:total/2])
		relays := []*relay{box.startRelay(t, stream.url), box.startRelay(t, stream.url), box.startRelay(t, stream.url)}
		await(t, "delivery begins", func() bool { return len(publishes.all()) > 0 })
		relays[0].stop(t)
		relays[0] = box.startRelay(t, stream.url)
		for rows := range slices.Chunk(written[total/2:], 700) {
			box.insert(rows)
		}
		await(t, "all is published", func() bool { return len(publishes.all()) >= total && box.holds(t, nil) })
		for _, r := range relays {
			r.stop(t)
			for line := range strings.Lines(r.logged()) {
				if !saysStoreIsSlow.MatchString(line) {
					assert.NotContains(t, line, "WARN")
				}
			}
		}

		require.NoError(t, subscription.Drain())
		await(t, "the subscriber has seen everything", func() bool { return !subscription.IsValid() })
		assert.Equal(t, total, len(publishes.all()), "publishes") //nolint:testifylint // Len would print them all.
		requireInOrder(t, written, stream.read())
	})
}

func TestOutageOfEachBrokerLosesAndReordersNothing(t *testing.T) {
	for name, open := range map[string]func(*testing.T) broker{
		"nats": openNATS, "webhook": openWebhook, "kafka": openKafka, "rabbitmq": openRabbitMQ,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var oneBroker sync.Mutex // A second RabbitMQ takes longer to boot than to wait for.
			onEachDatabase(t, func(t *testing.T, box outbox) {
				oneBroker.Lock()
				t.Cleanup(oneBroker.Unlock)
				destination := open(t)
				written := numbered(0, 1500, 10)
				box.insert(written[:100])
				r := box.startRelay(t, destination.url, "--publish-timeout", "2s")
				await(t, "the first ones are published", func() bool { return box.holds(t, nil) })

				box.insert(written[100:1200])
				destination.stop() // These are in flight about now.
				box.insert(written[1200:])
				r.awaitLog(t, "outage: messages cannot go")
				destination.start()
				await(t, "the rest are published", func() bool { return box.holds(t, nil) })
				r.stop(t)
				requireInOrder(t, written, destination.read())
			})
		})
	}
}
