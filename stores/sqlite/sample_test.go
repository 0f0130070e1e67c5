package sqlite_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// history adds abandoned messages that each hold a key, and long after them retained ones on four topics.
func (m metered) history(abandoned, retained int) {
	const series = "WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ?) "
	execute(m.tb, m.db, "DROP TRIGGER outbox_guard; DROP TRIGGER outbox_guard_columns; DROP TRIGGER outbox_guard_seq")
	execute(m.tb, m.db, series+`INSERT INTO outbox (id, topic, ordering_key, payload, state, reason, last_error)
		SELECT printf('a%08d', n), 'failed', 'key-' || n, zeroblob(64), 'abandoned', 'permanent', 'refused' FROM series`, abandoned)
	execute(m.tb, m.db, series+`INSERT INTO outbox (seq, id, topic, payload, state, published_at, expires_at)
		SELECT 1000000000 + n, printf('r%08d', n), 'sent-' || (n % 4), zeroblob(64), 'published', 0, 9000000000000 + n FROM series`, retained)
}

func TestRetainedMessagesSlowNoDeliveryListOrEstimate(t *testing.T) {
	t.Parallel()
	const abandoned, retained = 300, 120_000
	ctx, m := t.Context(), newMetered(t)
	m.history(abandoned, retained)
	pages := scalar[int](t, m.db, "SELECT count(*) FROM dbstat WHERE name = 'outbox'")

	m.backlog(10, "'live'", "'live'")
	spent := m.costOf(func() {
		assert.Len(t, m.deliver(evtoutbox.ClaimRequest{Limit: 10}), 10)
		_, err := m.RecoverStuck(ctx)
		require.NoError(t, err)
		_, err = m.Purge(ctx, 100)
		require.NoError(t, err)
		_, err = m.IdleFor(ctx, time.Hour)
		require.NoError(t, err)
	})
	assert.Less(t, spent.pagesRead, pages/3, "a relay's calls")

	states := []string{"new", "ready", "waiting", "parked", "shelved", "isolated", "claimed"}
	for _, state := range states {
		execute(t, m.db, "INSERT INTO outbox (id, topic, payload, state, created_at) VALUES (?1, 'live', '', ?1, 1)", state)
	}
	execute(t, m.db, "UPDATE outbox SET retry_at = 1 WHERE id = 'waiting'")
	execute(t, m.db, "INSERT INTO outbox (id, topic, payload, deliver_after) VALUES ('later', 'live', '', 9000000000000)")
	undelivered := evtoutbox.Filter{Topic: "live", Statuses: []evtoutbox.Status{
		evtoutbox.StatusPending, evtoutbox.StatusRetrying, evtoutbox.StatusProcessing, evtoutbox.StatusScheduled,
	}}
	live := map[evtoutbox.Status]int{evtoutbox.StatusPending: 5, evtoutbox.StatusRetrying: 1, evtoutbox.StatusProcessing: 1, evtoutbox.StatusScheduled: 1}
	summarize := func(req evtoutbox.SummarizeRequest) map[string]evtoutbox.Counts {
		req.By, req.Limit = evtoutbox.GroupByTopic, 100
		groups, err := m.Summarize(ctx, req)
		require.NoError(t, err)
		counts := map[string]evtoutbox.Counts{}
		for _, group := range groups {
			counts[group.Value] = group.Counts
		}
		return counts
	}

	spent = m.costOf(func() {
		var listed []string
		for req := (evtoutbox.ListRequest{Filter: undelivered, Limit: 5}); len(listed) == 0 || req.After != ""; {
			page, err := m.List(ctx, req)
			require.NoError(t, err)
			require.NotEmpty(t, page.Records)
			for _, record := range page.Records {
				listed = append(listed, record.ID)
			}
			req.After = page.Next
		}
		assert.Equal(t, append(states, "later"), listed)
		assert.Equal(t, live, summarize(evtoutbox.SummarizeRequest{Filter: undelivered})["live"].ByStatus)
	})
	assert.Less(t, spent.pagesRead, pages/3, "a list and a count of what is undelivered")

	estimate := summarize(evtoutbox.SummarizeRequest{Estimate: true})
	assert.Equal(t, live, estimate["live"].ByStatus)
	assert.Greater(t, estimate["live"].OldestUndelivered, 24*time.Hour)
	assert.Equal(t, evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{evtoutbox.StatusAbandoned: abandoned}}, estimate["failed"])
	for i := range 4 {
		topic := estimate[fmt.Sprint("sent-", i)]
		assert.True(t, topic.Estimated)
		assert.InEpsilon(t, retained/4, topic.ByStatus[evtoutbox.StatusPublished], 0.15)
	}

	exact := evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{evtoutbox.StatusPublished: retained / 4}}
	assert.Equal(t, exact, summarize(evtoutbox.SummarizeRequest{Filter: evtoutbox.Filter{Topic: "sent-1"}, Estimate: true})["sent-1"])
	assert.Equal(t, exact, summarize(evtoutbox.SummarizeRequest{})["sent-1"])
}

func TestAnEstimateCountsFewRetainedMessagesExactly(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	m.history(6000, 6000)
	groups, err := m.Summarize(t.Context(), evtoutbox.SummarizeRequest{Estimate: true, Limit: 1})
	require.NoError(t, err)
	require.Len(t, groups, 1)
	assert.Equal(t, evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{evtoutbox.StatusAbandoned: 6000, evtoutbox.StatusPublished: 6000}}, groups[0].Counts)
}

// BenchmarkHistory times the store's calls beside a million retained and 100,000 abandoned messages.
func BenchmarkHistory(b *testing.B) {
	ctx, m := b.Context(), newMetered(b)
	m.history(100_000, 1_000_000)
	only := func(status evtoutbox.Status) evtoutbox.Filter {
		return evtoutbox.Filter{Statuses: []evtoutbox.Status{status}}
	}
	summarize := func(req evtoutbox.SummarizeRequest) func() (any, error) {
		req.Limit = 1000
		return func() (any, error) { return m.Summarize(ctx, req) }
	}
	for name, call := range map[string]func() (any, error){
		"claim":   func() (any, error) { return m.Claim(ctx, evtoutbox.ClaimRequest{Limit: 100}) },
		"recover": func() (any, error) { return m.RecoverStuck(ctx) },
		"purge":   func() (any, error) { return m.Purge(ctx, 100) },
		"list_retrying": func() (any, error) {
			return m.List(ctx, evtoutbox.ListRequest{Filter: only(evtoutbox.StatusRetrying), Limit: 100})
		},
		"estimate":        summarize(evtoutbox.SummarizeRequest{By: evtoutbox.GroupByTopic, Estimate: true}),
		"count":           summarize(evtoutbox.SummarizeRequest{By: evtoutbox.GroupByTopic}),
		"count_abandoned": summarize(evtoutbox.SummarizeRequest{By: evtoutbox.GroupByError, Filter: only(evtoutbox.StatusAbandoned)}),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := call()
				require.NoError(b, err)
			}
		})
	}
}
