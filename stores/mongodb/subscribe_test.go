package mongodb_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func (o *outbox) subscribe(names ...string) {
	o.tb.Helper()
	for _, name := range names {
		require.NoError(o.tb, o.Subscribe(o.tb.Context(), evtoutbox.Subscription{Name: name, Topic: "*"}))
	}
}

func (o *outbox) queue(name string) evtoutbox.Queue {
	queue, err := o.QueueOf(name)
	require.NoError(o.tb, err)
	return queue
}

func (o *outbox) claimToCopy(lease time.Duration) evtoutbox.Batch {
	o.tb.Helper()
	batch, _, err := o.ClaimToCopy(o.tb.Context(), evtoutbox.ClaimRequest{Limit: 100, Lease: lease})
	require.NoError(o.tb, err)
	return batch
}

func ackAll(ctx context.Context, batch evtoutbox.Batch) error {
	return batch.Ack(ctx, batch.Messages()...)
}

func (o *outbox) copyAll() error {
	batch := o.claimToCopy(time.Hour)
	defer batch.Close(o.tb.Context())
	return ackAll(o.tb.Context(), batch)
}

// drainQueue returns the IDs as they would be on the wire.
func (o *outbox) drainQueue(name string) (ids []string) {
	o.tb.Helper()
	batch, err := o.queue(name).Claim(o.tb.Context(), evtoutbox.ClaimRequest{Limit: 100})
	require.NoError(o.tb, err)
	require.NoError(o.tb, ackAll(o.tb.Context(), batch))
	for _, id := range idsIn(batch) {
		id, _, _ = strings.Cut(id, "~copy-")
		ids = append(ids, id)
	}
	return ids
}

func (o *outbox) run(command string) {
	o.tb.Helper()
	var parsed bson.D
	require.NoError(o.tb, bson.UnmarshalExtJSON([]byte(command), false, &parsed))
	require.NoError(o.tb, o.db.RunCommand(o.tb.Context(), parsed).Err())
}

func (o *outbox) collectionsOf(subscription string) []string {
	names, err := o.db.ListCollectionNames(o.tb.Context(), bson.M{"name": bson.Regex{Pattern: "_to_" + subscription}})
	require.NoError(o.tb, err)
	return names
}

func TestCopiedWhileACopierIsFrozen(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	slow, other, freeze := twoClients(t)
	other.subscribe("first", "second")
	line := func() { other.insert(plain("a", onKey("k")), plain("b", onKey("k"))) }

	t.Run("it holds up no other relay", func(t *testing.T) {
		line()
		batch := slow.claimToCopy(time.Hour)
		freeze.before("insert", "outbox_to_second", func() {
			other.dateClaims(time.Now().Add(time.Hour)) // Such a claim is freed.
			other.awaitRecovery(2)
			other.insert(plain("c", onKey("k")))
			require.NoError(t, other.copyAll())
			assert.Equal(t, []string{"a", "b", "c"}, other.drainQueue("first"))
		})
		require.Error(t, ackAll(ctx, batch))
		assert.Equal(t, []string{"a", "b", "c"}, other.drainQueue("second")[:3])
		other.drainQueue("first")
	})

	t.Run("a recovery that is half-way lets no follower go first", func(t *testing.T) {
		line()
		batch := slow.claimToCopy(time.Hour)
		freeze.before("aggregate", "outbox.format", func() {
			other.run(`{"update": "outbox.claims", "updates": [{"q": {}, "u": {"$set": {"freed": true}}, "multi": true}]}`)
			other.run(`{"update": "outbox", "updates": [{"q": {"_id": "a"}, "u": {"$inc": {"epoch": 1}}}]}`)
		})
		require.ErrorIs(t, ackAll(ctx, batch), evtoutbox.ErrClaimLost)
		other.recoverStuck()
		require.NoError(t, other.copyAll())
		assert.Equal(t, []string{"a", "b"}, other.drainQueue("first"))
		assert.Equal(t, []string{"a", "b"}, other.drainQueue("second"))
	})

	t.Run("an erased message leaves no copy", func(t *testing.T) {
		line()
		batch := slow.claimToCopy(time.Hour)
		freeze.before("insert", "outbox_to_first", func() {
			_, err := other.Erase(ctx, other.record("b"))
			require.NoError(t, err)
		})
		require.NoError(t, ackAll(ctx, batch))
		assert.Equal(t, []string{"a"}, other.drainQueue("first"))
		assert.Equal(t, []string{"a"}, other.drainQueue("second"))
	})

	t.Run("a queue that is removed stays so", func(t *testing.T) {
		line()
		batch := slow.claimToCopy(time.Hour)
		freeze.before("insert", "outbox_to_second", func() { require.NoError(t, other.Unsubscribe(ctx, "second", false)) })
		require.ErrorContains(t, ackAll(ctx, batch), "removed")
		assert.Empty(t, other.collectionsOf("second"))
		require.NoError(t, batch.Close(ctx))
		require.NoError(t, other.copyAll())
		assert.Equal(t, []string{"a", "b"}, other.drainQueue("first"))
	})

	t.Run("a copy that comes as Unsubscribe begins is noticed", func(t *testing.T) {
		line()
		freeze.before("aggregate", "outbox_to_first", func() {
			freeze.before("update", "outbox.format", func() { require.NoError(t, other.copyAll()) })
		})
		require.ErrorIs(t, slow.Unsubscribe(ctx, "first", false), evtoutbox.ErrBacklog)
		assert.Equal(t, []string{"a", "b"}, other.drainQueue("first"))
	})

	t.Run("a copy that comes after Unsubscribe has looked is not acked", func(t *testing.T) {
		line()
		batch := slow.claimToCopy(time.Hour)
		freeze.before("insert", "outbox_to_first", func() {
			other.run(`{"update": "outbox.format", "updates": [{"q": {"name": "first"}, "u": [{"$set": {"leaving_until": {"$add": ["$$NOW", 3600000]}}}]}]}`)
			freeze.before("aggregate", "outbox", func() { // It is waiting for the outcome.
				freeze.before("aggregate", "outbox", func() { require.NoError(t, other.Unsubscribe(ctx, "first", true)) })
			})
		})
		require.ErrorContains(t, ackAll(ctx, batch), "removed")
		assert.Equal(t, 2, other.number(other.messages, bson.M{}))
	})
}

