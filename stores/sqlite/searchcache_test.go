package sqlite

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestIndependentMemoryOfAStoreThatSettlesAndNeverSearches(t *testing.T) {
	f := newSearchCache()
	for seq := range int64(2 * maxExceptions) {
		f.report(freed{keys: []string{"k"}, seqs: []int64{seq}})
	}
	require.LessOrEqual(t, len(f.freed.keys)+len(f.freed.seqs), maxExceptions)
	require.True(t, f.freed.anything, "what was dropped is still looked for")
}

func TestIndependentOfARunOfRepairs(t *testing.T) {
	f, began := newSearchCache(), time.Now()
	dropsBookmarks := func(count int64, after time.Duration) bool {
		f.freed = freed{}
		f.noteRepairs(count, began.Add(after))
		return f.freed.anything
	}
	require.True(t, dropsBookmarks(1, 0))
	require.False(t, dropsBookmarks(2, repairsInterval/2))
	require.True(t, dropsBookmarks(2, repairsInterval), "the last repair is not forgotten")
	require.False(t, dropsBookmarks(2, time.Hour))
}
