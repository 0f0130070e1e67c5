package sqlite_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// SQLite rolls back by itself when it runs out of space, so the store's own ROLLBACK fails.
func TestResilientToAFullDatabase(t *testing.T) {
	store, db, _ := newOutbox(t)
	db.SetMaxOpenConns(1)
	fill(t, db, 20, "t", "n")
	batch := claim(t, store, evtoutbox.ClaimRequest{Limit: 20})
	var failures []evtoutbox.Failure
	for _, msg := range batch.Messages() {
		failures = append(failures, evtoutbox.Failure{Message: msg, Error: strings.Repeat("x", 4000)})
	}

	execute(t, db, fmt.Sprint("PRAGMA max_page_count = ", scalar[int](t, db, "PRAGMA page_count")))
	require.ErrorContains(t, batch.Fail(t.Context(), failures...), "full")
	execute(t, db, "PRAGMA max_page_count = 1000000")
	require.NoError(t, batch.Fail(t.Context(), failures...))
	assert.Equal(t, 20, scalar[int](t, db, "SELECT sum(finished) FROM outbox"))
}