func TestCopiedOnceWhileAnotherSubscriptionComesAndGoes(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	slow, other, freeze := twoClients(t)
	other.subscribe("stays", "goes")

	other.insert(plain("a", nil))
	batch := slow.claimToCopy(time.Hour)
	require.NoError(t, other.Unsubscribe(ctx, "goes", false))
	other.subscribe("goes")
	require.NoError(t, ackAll(ctx, batch), "a relay would repeat this ack without end")
	assert.Equal(t, []string{"a"}, other.drainQueue("goes"))

	other.insert(plain("b", nil))
	batch = slow.claimToCopy(time.Hour)
	freeze.before("insert", "outbox_to_stays", func() {
		freeze.before("aggregate", "outbox", func() { require.NoError(t, other.Unsubscribe(ctx, "goes", true)) })
	})
	require.NoError(t, ackAll(ctx, batch), "its copies are committed, and would be made again")
	assert.Empty(t, other.collectionsOf("goes"))
	assert.Equal(t, []string{"a", "b"}, other.drainQueue("stays"))
}

func TestCopiedOnceBesideABrokenQueue(t *testing.T) {
	t.Parallel()
	ctx, o := t.Context(), newOutbox(t, mongodb.Config{})
	o.subscribe("healthy", "wrecked")
	o.insert(plain("a", onKey("k")), plain("b", onKey("k")))
	o.run(`{"collMod": "outbox_to_wrecked", "validator": {"_id": "a"}}`)
	for range 3 {
		require.ErrorContains(t, o.copyAll(), "wrecked")
	}
	o.run(`{"collMod": "outbox_to_wrecked", "validator": {}}`)
	o.run(`{"dropIndexes": "outbox_to_wrecked", "index": "ready"}`)
	o.run(`{"collMod": "outbox.claims", "validator": {}}`)
	wantSetupError(t, o.Check(ctx), "migrate")
	wantSetupError(t, o.queue("wrecked").(evtoutbox.Checker).Check(ctx), "migrate")
	require.NoError(t, o.Migrate(ctx))
	_, err := o.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1})
	wantSetupError(t, err, "subscriptions")

	// Together these are too large for one transaction.
	large := bson.M{"ordering_key": "k", "payload": make([]byte, 5<<20)}
	o.insert(plain("c", large), plain("d", large))
	require.NoError(t, o.copyAll())
	assert.Equal(t, []string{"a", "b", "c", "d"}, o.drainQueue("healthy"))
	assert.Equal(t, []string{"a", "b", "c", "d"}, o.drainQueue("wrecked"))
	assert.Zero(t, o.number(o.claims, bson.M{}))
}

func TestCopiedWithTheOriginalsTime(t *testing.T) {
	t.Parallel()
	ctx, o := t.Context(), newOutbox(t, mongodb.Config{})
	sub := evtoutbox.Subscription{Name: "partner", Topic: "$orders*"}
	script, err := mongodb.SubscriptionScript(mongodb.Config{}, sub)
	require.NoError(t, err)
	o.runScript(script)
	subs, err := o.Subscriptions(ctx)
	require.NoError(t, err)
	assert.Equal(t, []evtoutbox.Subscription{sub}, subs)
	require.NoError(t, o.Check(ctx))

	written, id := time.Now().Add(-time.Hour).Truncate(time.Second).UTC(), bson.NewObjectID()
	o.insert(plain(id, bson.M{"topic": "$orders", "seq": bson.Timestamp{T: uint32(written.Unix()), I: 1}}))
	assert.Equal(t, []string{id.Hex()}, o.listAll(evtoutbox.Filter{IDPrefix: id.Hex()[:9]}, 10))
	require.NoError(t, o.copyAll())

	queue := o.queue("partner").(evtoutbox.AdminStore)
	page, err := queue.List(ctx, evtoutbox.ListRequest{Limit: 10, Filter: evtoutbox.Filter{Since: written, Before: written.Add(time.Millisecond)}})
	require.NoError(t, err)
	require.Equal(t, []string{id.Hex()}, idsOf(page.Records))
	assert.Equal(t, written, page.Records[0].CreatedAt)
	groups, err := queue.Summarize(ctx, evtoutbox.SummarizeRequest{Limit: 1})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, groups[0].OldestUndelivered, time.Hour)
	changed, err := queue.Repair(ctx, evtoutbox.ActionDiscard, page.Records...)
	require.NoError(t, err)
	assert.Len(t, changed, 1)

	// An Unsubscribe that is interrupted is finished by the next.
	o.run(`{"delete": "outbox.format", "deletes": [{"q": {"name": "partner"}, "limit": 1}]}`)
	require.ErrorIs(t, o.Unsubscribe(ctx, "partner", false), evtoutbox.ErrNotFound)
	assert.Empty(t, o.collectionsOf("partner"))
	o.insert(plain("a", nil))
	assert.Equal(t, []string{"a"}, o.drain())
}
