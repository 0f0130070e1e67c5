// Package transporttest holds what the transports' own tests share.
package transporttest

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// patience bounds waits that end far sooner unless something is wrong.
const patience = time.Minute

// Context returns a context that ends only if the test is stuck.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// Message returns a small message with a new ID.
func Message(topic string) evtoutbox.ClaimedMessage {
	return evtoutbox.ClaimedMessage{
		Message:   evtoutbox.Message{ID: rand.Text(), Topic: topic, Key: "order-1", Payload: []byte(`{"total":12}`)},
		CreatedAt: time.Now(),
	}
}

// Publish makes one attempt, with all the time that it needs.
func Publish(t testing.TB, transport evtoutbox.Transport, msg evtoutbox.ClaimedMessage) error {
	return PublishWithin(t, patience, transport, msg)
}

// PublishWithin makes one attempt, with a deadline.
func PublishWithin(t testing.TB, timeout time.Duration, transport evtoutbox.Transport, msg evtoutbox.ClaimedMessage) error {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	return transport.Publish(ctx, msg)
}

// PublishEventually tries until an outage is over.
func PublishEventually(t testing.TB, transport evtoutbox.Transport, msg evtoutbox.ClaimedMessage) {
	t.Helper()
	Eventually(t, func() bool {
		err := PublishWithin(t, 5*time.Second, transport, msg)
		if err != nil {
			RequireUnavailable(t, err, "")
		}
		return err == nil
	})
}

// Eventually waits for a condition. It runs it on the test's own goroutine, so
// the condition may use require.
func Eventually(t testing.TB, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the condition never held")
	}
}

// RequirePermanent requires a permanent error that contains the text.
func RequirePermanent(t testing.TB, err error, text string) {
	t.Helper()
	require.ErrorIs(t, err, evtoutbox.ErrPermanent)
	require.ErrorContains(t, err, text)
}

// RequireUnavailable requires an outage that contains the text.
func RequireUnavailable(t testing.TB, err error, text string) {
	t.Helper()
	require.ErrorIs(t, err, evtoutbox.ErrUnavailable)
	require.NotErrorIs(t, err, evtoutbox.ErrPermanent)
	require.ErrorContains(t, err, text)
}

// RequirePlain requires an error of no class that contains the text.
func RequirePlain(t testing.TB, err error, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.NotErrorIs(t, err, evtoutbox.ErrUnavailable)
	require.NotErrorIs(t, err, evtoutbox.ErrPermanent)
}

// RequireSetup requires a set-up error that contains the text.
func RequireSetup(t testing.TB, err error, text string) {
	t.Helper()
	require.ErrorIs(t, err, evtoutbox.ErrSetup)
	require.ErrorContains(t, err, text)
}

// RequireBadSetting requires a set-up error that blames the field, and contains the text.
func RequireBadSetting(t testing.TB, err error, field, text string) {
	t.Helper()
	RequireSetup(t, err, text)
	var bad *evtoutbox.SettingError
	require.ErrorAs(t, err, &bad)
	require.Equal(t, field, bad.Field)
}
