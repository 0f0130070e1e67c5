package evtoutbox_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// measuredStore notes the largest request of each kind.
type measuredStore struct {
	*memory.Store

	claimIDs, repairRecords, listLimit int
}

func (s *measuredStore) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	s.claimIDs = max(s.claimIDs, len(req.IDs))
	return s.Store.Claim(ctx, req)
}

func (s *measuredStore) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	s.repairRecords = max(s.repairRecords, len(records))
	return s.Store.Repair(ctx, action, records...)
}

func (s *measuredStore) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	s.listLimit = max(s.listLimit, req.Limit)
	return s.Store.List(ctx, req)
}

func TestDeliverDividesALongListOfIDs(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		msgs := series(2*evtoutbox.MaxPerRequest+1, "a", "k")
		r.enqueue(msgs...)
		store := &measuredStore{Store: r.memory}
		relay, err := evtoutbox.NewRelay(store, r, config{Logger: r.logger()})
		require.NoError(t, err)

		// Backwards, so that nothing in the first claim's share can go yet.
		ids := idsOf(msgs)
		slices.Reverse(ids)
		_, err = relay.Deliver(t.Context(), ids...)
		require.NoError(t, err)
		assert.Equal(t, idsOf(msgs), r.published())
		assert.Equal(t, evtoutbox.MaxPerRequest, store.claimIDs)
	})
}

func TestAdminKeepsToTheLargestRequest(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		msgs := series(evtoutbox.MaxPerRequest+1, "a", "")
		r.enqueue(msgs...)
		store := &measuredStore{Store: r.memory}
		admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)

		_, err = admin.List(t.Context(), evtoutbox.ListRequest{Limit: len(msgs)})
		require.NoError(t, err)
		done, err := admin.Repair(t.Context(), evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: evtoutbox.Filter{IDs: idsOf(msgs)}})
		require.NoError(t, err)
		assert.Equal(t, len(msgs), done)
		assert.Equal(t, evtoutbox.MaxPerRequest, store.listLimit)
		assert.LessOrEqual(t, store.repairRecords, evtoutbox.MaxPerRequest)
	})
}
