package mongodb_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// writtenAt is a message on a key as a restore inserts it, with the seq that it had.
func writtenAt(key string, fromNow time.Duration, tick int) bson.M {
	return bson.M{"ordering_key": key, "seq": bson.Timestamp{T: uint32(time.Now().Add(fromNow).Unix()), I: uint32(tick + 1)}}
}

func TestOrderedAfterAMoveFromAClusterWhoseClockIsAhead(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	const backlog = 2500
	retried := writtenAt("k", 2*time.Hour, 0)
	retried["status"], retried["retry_at"] = "waiting", time.Now().Add(-time.Minute)
	retried["epoch"], retried["started"], retried["finished"], retried["failed"] = 3, 3, 3, 3
	o.insert(plain("1 long before", writtenAt("k", -time.Hour, 0)), plain("2 just now", writtenAt("k", 0, 1<<20)))
	o.fill("3 ahead ", backlog, func(i int) bson.M { return writtenAt("k", time.Hour, i) })
	o.insert(plain("4 retried", retried))
	_, err := o.enqueue(evtoutbox.Message{ID: "5 after the move", Topic: "orders", Key: "k"})
	require.NoError(t, err)

	first := o.claim(evtoutbox.ClaimRequest{Limit: 1})
	assert.Equal(t, evtoutbox.Attempts{Started: 3, Finished: 3, Failed: 3}, o.record("4 retried").Attempts)
	require.NoError(t, first.Close(t.Context()))
	o.insert(plain("6 later still", onKey("k")))
	ids := o.drain()
	assert.Len(t, ids, backlog+5)
	assert.IsIncreasing(t, ids)
}

func TestOrderedWhenSeveralRelaysFindAMove(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	const backlog = 3000
	o.fill("moved", backlog, func(i int) bson.M { return writtenAt(fmt.Sprint(i%3), time.Hour, i) })
	o.insert(plain("new", onKey("0")))
	claims := make(chan error)
	for range 3 {
		relay := unmigrated(t, o.db, mongodb.Config{})
		go func() {
			batch, err := relay.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
			if err == nil {
				err = batch.Close(t.Context())
			}
			claims <- err
		}()
	}
	for range 3 {
		require.NoError(t, <-claims)
	}
	ids := o.drain()
	assert.Len(t, ids, backlog+1)
	assert.IsIncreasing(t, ids)
}

func TestOrderedAfterACopyInAnyOrder(t *testing.T) {
	t.Parallel()
	for name, skew := range map[string]time.Duration{"the clocks agree": -time.Minute, "the old clock is ahead": time.Hour} {
		t.Run(name, func(t *testing.T) {
			o := newOutbox(t, mongodb.Config{})
			o.insert(plain("4", writtenAt("k", skew, 1)), plain("2", writtenAt("k", -time.Hour, 0)),
				plain("3", writtenAt("k", skew, 0)), plain("1", writtenAt("k", -2*time.Hour, 0)))
			o.insert(plain("5 after the move", onKey("k")))
			assert.Equal(t, []string{"1", "2", "3", "4", "5 after the move"}, o.drain())
		})
	}
}

func TestOrderedByMigrateAfterAMove(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.insert(plain("moved", writtenAt("k", time.Hour, 0)), plain("new", onKey("k")))
	require.NoError(t, o.Migrate(t.Context()))
	assert.Equal(t, []string{"moved", "new"}, o.listAll(evtoutbox.Filter{}, 10))
}

func TestLeasedByAnotherClustersClock(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.insert(plain("a", nil))
	require.Len(t, o.claim(evtoutbox.ClaimRequest{}).Messages(), 1)
	ahead := time.Now().Add(24 * time.Hour)
	_, err := o.claims.UpdateMany(t.Context(), bson.M{}, bson.M{"$set": bson.M{"claimed_at": ahead, "lease_until": ahead.Add(time.Minute)}})
	require.NoError(t, err)
	assert.Equal(t, 1, o.recoverStuck())
	assert.Equal(t, []string{"a"}, o.drain())
}
