package evtoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

type adminRig struct {
	*evtoutbox.Admin

	store *memory.Store
	log   *strings.Builder
}

// newAdminRig stores m-0, m-1 and so on over that many keys, and abandons the
// first few, which hold their keys.
func newAdminRig(t *testing.T, messages, keys, abandoned int) adminRig {
	t.Helper()
	store, err := memory.New(memory.Config{})
	require.NoError(t, err)
	tx := store.Begin()
	for i := range messages {
		_, err = store.Enqueue(t.Context(), tx, evtoutbox.Message{ID: fmt.Sprint("m-", i), Topic: "orders", Key: fmt.Sprint("k-", i%keys), Payload: []byte("secret")})
		require.NoError(t, err)
	}
	require.NoError(t, tx.Commit())
	batch, err := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: abandoned})
	require.NoError(t, err)
	for _, msg := range batch.Messages() {
		require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: msg, Error: "refused", Abandon: evtoutbox.ReasonPermanent}))
	}
	log := &strings.Builder{}
	admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: slog.New(slog.NewTextHandler(log, nil))})
	require.NoError(t, err)
	return adminRig{Admin: admin, store: store, log: log}
}

func (r adminRig) count(t *testing.T, status evtoutbox.Status) int {
	t.Helper()
	counts, err := r.store.Count(t.Context())
	require.NoError(t, err)
	return counts.ByStatus[status]
}

func (r adminRig) wantRepair(t *testing.T, want int, req evtoutbox.RepairRequest) {
	t.Helper()
	done, err := r.Repair(t.Context(), req)
	require.NoError(t, err)
	require.Equal(t, want, done)
}

func TestAdminDryRunCountsInStepsAndChangesNothing(t *testing.T) {
	r := newAdminRig(t, 1200, 1200, 1100)
	var steps []int
	r.wantRepair(t, 1100, evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, All: true, DryRun: true, Progress: func(done int) { steps = append(steps, done) }})
	assert.Equal(t, []int{500, 1000, 1100}, steps)
	assert.Equal(t, 1100, r.count(t, evtoutbox.StatusAbandoned))
	assert.Empty(t, r.log.String())
}

func TestAdminRepairThatIsCutShortCanBeRunAgain(t *testing.T) {
	r := newAdminRig(t, 1200, 1200, 1200)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done, err := r.Repair(ctx, evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, All: true, Progress: func(int) { cancel() }})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 500, done)
	assert.Contains(t, r.log.String(), "action=retry count=500")
	r.wantRepair(t, 700, evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, All: true})
}

func TestAdminDiscardsOnlyAbandonedMessagesUnlessAsked(t *testing.T) {
	r := newAdminRig(t, 5, 5, 2)
	r.wantRepair(t, 2, evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: evtoutbox.Filter{Topic: "orders"}})
	r.wantRepair(t, 1, evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: evtoutbox.Filter{IDs: []string{"m-2"}}})
	r.wantRepair(t, 2, evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusPending}}})
	assert.Equal(t, 5, strings.Count(r.log.String(), `level=WARN msg="deleted an undelivered message"`))
	assert.Contains(t, r.log.String(), "action=discard id=m-1 topic=orders key=k-1 status=abandoned error=refused")
	assert.NotContains(t, r.log.String(), "secret")
}

func TestAdminRefusesBadRequests(t *testing.T) {
	r, ctx, now := newAdminRig(t, 1, 1, 1), t.Context(), time.Now()
	errorOf := func(_ any, err error) error { return err }
	for remedy, err := range map[string]error{
		"no status":               errorOf(r.List(ctx, evtoutbox.ListRequest{Filter: evtoutbox.Filter{Statuses: []evtoutbox.Status{"dead"}}})),
		"Next of the page":        errorOf(r.List(ctx, evtoutbox.ListRequest{After: "nowhere"})),
		"use topic, key or error": errorOf(r.Summarize(ctx, evtoutbox.SummarizeRequest{By: "payload"})),
		"use retry":               errorOf(r.Repair(ctx, evtoutbox.RepairRequest{})),
		"set All":                 errorOf(r.Repair(ctx, evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: evtoutbox.Filter{IDs: []string{}}})),
		"earlier than Before":     errorOf(r.Repair(ctx, evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: evtoutbox.Filter{Since: now, Before: now}})),
		"cannot discard":          errorOf(r.Repair(ctx, evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusProcessing}}})),
		"exactly as it is stored": r.Pause(ctx, "orders\n"),
	} {
		assert.ErrorIs(t, err, evtoutbox.ErrInvalidRequest, remedy)
		assert.ErrorContains(t, err, remedy)
	}
	assert.Equal(t, 1, r.count(t, evtoutbox.StatusAbandoned))
	assert.ErrorIs(t, errorOf(r.Show(ctx, "unknown")), evtoutbox.ErrNotFound)
	assert.ErrorIs(t, errorOf(evtoutbox.NewAdmin(struct{ evtoutbox.Store }{r.store}, evtoutbox.AdminConfig{})), errors.ErrUnsupported)
}

