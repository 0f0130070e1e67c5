package mongodb_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func TestOutageProbesMoveFewMessages(t *testing.T) {
	t.Parallel()
	const limit = 500
	o := newOutbox(t, mongodb.Config{})
	o.fill("m", 3*limit, func(int) bson.M { return bson.M{"topic": "dead"} })
	probe := func() {
		batch := o.claim(evtoutbox.ClaimRequest{Limit: limit})
		require.Equal(t, "m000000", idsIn(batch)[0])
		require.NoError(t, batch.Close(t.Context()))
		require.Empty(t, o.claim(evtoutbox.ClaimRequest{Limit: limit, SkipTopics: []string{"dead"}}).Messages())
	}
	probe()
	for range 2 {
		assert.Less(t, o.profile(probe).Writes, limit/4)
	}

	// The topic is back, so the probe's batch is not given back.
	short := idsIn(o.claim(evtoutbox.ClaimRequest{Limit: limit}))
	full := idsIn(o.claim(evtoutbox.ClaimRequest{Limit: limit}))
	require.Len(t, full, limit)
	for i, id := range append(short, full...) {
		require.Equal(t, fmt.Sprintf("m%06d", i), id)
	}
}

func TestASearchByKeyReadsOnlyItsLine(t *testing.T) {
	t.Parallel()
	const keys, each = 500, 4
	o := newOutbox(t, mongodb.Config{})
	o.fill("m", keys*each, func(i int) bson.M { return onKey(fmt.Sprint("key-", i%keys)) })
	filter := evtoutbox.Filter{Key: "key-7"}
	listing := o.profile(func() {
		page, err := o.List(t.Context(), evtoutbox.ListRequest{Filter: filter, Limit: 100})
		require.NoError(t, err)
		require.Len(t, page.Records, each)
	})
	assert.Less(t, listing.Keys+listing.Docs, 10*each)
}
