package spec

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestCancelledByPlainStatements(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db database) {
		ctx := t.Context()
		require.NoError(t, db.outbox.Migrate(ctx))
		db.enqueue(
			evtoutbox.Message{ID: "scheduled", Topic: "t", DeliverAfter: time.Now().Add(time.Hour)},
			evtoutbox.Message{ID: "due", Topic: "t", DeliverAfter: time.Now().Add(-time.Hour)},
			evtoutbox.Message{ID: "plain", Topic: "t"},
		)
		assert.Equal(t, evtoutbox.Cancelled, db.cancel(false, "scheduled"))
		assert.Equal(t, evtoutbox.Cancelled, db.cancel(true, "scheduled"), "a rollback brings it back")
		assert.Equal(t, evtoutbox.CancelNotFound, db.cancel(true, "scheduled"))
		assert.Equal(t, evtoutbox.CancelTooLate, db.cancel(true, "due"))
		assert.Equal(t, evtoutbox.CancelTooLate, db.cancel(true, "plain"))
		assert.Len(t, must(db.outbox.Lookup(ctx, "scheduled", "due", "plain")), 2)
	})
}
