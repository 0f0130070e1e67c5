package postgres_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

// In a query, the name of a WITH clause hides a table that has no schema.
func TestNoTableIsHiddenByANameInOurQueries(t *testing.T) {
	sources, err := filepath.Glob("*.go")
	require.NoError(t, err)
	clause, names := regexp.MustCompile(`(?m)(?:WITH (?:RECURSIVE )?|^\),\s+)(\w+)(?: \([\w, ]+\))? AS (?:(?:NOT )?MATERIALIZED )?\(`), map[string]bool{}
	rawString, alias := regexp.MustCompile("`[^`]*`"), regexp.MustCompile(`\bAS ([a-z]+)\b`)
	for _, source := range sources {
		text, err := os.ReadFile(source)
		require.NoError(t, err)
		for _, found := range clause.FindAllSubmatch(text, -1) {
			names[string(found[1])] = true
		}
		for _, sql := range rawString.FindAll(text, -1) {
			for _, found := range alias.FindAllSubmatch(sql, -1) {
				if name := string(found[1]); regexp.MustCompile(`(?s)\{outbox\}[^()]*\b` + name + `\.[a-z]`).Match(sql) {
					names[name] = true
				}
			}
		}
	}
	require.NotEmpty(t, names)

	pool := connect(t, pgtest.Database(t))
	for name := range names {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			store, err := postgres.New(pool, postgres.Config{Table: name})
			require.NoError(t, err)
			require.NoError(t, store.Migrate(ctx))
			tx := begin(t, pool)
			for range 2 {
				_, err = store.Enqueue(ctx, tx, message{ID: "a", Topic: "t", Key: "k"}, message{ID: "b", Topic: "t", Key: "k"})
				require.NoError(t, err)
			}
			require.NoError(t, tx.Commit(ctx))

			claim(t, store, evtoutbox.ClaimRequest{Limit: 1, Lease: time.Microsecond})
			_, overtakers := claim(t, store, hundred)
			require.Empty(t, overtakers, "the key's first message is in a claim")
			_, err = store.RecoverStuck(ctx)
			require.NoError(t, err)
			claim(t, store, evtoutbox.ClaimRequest{Limit: 1, SkipTopics: []string{"t"}})
			for _, newest := range []bool{false, true} {
				probe, _ := claim(t, store, evtoutbox.ClaimRequest{Limit: 1, Only: &evtoutbox.TopicPattern{Pattern: "t"}, Newest: newest})
				require.NoError(t, probe.Close(ctx))
			}
			head, _ := claim(t, store, evtoutbox.ClaimRequest{Limit: 1})
			require.NoError(t, head.Fail(ctx, evtoutbox.Failure{Message: head.Messages()[0], Abandon: evtoutbox.ReasonPermanent}))

			admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
			require.NoError(t, err)
			_, err = admin.Repair(ctx, evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, Filter: evtoutbox.Filter{IDs: []string{"a"}}})
			require.NoError(t, err)
			_, err = store.List(ctx, evtoutbox.ListRequest{Limit: 10, Filter: evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusPending}}})
			require.NoError(t, err)
			assert.Len(t, drain(t, store), 2)
		})
	}
}
