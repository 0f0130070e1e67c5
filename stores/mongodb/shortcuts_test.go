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
