//go:build unix

package upgrade

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

const (
	binary      = "github.com/evtoutbox/outbox/cmd/evtoutbox"
	pausedTopic = "mail"
	// crowd is enough messages for every store to park or shelve them.
	crowd = 20
)

func TestUpgradeUnderTheReleasesRelayAndProducer(t *testing.T) {
	consumer, err := filepath.Abs("testdata/consumer/main.go")
	require.NoError(t, err)
	release := version{testkit.BuildReleased(t, binary), testkit.BuildReleased(t, consumer)}
	today := version{testkit.BuildBinary(t, binary), testkit.BuildBinary(t, consumer)}
	for _, database := range []struct {
		name   string
		create func(testing.TB) string
		lease  time.Duration
	}{
		{"postgres", pgtest.Database, 2 * time.Second},
		{"mongodb", mongotest.Database, 5 * time.Second},
		{"sqlite", func(tb testing.TB) string { return "sqlite:" + filepath.Join(tb.TempDir(), "app.db") }, 2 * time.Second},
	} {
		for _, kind := range []string{"outbox", "inbox"} {
			t.Run(database.name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				r := &rig{
					t: t, kind: kind, store: database.create(t), lease: database.lease,
					webhook: &webhook{replies: map[string]int{}, requests: map[string]int{}},
				}
				server := httptest.NewServer(r.webhook)
				t.Cleanup(server.Close)
				r.webhookURL = server.URL
				r.upgrade(release, today)
			})
		}
	}
}

func (r *rig) upgrade(release, today version) {
	r.migrate(release)
	r.useProducer(release)
	oldRelay := r.leaveEveryState(release)
	before := r.statuses(release)
	stopTraffic := r.keepWriting()
	r.awaitTraffic()

	r.migrate(today)
	r.awaitTraffic()
	r.migrate(release) // A deploy that is rolled back runs this.
	for _, v := range []version{release, today} {
		after := r.statuses(v)
		for id, status := range before {
			if !strings.Contains(id, "retrying") { // It is claimed again and again, with those behind it.
				assert.Equal(r.t, status, after[id], id)
			}
		}
	}

	r.startRelay(today)
	r.awaitTraffic()
	for _, id := range []string{"suspect", "abandoned", "retrying", "processing"} {
		r.webhook.reply(id, 0)
	}
	oldRelay.Signal(syscall.SIGTERM)
	require.NoError(r.t, oldRelay.Wait())
	r.run(today, "retry", "--all", "--yes")
	r.run(today, "resume", pausedTopic)
	r.awaitTraffic()
	stopTraffic()
	r.assertDrainedInOrder(today)
}

func onKey(key, topic string, count int) []evtoutbox.Message {
	msgs := []evtoutbox.Message{{ID: key, Topic: topic, Key: key}}
	for n := range count {
		msgs = append(msgs, evtoutbox.Message{ID: fmt.Sprint("behind-", key, "-", count-n), Topic: topic, Key: key})
	}
	return msgs
}

// leaveEveryState returns the relay, which is in the middle of a publish.
func (r *rig) leaveEveryState(v version) *testkit.Process {
	awaitStatuses := func(want map[string]evtoutbox.Status) {
		await(r.t, fmt.Sprint("the statuses are ", want), func() bool {
			found := r.statuses(v)
			maps.DeleteFunc(found, func(id string, _ evtoutbox.Status) bool { return want[id] == "" })
			return maps.Equal(found, want)
		})
	}
	relay := r.startRelay(v)
	require.NoError(r.t, r.write(slices.Concat(onKey("published", "orders", 0), onKey("replayed", pausedTopic, 0))...))
	awaitStatuses(map[string]evtoutbox.Status{"published": evtoutbox.StatusPublished, "replayed": evtoutbox.StatusPublished})

	r.webhook.reply("suspect", hang)
	require.NoError(r.t, r.write(onKey("suspect", pausedTopic, 0)...))
	r.webhook.awaitRequests(r.t, "suspect", 1)
	relay.Kill()
	relay = r.startRelay(v)
	r.webhook.awaitRequests(r.t, "suspect", 2)
	relay.Kill()
	r.run(v, "pause", pausedTopic)
	r.run(v, "replay", "--yes", "replayed")
	relay = r.startRelay(v)

	r.webhook.reply("abandoned", http.StatusUnprocessableEntity)
	r.webhook.reply("retrying", http.StatusInternalServerError)
	r.webhook.reply("processing", hang)
	require.NoError(r.t, r.write(slices.Concat(
		onKey("abandoned", "orders", crowd), onKey("retrying", "orders", crowd), onKey("paused", pausedTopic, crowd), onKey("processing", "orders", 0),
		[]evtoutbox.Message{{ID: "scheduled", Topic: "orders", DeliverAfter: time.Now().Add(24 * time.Hour)}},
	)...))
	r.webhook.awaitRequests(r.t, "processing", 1)
	awaitStatuses(map[string]evtoutbox.Status{
		"published": evtoutbox.StatusPublished, "replayed": evtoutbox.StatusPending, "abandoned": evtoutbox.StatusAbandoned,
		"retrying": evtoutbox.StatusRetrying, "processing": evtoutbox.StatusProcessing, "scheduled": evtoutbox.StatusScheduled,
		"suspect": evtoutbox.StatusPending, "behind-abandoned-1": evtoutbox.StatusPending, "behind-retrying-1": evtoutbox.StatusPending,
	})
	return relay
}

// keepWriting adds to keys that flow and to keys that are held. No write may fail.
func (r *rig) keepWriting() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			var msgs []evtoutbox.Message
			for _, key := range []string{"a", "b", "a", "abandoned", "paused"} {
				msgs = append(msgs, evtoutbox.Message{ID: fmt.Sprint("live-", n, "-", len(msgs)), Topic: "orders", Key: key})
			}
			if !assert.NoError(r.t, r.write(msgs...)) {
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
	stop = func() { cancel(); writing.Wait() }
	r.t.Cleanup(stop)
	return stop
}

// awaitTraffic waits for a message that is written from now on.
func (r *rig) awaitTraffic() {
	r.t.Helper()
	r.mu.Lock()
	earlier := len(r.written)
	r.mu.Unlock()
	await(r.t, "a new message is delivered", func() bool {
		arrived := r.webhook.firstArrivals()
		r.mu.Lock()
		defer r.mu.Unlock()
		return slices.ContainsFunc(r.written[earlier:], func(msg evtoutbox.Message) bool { return slices.Contains(arrived, msg.ID) })
	})
}

func (r *rig) assertDrainedInOrder(v version) {
	await(r.t, "all but the scheduled message are published", func() bool {
		left := r.statuses(v)
		maps.DeleteFunc(left, func(_ string, status evtoutbox.Status) bool { return status == evtoutbox.StatusPublished })
		return maps.Equal(left, map[string]evtoutbox.Status{"scheduled": evtoutbox.StatusScheduled})
	})
	keyOf, want, got := map[string]string{}, map[string][]string{}, map[string][]string{}
	for _, msg := range r.written {
		if msg.ID != "scheduled" {
			keyOf[msg.ID], want[msg.Key] = msg.Key, append(want[msg.Key], msg.ID)
		}
	}
	for _, id := range r.webhook.firstArrivals() {
		got[keyOf[id]] = append(got[keyOf[id]], id)
	}
	assert.Equal(r.t, want, got)
	r.webhook.awaitRequests(r.t, "replayed", 2)
}
