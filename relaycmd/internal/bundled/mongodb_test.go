//go:build unix

package bundled_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func TestEnqueueWhateverAMongoDBURLPrefers(t *testing.T) {
	t.Parallel()
	url := mongotest.Database(t) + "&readPreference=secondaryPreferred&readConcernLevel=available&w=0"
	store, err := newConnector().OpenStore(connect.StoreSettings{Address: at(url)}, connect.AsFound)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	require.NoError(t, store.Migrate(t.Context()))
	for _, duplicate := range []bool{false, true} {
		receipts, err := store.Enqueue(t.Context(), []evtoutbox.Message{{ID: "a", Topic: "orders"}, {ID: "b", Topic: "orders"}})
		require.NoError(t, err)
		assert.Equal(t, duplicate, receipts[0].Duplicate)
	}
}
