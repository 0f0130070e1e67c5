package storekit_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// recordingClaim answers each call with err.
type recordingClaim struct {
	err      error
	settled  []storekit.Settlement
	extended int
}

func (c *recordingClaim) Settle(_ context.Context, s storekit.Settlement) error {
	c.settled = append(c.settled, s)
	return c.err
}

func (c *recordingClaim) Extend(context.Context) error {
	c.extended++
	return c.err
}

func claimed(ids ...string) (msgs []evtoutbox.ClaimedMessage) {
	for _, id := range ids {
		msgs = append(msgs, evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: id}})
	}
	return msgs
}

func newBatch(ids ...string) (*recordingClaim, evtoutbox.Batch) {
	claim := &recordingClaim{}
	return claim, storekit.NewBatch(claim, claimed(ids...), storekit.MessageID)
}

func TestBatchSettlesEachMessageOnce(t *testing.T) {
	claim, batch := newBatch("a", "b", "c", "d")
	given := claimed("stranger", "a", "a", "b")
	require.NoError(t, batch.Ack(t.Context(), given...))
	assert.Equal(t, claimed("stranger", "a", "a", "b"), given, "the caller's slice is left alone")
	require.ErrorIs(t, batch.Ack(t.Context(), claimed("a")...), evtoutbox.ErrClaimLost)
	require.NoError(t, batch.Release(t.Context(), claimed("b")...))
	require.NoError(t, batch.Close(t.Context()))
	require.NoError(t, batch.Close(t.Context()))
	require.ErrorIs(t, batch.Extend(t.Context()), evtoutbox.ErrClaimLost)

	assert.Equal(t, []storekit.Settlement{
		{Outcome: storekit.Published, Messages: claimed("a", "b")},
		{Outcome: storekit.Released, Messages: claimed("c", "d"), EndsClaim: true},
	}, claim.settled)
	assert.Zero(t, claim.extended)
	assert.Equal(t, claimed("a", "b", "c", "d"), batch.Messages())
}

func TestBatchKeepsEachFailureWithItsMessage(t *testing.T) {
	claim, batch := newBatch("a", "b", "c")
	msgs := batch.Messages()
	require.NoError(t, batch.Ack(t.Context(), msgs[0]))
	failures := []evtoutbox.Failure{{Message: msgs[0], Error: "late"}, {Message: msgs[2], Error: "nul\x00"}, {Message: msgs[1], Counted: true}}
	given := slices.Clone(failures)
	require.NoError(t, batch.Fail(t.Context(), given...))

	assert.Equal(t, failures, given, "the caller's slice is left alone")
	assert.Equal(t, storekit.Settlement{
		Outcome: storekit.Failed, Messages: claimed("c", "b"), EndsClaim: true,
		Failures: []evtoutbox.Failure{{Message: msgs[2], Error: evtoutbox.CleanErrorText("nul\x00")}, failures[2]},
	}, claim.settled[1])
}

func TestBatchCanRepeatAFailedSettlement(t *testing.T) {
	claim, batch := newBatch("a")
	claim.err = errors.New("no reply")
	require.ErrorIs(t, batch.Ack(t.Context(), claimed("a")...), claim.err)
	require.ErrorIs(t, batch.Close(t.Context()), claim.err)
	claim.err = nil
	require.NoError(t, batch.Extend(t.Context()))
	require.NoError(t, batch.Ack(t.Context(), claimed("a")...))

	require.Len(t, claim.settled, 3)
	assert.False(t, claim.settled[0].InDoubt)
	assert.Equal(t, storekit.Settlement{Outcome: storekit.Published, Messages: claimed("a"), EndsClaim: true, InDoubt: true}, claim.settled[2])
}

func TestOnlyReleaseAndCloseForgiveALostClaim(t *testing.T) {
	claim, batch := newBatch("a", "b", "c", "d")
	claim.err = evtoutbox.ErrClaimLost
	msgs := batch.Messages()
	require.ErrorIs(t, batch.Extend(t.Context()), evtoutbox.ErrClaimLost)
	require.ErrorIs(t, batch.Ack(t.Context(), msgs[0]), evtoutbox.ErrClaimLost)
	require.ErrorIs(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: msgs[1]}), evtoutbox.ErrClaimLost)
	require.NoError(t, batch.Release(t.Context(), msgs[2]))
	require.NoError(t, batch.Close(t.Context()))
}

func TestBatchWritesNothingUnderAnEndedContext(t *testing.T) {
	claim, batch := newBatch("a")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, batch.Ack(ended), "there is nothing to settle")
	require.ErrorIs(t, batch.Ack(ended, claimed("a")...), context.Canceled)
	require.ErrorIs(t, batch.Extend(ended), context.Canceled)
	require.ErrorIs(t, batch.Close(ended), context.Canceled)
	assert.Equal(t, &recordingClaim{}, claim)

	require.NoError(t, batch.Close(t.Context()))
	assert.Equal(t, []storekit.Settlement{{Outcome: storekit.Released, Messages: claimed("a"), EndsClaim: true}}, claim.settled)
}

func TestUnownedBatchSettlesNothing(t *testing.T) {
	batch := storekit.Unowned("suspect")
	assert.Equal(t, claimed("suspect"), batch.Messages())
	require.ErrorIs(t, batch.Ack(t.Context(), batch.Messages()...), evtoutbox.ErrClaimLost)
	require.NoError(t, batch.Close(t.Context()))
}
