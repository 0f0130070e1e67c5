//go:build unix

package redis_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/redis"
)

func TestAReplicaMustHaveTheEntry(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		primary := flavor.NewServer(t)
		replica := flavor.NewReplica(t, primary)
		transport, lax := newTransport(t, primary.URL(), redis.Config{}), newTransport(t, primary.URL(), redis.Config{Replicas: redis.NoReplicas})
		require.NoError(t, publish(t, transport))
		assert.Len(t, ids(t, replica), 1)
		assert.Empty(t, transport.Warnings(t.Context()))
		assert.Contains(t, strings.Join(lax.Warnings(t.Context()), "\n"), "only 0 of 1 replicas")
		transporttest.RequireUnavailable(t, publish(t, newTransport(t, primary.URL(), redis.Config{Replicas: 2})), "1 of 2 replicas are connected")

		require.NoError(t, replica.CutReplication(t.Context(), true))
		transporttest.RequireUnavailable(t, publish(t, transport), "0 of 1 replicas")
		before := ids(t, primary)
		transporttest.RequireUnavailable(t, publish(t, transport), "0 of 1 replicas")
		assert.Equal(t, before, ids(t, primary), "a try that cannot succeed adds no copy")
		require.NoError(t, publish(t, lax))
	})
}

// numbered returns messages on one key, and their IDs.
func numbered(from, to int) (msgs []evtoutbox.Message, ids []string) {
	for i := from; i < to; i++ {
		msgs, ids = append(msgs, evtoutbox.Message{ID: strconv.Itoa(i), Topic: topic, Key: "k"}), append(ids, strconv.Itoa(i))
	}
	return msgs, ids
}

func firstArrivals(ids []string) (firsts []string) {
	seen := map[string]bool{}
	for _, id := range ids {
		if !seen[id] {
			seen[id], firsts = true, append(firsts, id)
		}
	}
	return firsts
}

// A failover is a relay and a receiver on a group with two replicas.
type failover struct {
	*redistest.Group

	outbox *transporttest.Outbox
	inbox  *transporttest.Inbox
	sent   []string
}

func startFailover(t *testing.T, flavor redistest.Flavor) *failover {
	f := &failover{Group: flavor.NewGroup(t, 2), outbox: transporttest.NewOutbox(t), inbox: transporttest.NewInbox(t)}
	f.outbox.Relay(newTransport(t, f.URL(), redis.Config{}), evtoutbox.Config{PollInterval: 50 * time.Millisecond})
	transporttest.Start(t, newReceiver(t, f.URL(), f.inbox, redis.ReceiverConfig{}))
	f.send()
	f.outbox.Await(evtoutbox.StatusPublished, f.sent...)
	return f
}

func (f *failover) send() (first string) {
	msgs, ids := numbered(len(f.sent), len(f.sent)+20)
	f.outbox.Enqueue(msgs...)
	f.sent = append(f.sent, ids...)
	return ids[0]
}

func (f *failover) requireAllInOrder(t *testing.T, primary *redistest.Server) {
	f.outbox.Await(evtoutbox.StatusPublished, f.sent...)
	require.Equal(t, f.sent, firstArrivals(ids(t, primary)))
	var stored []string
	for _, record := range f.inbox.Await(t, len(f.sent)) {
		stored = append(stored, record.ID)
	}
	require.Equal(t, f.sent, stored)
}

func TestSentinel(t *testing.T) {
	skipIfShort(t)
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		transporttest.AtOnce(t, map[string]func(*testing.T){
			"a replica that is behind is promoted": func(t *testing.T) {
				f := startFailover(t, flavor)
				old, behind := f.Servers[0], f.Servers[1]
				do(t, f.Servers[2], "config", "set", "replica-priority", 0)
				require.NoError(t, behind.CutReplication(t.Context(), true))
				f.outbox.AwaitFailure(f.send(), "1 of 2 replicas")
				// One that never saw the replica connected knows of it too.
				transporttest.RequireUnavailable(t, publish(t, newTransport(t, f.URL(), redis.Config{})), "1 of 2 replicas")
				old.Kill()
				primary, err := f.Primary(old)
				require.NoError(t, err)
				require.Same(t, behind, primary)
				f.requireAllInOrder(t, primary)
			},
			"the primary freezes, and a Sentinel dies": func(t *testing.T) {
				f := startFailover(t, flavor)
				transporttest.RequireSetup(t, check(t, f.Sentinels[0].URL(), redis.Config{}), "add ?master_name")
				transporttest.RequireSetup(t, check(t, f.URL()+"x", redis.Config{}), "correct master_name")
				f.send()
				require.NoError(t, f.Servers[0].Freeze())
				primary, err := f.Primary(f.Servers[0])
				require.NoError(t, err)
				f.requireAllInOrder(t, primary)
				f.Sentinels[0].Kill()
				f.send()
				f.requireAllInOrder(t, primary)
			},
		})
	})
}

// The Sentinel that is left cannot tell a dead replica from one that the others are promoting.
func TestALoneSentinelExcusesNoReplica(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	group := redistest.Redis.NewGroup(t, 2)
	group.Sentinels[1].Kill()
	group.Sentinels[2].Kill()
	group.Servers[2].Kill()
	transporttest.Eventually(t, func() bool {
		for _, replica := range do(t, group.Sentinels[0], "sentinel", "replicas", redistest.MasterName).([]any) {
			for i, fields := 0, replica.([]any); i < len(fields); i += 2 {
				if downFor, _ := strconv.Atoi(fields[i+1].(string)); fields[i] == "last-ok-ping-reply" && downFor > 4000 {
					return true
				}
			}
		}
		return false
	})
	transport := newTransport(t, group.URL(), redis.Config{})
	transporttest.RequireUnavailable(t, publish(t, transport), "1 of 2 replicas")
	require.NoError(t, group.Sentinels[1].Start())
	transporttest.PublishEventually(t, transport, transporttest.Message(topic))
}