func TestAdminShowsWhatKeepsAMessageFromGoing(t *testing.T) {
	r := newAdminRig(t, 3, 1, 1)
	head, err := r.Show(t.Context(), "m-0")
	require.NoError(t, err)
	assert.Nil(t, head.WaitsBehind)
	assert.False(t, head.Paused)

	require.NoError(t, r.Pause(t.Context(), "orders"))
	last, err := r.Show(t.Context(), "m-2")
	require.NoError(t, err)
	require.NotNil(t, last.WaitsBehind)
	assert.Equal(t, "m-0", last.WaitsBehind.ID)
	assert.True(t, last.Paused)
	assert.Equal(t, "secret", string(last.Payload))
}

func TestOrderedAfterABadDeployIsRepaired(t *testing.T) {
	const messages, keys = 40_000, 100
	synctest.Test(t, func(t *testing.T) {
		r := newAdminRig(t, messages, keys, 0)
		var mu sync.Mutex
		broken, arrived := true, map[string][]string{}
		relay, err := evtoutbox.NewRelay(r.store, evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
			mu.Lock()
			defer mu.Unlock()
			if broken {
				return evtoutbox.Permanent(errors.New("unknown schema 7"))
			}
			arrived[msg.Key] = append(arrived[msg.Key], msg.ID)
			return nil
		}), evtoutbox.Config{SkipAbandoned: true, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = relay.Run(ctx) })
		defer running.Wait()
		defer stop()
		time.Sleep(time.Minute) // On the fake clock, this waits until the relay has no more to do.
		require.Equal(t, messages, r.count(t, evtoutbox.StatusAbandoned))

		require.NoError(t, r.Pause(ctx, "orders"))
		mu.Lock()
		broken = false
		mu.Unlock()
		r.wantRepair(t, messages, evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, Filter: evtoutbox.Filter{ErrorContains: "schema 7"}})
		time.Sleep(time.Minute)
		require.Equal(t, messages, r.count(t, evtoutbox.StatusPending))
		require.NoError(t, r.Resume(ctx, "orders"))
		time.Sleep(time.Minute)

		want := map[string][]string{}
		for i := range messages {
			key := fmt.Sprint("k-", i%keys)
			want[key] = append(want[key], fmt.Sprint("m-", i))
		}
		mu.Lock()
		defer mu.Unlock()
		assert.True(t, assert.ObjectsAreEqual(want, arrived), "each key's messages arrive once, in order")
	})
}

func TestRepairedInboxPassesOverWhatIsNotAWholeMessage(t *testing.T) {
	inbox, err := memory.NewInbox(memory.InboxConfig{})
	require.NoError(t, err)
	arrivals, err := inbox.Receive(t.Context(), evtoutbox.Message{Topic: "no ID"})
	require.NoError(t, err)
	admin, err := evtoutbox.NewAdmin(inbox, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	r := adminRig{Admin: admin}
	r.wantRepair(t, 0, evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, All: true})
	r.wantRepair(t, 1, evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, Filter: evtoutbox.Filter{IDs: []string{arrivals[0].ID}}})

	tx := inbox.Begin()
	_, err = inbox.MarkSeen(t.Context(), tx, "seen")
	require.NoError(t, err)
	require.NoError(t, tx.Commit())
	r.wantRepair(t, 0, evtoutbox.RepairRequest{Action: evtoutbox.ActionReplay, All: true})
}

// filterBlindStore is older than every field of a filter but Statuses.
type filterBlindStore struct{ *memory.Store }

func (s filterBlindStore) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	req.Filter = evtoutbox.Filter{Statuses: req.Filter.Statuses}
	return s.Store.List(ctx, req)
}

func TestAdminRepairKeepsToAFilterThatTheStoreIgnores(t *testing.T) {
	r := newAdminRig(t, 10, 10, 10)
	admin, err := evtoutbox.NewAdmin(filterBlindStore{r.store}, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	r.Admin = admin
	r.wantRepair(t, 1, evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: evtoutbox.Filter{Key: "k-3"}})
	assert.Equal(t, 9, r.count(t, evtoutbox.StatusAbandoned))
}

// Discarding the head of a key lets the next one be tried, and be abandoned in its turn.
func TestAdminRepairDoesNotChaseWhatItSetsFree(t *testing.T) {
	r := newAdminRig(t, 1200, 600, 600)
	r.wantRepair(t, 600, evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, All: true, Progress: func(int) {
		batch, err := r.store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1000})
		require.NoError(t, err)
		for _, msg := range batch.Messages() {
			require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: msg, Error: "refused", Abandon: evtoutbox.ReasonPermanent}))
		}
	}})
	assert.Equal(t, 600, r.count(t, evtoutbox.StatusAbandoned))
}
