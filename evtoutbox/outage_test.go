package evtoutbox_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var errDown = evtoutbox.Unavailable(errRefused)

func TestOutageIsOnlyProbedAndAbandonsNothing(t *testing.T) {
	for _, backlog := range []int{1, 40} {
		t.Run(fmt.Sprint(backlog, " messages"), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				var outages events[evtoutbox.Outage]
				r.onPublish(when("dead", func(ctx context.Context) error {
					_ = take(ctx, 100*time.Millisecond)
					return errDown
				}))
				r.enqueue(series(backlog, "dead", "")...)
				r.run(config{PollInterval: time.Minute, Backoff: evtoutbox.Exponential(time.Second, time.Second, 2), Hooks: evtoutbox.Hooks{OnOutage: outages.add}})
				pass(10 * time.Minute)

				probes := r.tried()[backlog-1:]
				require.Greater(t, len(probes), 200)
				for i := 1; i < len(probes); i++ {
					pause := probes[i].began.Sub(probes[i-1].ended)
					require.Positive(t, pause, "one probe at a time")
					require.LessOrEqual(t, pause, 3*time.Second)
					if backlog > 1 && i > 1 {
						require.NotEqual(t, probes[i-1].ID, probes[i].ID)
					}
				}
				assert.Less(t, len(probes), 700)
				assert.Zero(t, r.count(evtoutbox.StatusAbandoned))
				assert.Zero(t, r.record("dead-0").Attempts.Failed)

				r.onPublish(nil)
				pass(3 * time.Second)
				assert.Len(t, r.published(), backlog)
				require.Len(t, outages.all(), 2)
				assert.InDelta(t, 600, outages.all()[1].Ended.Sub(outages.all()[0].Began).Seconds(), 3)
				assert.Equal(t, 3, strings.Count(r.logged(), "\n"), r.logged())
			})
		})
	}
}

func TestOutageLeavesOtherTopicsFlowingExceptBehindItsKeys(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("dead", fails(errDown)))
		r.enqueue(series(5000, "dead", "")...)
		r.enqueue(message{ID: "head", Topic: "dead", Key: "k"}, message{ID: "behind", Topic: "live", Key: "k"})
		r.run(config{})
		pass(10 * time.Second)
		r.enqueue(message{ID: "free", Topic: "live", Key: "other"})
		pass(0)
		assert.Equal(t, []string{"free"}, r.published())

		r.onPublish(nil)
		pass(3 * time.Second)
		assert.Len(t, r.published(), 5003)
	})
}

func TestOutageOfSomeMessagesDoesNotStopTheirTopic(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(func(_ context.Context, msg claimed) error {
			if strings.HasPrefix(msg.Key, "cursed") {
				return errDown
			}
			return nil
		})
		for key := range 3 {
			for i := range 600 {
				r.enqueue(message{ID: fmt.Sprint(key, "/", i), Topic: "a", Key: fmt.Sprint("cursed", key)})
			}
		}
		r.run(config{})
		pass(time.Minute)
		r.enqueue(series(100, "a", "fine")...)
		pass(5 * time.Second)
		assert.Len(t, r.published(), 100)
	})
}

func TestOutageOnMoreTopicsThanAreTracked(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(func(_ context.Context, msg claimed) error {
			if msg.Topic == "live" {
				return nil
			}
			return errDown
		})
		for i := range 1100 {
			r.enqueue(message{Topic: fmt.Sprint("dead.", i)})
		}
		r.run(config{})
		pass(5 * time.Second)
		r.enqueue(series(1, "live", "")...)
		pass(3 * time.Second)
		assert.Len(t, r.published(), 1)
		assert.Less(t, len(r.tried()), 1100*5)

		r.onPublish(nil)
		pass(time.Minute)
		assert.Len(t, r.published(), 1101)
	})
}

func TestOutageWithOnlyASuspectToProbeWith(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(series(1, "a", "")...)
		r.crash(3, "a-0")
		r.onPublish(when("a", fails(errDown)))
		r.run(config{})
		pass(time.Minute)
		r.onPublish(nil)
		pass(4 * time.Second)
		assert.Len(t, r.published(), 1)
	})
}
