// Package registrytest has what each store's tests of its relays' records share.
package registrytest

import (
	"context"
	"log/slog"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Store is one with a registry.
type Store interface {
	evtoutbox.Store
	evtoutbox.Checker
	evtoutbox.RelayRegistry
}

// Save saves an empty record.
func Save(t *testing.T, registry evtoutbox.RelayRegistry, id string) error {
	return registry.SaveRelay(t.Context(), id, []byte("{}"), time.Hour)
}

// Read fails the test if the records cannot be read.
func Read(t *testing.T, registry evtoutbox.RelayRegistry) evtoutbox.StoredRelays {
	t.Helper()
	stored, err := registry.Relays(t.Context())
	require.NoError(t, err)
	return stored
}

// ReadError returns what reading the records fails with.
func ReadError(t *testing.T, registry evtoutbox.RelayRegistry) error {
	_, err := registry.Relays(t.Context())
	return err
}

var inBackticks = regexp.MustCompile("`([^`]+)`")

// Remedies returns what a text has in backticks, of which there must be some.
func Remedies(t *testing.T, text string) (remedies []string) {
	t.Helper()
	for _, match := range inBackticks.FindAllStringSubmatch(text, -1) {
		remedies = append(remedies, match[1])
	}
	require.NotEmpty(t, remedies, text)
	return remedies
}

// Remedy returns the last remedy of a mistake in set-up, as a log would have it.
func Remedy(t *testing.T, err error) string {
	t.Helper()
	require.ErrorIs(t, err, evtoutbox.ErrSetup)
	remedies := Remedies(t, evtoutbox.CleanErrorText(err.Error()))
	return remedies[len(remedies)-1]
}

// DeliversUnrecorded requires that the store, which has a message, passes its check, is
// refused its record, and lets a running relay deliver. It returns the refusal.
func DeliversUnrecorded(t *testing.T, store Store) error {
	t.Helper()
	require.NoError(t, store.Check(t.Context()))
	refusal := Save(t, store, "refused")
	require.ErrorIs(t, refusal, evtoutbox.ErrSetup)

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	relay, err := evtoutbox.NewRelay(store, evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error {
		stop()
		return nil
	}), evtoutbox.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	require.NoError(t, relay.Run(ctx))
	require.ErrorIs(t, ctx.Err(), context.Canceled, "nothing was delivered")
	return refusal
}
