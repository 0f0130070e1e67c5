package evtoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// releasedStore knows only the first release's filter, and no paused patterns.
type releasedStore struct {
	evtoutbox.Store
	evtoutbox.AdminStore
}

func asReleased(f evtoutbox.Filter) evtoutbox.Filter {
	f.TopicPattern, f.ErrorEquals, f.ErrorDigest = "", "", ""
	return f
}

func (s releasedStore) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	req.Filter = asReleased(req.Filter)
	return s.AdminStore.List(ctx, req)
}

func (s releasedStore) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	req.Filter = asReleased(req.Filter)
	return s.AdminStore.Summarize(ctx, req)
}

// abandonedOn stores an abandoned message for each topic and error, named m-0 and so on. It returns
// an Admin of the store, and one that sees it as a releasedStore.
func abandonedOn(t *testing.T, topicsAndErrors ...[2]string) map[string]*evtoutbox.Admin {
	t.Helper()
	store, err := memory.New(memory.Config{})
	require.NoError(t, err)
	tx := store.Begin()
	for i, pair := range topicsAndErrors {
		_, err = store.Enqueue(t.Context(), tx, evtoutbox.Message{ID: fmt.Sprint("m-", i), Topic: pair[0]})
		require.NoError(t, err)
	}
	require.NoError(t, tx.Commit())
	batch, err := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: len(topicsAndErrors)})
	require.NoError(t, err)
	for i, msg := range batch.Messages() {
		require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: msg, Error: topicsAndErrors[i][1], Abandon: evtoutbox.ReasonPermanent}))
	}
	admins := map[string]*evtoutbox.Admin{}
	for name, seen := range map[string]evtoutbox.Store{"today's": store, "released": releasedStore{store, store}} {
		admins[name], err = evtoutbox.NewAdmin(seen, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
	}
	return admins
}

func TestAdminFiltersExactlyWhateverTheStoreKnows(t *testing.T) {
	var messages [][2]string
	for i := range 1200 { // More errors than one summary has, and more messages than one page.
		messages = append(messages, [2]string{"mail", fmt.Sprint("refused: ", i)})
	}
	messages = append(messages, [2]string{"orders.eu.a", "refused"}, [2]string{"orders", "refused"}, [2]string{"orders.*", ""}, [2]string{"orders.eu.a", "zero"})
	for name, admin := range abandonedOn(t, messages...) {
		for _, c := range []struct {
			filter      evtoutbox.Filter
			ids, topics string
		}{
			{evtoutbox.Filter{TopicPattern: "orders.*"}, "m-1200 m-1202 m-1203", "orders.eu.a=2 orders.*=1"},
			{evtoutbox.Filter{Topic: "orders.*"}, "m-1202", "orders.*=1"},
			{evtoutbox.Filter{ErrorEquals: "refused"}, "m-1200 m-1201", "orders=1 orders.eu.a=1"},
			{evtoutbox.Filter{ErrorDigest: evtoutbox.ErrorDigest("refused")}, "m-1200 m-1201", "orders=1 orders.eu.a=1"},
			{evtoutbox.Filter{ErrorDigest: evtoutbox.ErrorDigest("refused"), TopicPattern: "*.a"}, "m-1200", "orders.eu.a=1"},
			{evtoutbox.Filter{ErrorDigest: evtoutbox.ErrorDigest("refused"), ErrorEquals: "zero"}, "", ""},
			{evtoutbox.Filter{ErrorDigest: evtoutbox.ErrorDigest("zero")}, "m-1203", "orders.eu.a=1"},
			{evtoutbox.Filter{ErrorDigest: evtoutbox.ErrorDigest("")}, "m-1202", "orders.*=1"},
			{evtoutbox.Filter{ErrorDigest: evtoutbox.ErrorDigest("never")}, "", ""},
		} {
			var ids, topics []string
			for req, more := (evtoutbox.ListRequest{Filter: c.filter, Limit: 1}), true; more; {
				page, err := admin.List(t.Context(), req)
				require.NoError(t, err)
				if req.After, more = page.Next, page.Next != ""; more || len(page.Records) > 0 {
					require.Len(t, page.Records, 1, "%s store, %+v", name, c.filter)
					ids = append(ids, page.Records[0].ID)
				}
			}
			assert.Equal(t, c.ids, strings.Join(ids, " "), "%s store, %+v", name, c.filter)

			groups, err := admin.Summarize(t.Context(), evtoutbox.SummarizeRequest{Filter: c.filter, By: evtoutbox.GroupByTopic})
			require.NoError(t, err)
			for _, group := range groups {
				topics = append(topics, fmt.Sprint(group.Value, "=", group.ByStatus[evtoutbox.StatusAbandoned]))
			}
			assert.Equal(t, c.topics, strings.Join(topics, " "), "%s store, %+v", name, c.filter)

			done, err := admin.Repair(t.Context(), evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: c.filter, DryRun: true})
			require.NoError(t, err)
			assert.Equal(t, len(ids), done, "%s store, %+v", name, c.filter)
		}
	}
}

func TestAdminRefusesABadPatternOrDigest(t *testing.T) {
	admin := abandonedOn(t)["today's"]
	for _, filter := range []evtoutbox.Filter{{TopicPattern: "*\xa9"}, {TopicPattern: strings.Repeat("*", 256)}, {ErrorDigest: "refused"}} {
		_, err := admin.List(t.Context(), evtoutbox.ListRequest{Filter: filter})
		assert.ErrorIs(t, err, evtoutbox.ErrInvalidRequest, "%+v", filter)
	}
}

func TestAdminPausesAPatternOnlyWhereItHolds(t *testing.T) {
	admins := abandonedOn(t, [2]string{"orders.a", "refused"})
	require.ErrorIs(t, admins["released"].PausePattern(t.Context(), "orders.*"), errors.ErrUnsupported)
	admin := admins["today's"]
	require.ErrorIs(t, admin.Pause(t.Context(), "pattern:orders.*"), evtoutbox.ErrInvalidRequest)
	require.ErrorIs(t, admin.PausePattern(t.Context(), strings.Repeat("*", 250)), evtoutbox.ErrInvalidRequest)
	pausedBy := func() []string {
		details, err := admin.Show(t.Context(), "m-0")
		require.NoError(t, err)
		assert.Equal(t, len(details.PausedBy) > 0, details.Paused)
		return details.PausedBy
	}

	require.NoError(t, admin.Pause(t.Context(), "orders.*"))
	assert.Empty(t, pausedBy(), "Pause takes a * as itself")
	require.NoError(t, admin.PausePattern(t.Context(), "orders.*"))
	require.Equal(t, []string{"pattern:orders.*"}, pausedBy())
	require.NoError(t, admin.Resume(t.Context(), "pattern:orders.*"))
	assert.Empty(t, pausedBy())
}
