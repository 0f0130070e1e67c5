package mysql_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func TestFreeingManyKeysDoesNotOpenTheTableForEach(t *testing.T) {
	const keys = 200
	onEachServer(t, func(t *testing.T, url string) {
		ctx, db := t.Context(), connect(t, url)
		db.SetMaxOpenConns(1)
		store := migrated(t, db, mysql.Config{})
		msgs := make([]evtoutbox.Message, 2*keys)
		for i := range msgs {
			msgs[i] = evtoutbox.Message{Topic: "t", Key: fmt.Sprint(i % keys)}
		}
		commit(t, db, store, msgs...)
		execute(t, db, fmt.Sprint("UPDATE outbox SET placed = 4 ORDER BY seq DESC LIMIT ", keys)) // It parks the followers.
		heads := claim(t, store, evtoutbox.ClaimRequest{Limit: keys})
		require.Len(t, heads.Messages(), keys)

		opened := func() (sum int) {
			for _, name := range []string{"hits", "misses"} {
				var count int
				require.NoError(t, db.QueryRowContext(ctx, "SHOW SESSION STATUS LIKE 'Table_open_cache_"+name+"'").Scan(new(string), &count))
				sum += count
			}
			return sum
		}
		before := opened()
		assert.Less(t, entriesRead(t, db, func() { require.NoError(t, heads.Ack(ctx, heads.Messages()...)) }), 20*keys)
		assert.Less(t, opened()-before, keys/2)
		assert.Len(t, deliver(t, store, evtoutbox.ClaimRequest{Limit: keys}), keys)
	})
}
