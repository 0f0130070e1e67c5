package mongodb_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// oddValues has one of nearly every BSON type, and the extremes of some.
func oddValues() []any {
	return []any{
		nil, false, true, "", "x", "ready", 0, -1, 1.5, math.NaN(), math.Inf(1), int32(math.MaxInt32), int64(math.MaxInt64), int64(2),
		bson.A{}, bson.A{nil}, bson.A{"pending"}, bson.A{time.Now().Add(-time.Hour)}, bson.M{"a": 1}, []byte{1},
		bson.DateTime(math.MinInt64), bson.Timestamp{T: 1}, bson.Timestamp{T: math.MaxUint32, I: math.MaxUint32},
		bson.Regex{Pattern: "."}, bson.MinKey{}, bson.MaxKey{}, bson.Undefined{}, bson.Symbol("x"),
	}
}

// wantNothingStuck takes every message through a crash, a failure and a delivery, or
// abandons it as a relay would. Then none may be left waiting.
func (o *outbox) wantNothingStuck(t *testing.T, total int) {
	listed := o.listAll(evtoutbox.Filter{}, 7)
	_, err := o.List(t.Context(), evtoutbox.ListRequest{Filter: evtoutbox.Filter{ErrorContains: "x"}, Limit: total})
	require.NoError(t, err)
	records, err := o.Lookup(t.Context(), listed...)
	require.NoError(t, err)
	_, err = json.Marshal(records)
	require.NoError(t, err)

	claim := func(req evtoutbox.ClaimRequest) evtoutbox.Batch {
		ctx, cancel := context.WithTimeout(t.Context(), patience/4)
		defer cancel()
		req.Limit, req.SuspectGap = total, math.MaxInt32
		batch, err := o.Claim(ctx, req)
		require.NoError(t, err)
		return batch
	}
	require.NoError(t, claim(evtoutbox.ClaimRequest{Suspect: true}).Close(t.Context()))
	crashed := claim(evtoutbox.ClaimRequest{Lease: time.Millisecond})
	o.awaitRecovery(len(crashed.Messages()))
	settled := 0
	for round := range 8 {
		batch := claim(evtoutbox.ClaimRequest{})
		var (
			failures []evtoutbox.Failure
			acked    []evtoutbox.ClaimedMessage
		)
		for _, msg := range batch.Messages() {
			switch {
			case msg.Invalid != nil || msg.Validate() != nil:
				settled++
				failures = append(failures, evtoutbox.Failure{Message: msg, Abandon: evtoutbox.ReasonInvalid})
			case round == 0:
				failures = append(failures, evtoutbox.Failure{Message: msg, Counted: true, ClearsSuspicion: true})
			default:
				settled++
				acked = append(acked, msg)
			}
		}
		require.NoError(t, batch.Fail(t.Context(), failures...))
		require.NoError(t, batch.Ack(t.Context(), acked...))
	}
	assert.Equal(t, total, settled, "left: %q", o.listAll(evtoutbox.Filter{Statuses: only(evtoutbox.StatusPending, evtoutbox.StatusRetrying)}, total))
	counts, err := o.Count(t.Context())
	require.NoError(t, err)
	delete(counts.ByStatus, evtoutbox.StatusAbandoned)
	assert.Empty(t, counts.ByStatus)
}

func TestBoundedWhateverAFieldHolds(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	for _, field := range []string{
		"topic", "ordering_key", "priority", "deliver_after", "seq", "outcome",
		"epoch", "started", "failed", "interrupted", "cleared", "retry_at", "expires_at", "frees_key", "last_error",
	} {
		t.Run(field, func(t *testing.T) {
			_, err := o.messages.DeleteMany(t.Context(), bson.M{})
			require.NoError(t, err)
			var documents []bson.M
			for i, value := range oddValues() {
				id := fmt.Sprintf("%d %T", i, value)
				document := plain(id, bson.M{"ordering_key": id, "status": "ready"})
				document[field] = value
				documents = append(documents, document)
			}
			_, err = o.messages.InsertMany(t.Context(), documents, options.InsertMany().SetBypassDocumentValidation(true))
			require.NoError(t, err)
			fresh := unmigrated(t, o.db, mongodb.Config{})
			fresh.wantNothingStuck(t, len(documents))
		})
	}
}

// The validator cannot tell these from the store's own writes.
func TestBoundedWhenAPlainInsertSetsTheStoresFields(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	reset := func(t *testing.T) *outbox {
		_, err := o.messages.DeleteMany(t.Context(), bson.M{})
		require.NoError(t, err)
		return unmigrated(t, o.db, mongodb.Config{})
	}
	for name, fields := range map[string]bson.M{
		"an expiry":                {"status": "ready", "expires_at": time.Now()},
		"the highest epoch":        {"epoch": int32(math.MaxInt32)},
		"the highest count":        {"started": int64(math.MaxInt64)},
		"several times of a retry": {"status": "waiting", "retry_at": bson.A{time.Now().Add(time.Hour)}},
	} {
		t.Run(name, func(t *testing.T) {
			o := reset(t)
			head := onKey("k")
			maps.Copy(head, fields)
			o.insert(plain("head", head), plain("other", nil))
			o.wantNothingStuck(t, 2)
		})
	}
	t.Run("scheduled/it is not sent early", func(t *testing.T) {
		o := reset(t)
		o.insert(plain("later", bson.M{"status": "ready", "deliver_after": time.Now().Add(time.Hour)}))
		assert.Empty(t, o.drain())
		assert.Equal(t, evtoutbox.StatusScheduled, o.record("later").Status)
	})
	t.Run("ordered/it does not leave its line", func(t *testing.T) {
		o := reset(t)
		o.insert(plain("head", bson.M{"ordering_key": "k", "status": "abandoned", "reason": "permanent"}),
			plain("next", bson.M{"ordering_key": "k", "status": "ready", "frees_key": true}))
		assert.Empty(t, o.drain())
	})
}
