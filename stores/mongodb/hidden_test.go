package mongodb_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

var onlyOrders = evtoutbox.ClaimRequest{Limit: 1, Only: &evtoutbox.TopicPattern{Pattern: "orders"}}

func TestCompleteWhenAMessageComesBackBehindASearch(t *testing.T) {
	t.Parallel()
	halfAnHourAgo := func(tick uint32) bson.Timestamp {
		return bson.Timestamp{T: uint32(time.Now().Add(-time.Hour / 2).Unix()), I: tick} //nolint:gosec // It fits until 2106.
	}
	for name, prepare := range map[string]func(*outbox) (bringBack func()){
		"unparked": func(o *outbox) func() {
			o.insert(
				plain("head", bson.M{"ordering_key": "k", "seq": halfAnHourAgo(1), "status": "waiting", "retry_at": time.Now().Add(-time.Minute)}),
				plain("back", bson.M{"ordering_key": "k", "seq": halfAnHourAgo(2), "status": "parked"}))
			head := o.claim(evtoutbox.ClaimRequest{IDs: []string{"head"}})
			return func() { require.NoError(o.tb, head.Ack(o.tb.Context(), head.Messages()...)) }
		},
		"repaired": func(o *outbox) func() {
			o.insert(plain("back", bson.M{"seq": halfAnHourAgo(1), "status": "abandoned", "reason": "permanent"}))
			return func() {
				_, err := o.Repair(o.tb.Context(), evtoutbox.ActionRetry, o.record("back"))
				require.NoError(o.tb, err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			var afterLastPage func()
			o := newOutbox(t, mongodb.Config{}, options.Client().SetMonitor(&event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
				if do := afterLastPage; do != nil && strings.Contains(e.Command.String(), `"priority": {"$lt"`) {
					afterLastPage = nil
					do()
				}
			}}))
			o.fillDead(3000, 1, 0)
			afterLastPage = prepare(o)
			require.Empty(t, o.claim(onlyOrders).Messages())
			require.Nil(t, afterLastPage)
			assert.Equal(t, []string{"back"}, idsIn(o.claim(onlyOrders)))
		})
	}
}

func TestIndependentRetryOfABusyRouteBehindAnothersThatAreDue(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.fill("dead", 100, func(int) bson.M {
		return bson.M{"topic": "0.dead", "status": "waiting", "retry_at": time.Now().Add(-time.Hour)}
	})
	o.insert(plain("retry", bson.M{"status": "waiting", "retry_at": time.Now().Add(-time.Minute)}))
	o.fill("fresh", 10, func(int) bson.M { return nil })

	require.Len(t, o.claim(onlyOrders).Messages(), 1)
	o.recoverStuck()
	assert.Equal(t, []string{"retry"}, idsIn(o.claim(onlyOrders)))
}

func TestOutageEndsOnManyTopicsWhoseOldestMessagesAreBlocked(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.insert(plain("head", bson.M{"ordering_key": "k", "status": "abandoned", "reason": "permanent"}))
	o.fill("blocked", 200, func(int) bson.M { return bson.M{"topic": "z", "ordering_key": "k", "status": "shelved"} })
	o.fill("m", 200, func(i int) bson.M { return bson.M{"topic": fmt.Sprintf("t%03d", i), "status": "shelved"} })
	o.insert(plain("fresh", nil)) // On a busy outbox every claim finds one.

	assert.Equal(t, []string{"m000000"}, idsIn(o.claim(evtoutbox.ClaimRequest{Limit: 1})))
}
