package evtoutbox_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// stepwise lets the relay run between the steps of an erasure.
type stepwise struct{ *memory.Store }

func (s stepwise) Erase(ctx context.Context, records ...evtoutbox.Record) ([]evtoutbox.Record, error) {
	defer pass(5 * time.Second)
	return s.Store.Erase(ctx, records...)
}

func TestErasingAKeyReleasesNoneOfItsMessages(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("t-0", fails(evtoutbox.Permanent(errors.New("no such person")))))
		r.enqueue(series(1200, "t", "person-7")...)
		r.enqueue(message{ID: "other", Topic: "t", Key: "person-8", DeliverAfter: time.Now().Add(time.Hour)})
		r.run(config{})
		admin, err := evtoutbox.NewAdmin(stepwise{r.memory}, evtoutbox.AdminConfig{Logger: r.logger()})
		require.NoError(t, err)

		for _, dryRun := range []bool{true, false} {
			done, err := admin.Erase(t.Context(), evtoutbox.EraseRequest{Key: "person-7", DryRun: dryRun})
			require.NoError(t, err)
			assert.Equal(t, evtoutbox.Erasure{Messages: 1200}, done)
		}
		assert.Len(t, r.tried(), 1)
		assert.Zero(t, r.count(evtoutbox.StatusPending)+r.count(evtoutbox.StatusAbandoned))
		assert.Equal(t, evtoutbox.StatusScheduled, r.record("other").Status)
		assert.NotContains(t, r.logged(), "person-7")

		for _, req := range []evtoutbox.EraseRequest{{}, {Key: "k", IDs: []string{"a"}}} {
			_, err = admin.Erase(t.Context(), req)
			assert.ErrorIs(t, err, evtoutbox.ErrInvalidRequest)
		}
	})
}

func TestErasingFindsEveryCopyAndReportsThoseInFlight(t *testing.T) {
	for name, req := range map[string]evtoutbox.EraseRequest{"key": {Key: "k"}, "ID": {IDs: []string{"a"}}} {
		t.Run(name, func(t *testing.T) {
			inBubbleWith(t, memory.Config{Retention: time.Hour}, func(t *testing.T, r *rig) {
				r.onPublish(func(ctx context.Context, msg claimed) error {
					if msg.Subscription == "slow" {
						return take(ctx, 5*time.Second)
					}
					return nil
				})
				r.start(r.subscribed(config{}, "quick", "*", "slow", "*"))
				r.enqueue(message{ID: "a", Topic: "t", Key: "k"}, message{ID: "a~copy-of-mine", Topic: "t"})
				pass(time.Second)
				_, err := r.operator().Repair(t.Context(), evtoutbox.RepairRequest{Action: evtoutbox.ActionReplay, Filter: evtoutbox.Filter{Key: "k"}})
				require.NoError(t, err)
				pass(2 * time.Second)

				done, err := r.operator().Erase(t.Context(), req)
				require.NoError(t, err)
				assert.Equal(t, evtoutbox.Erasure{Messages: 1, Copies: 4, InFlight: []string{"a"}}, done)
				pass(time.Minute)
				_, err = r.operator().Show(t.Context(), "a")
				require.ErrorIs(t, err, evtoutbox.ErrNotFound)
				assert.ElementsMatch(t, []string{"a", "a~copy-of-mine"}, r.sentTo("slow"))
			})
		})
	}
}

func TestAnInboxDropsWhatComesAgainAfterItsErasure(t *testing.T) {
	inbox, err := memory.NewInbox(memory.InboxConfig{})
	require.NoError(t, err)
	admin, err := evtoutbox.NewAdmin(inbox, evtoutbox.AdminConfig{})
	require.NoError(t, err)
	msgs := []message{
		{ID: "a", Topic: "t", Key: "k", Payload: []byte("private")},
		{ID: "a", Topic: "conflict", Payload: []byte("private")},
		{ID: "b", Topic: " invalid", Payload: []byte("private")},
	}
	_, err = inbox.Receive(t.Context(), msgs...)
	require.NoError(t, err)
	done, err := admin.Erase(t.Context(), evtoutbox.EraseRequest{IDs: []string{"a", "b"}})
	require.NoError(t, err)
	assert.Equal(t, 3, done.Messages)

	arrivals, err := inbox.Receive(t.Context(), msgs...)
	require.NoError(t, err)
	for _, arrival := range arrivals {
		assert.Equal(t, evtoutbox.ArrivalProcessed, arrival.State)
		details, err := admin.Show(t.Context(), arrival.ID)
		require.NoError(t, err)
		assert.Empty(t, string(details.Payload)+details.Key+details.LastError)
	}
}

func TestAnErasedKeyIsInNoOtherMessagesError(t *testing.T) {
	inbox, err := memory.NewInbox(memory.InboxConfig{})
	require.NoError(t, err)
	admin, err := evtoutbox.NewAdmin(inbox, evtoutbox.AdminConfig{})
	require.NoError(t, err)
	arrivals, err := inbox.Receive(t.Context(), message{ID: "a", Topic: "t", Key: "ada@example.com"}, message{ID: "a", Topic: "t", Key: "other"})
	require.NoError(t, err)
	_, err = admin.Erase(t.Context(), evtoutbox.EraseRequest{Key: "ada@example.com"})
	require.NoError(t, err)

	kept, err := admin.Show(t.Context(), arrivals[1].ID)
	require.NoError(t, err)
	assert.Contains(t, kept.LastError, "conflict")
	assert.NotContains(t, kept.LastError, "ada@")
}
