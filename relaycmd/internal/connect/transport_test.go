package connect

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
)

func TestAFailedClientsErrorHasNoAdviceForItsMaker(t *testing.T) {
	failure := evtoutbox.BadSetup(errors.New("the connection is closed"), "keep it open")
	transport := &Transport{secrets: new(redact.Filter), inner: evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return failure })}
	require.ErrorContains(t, transport.Publish(t.Context(), evtoutbox.ClaimedMessage{}), "keep it open")

	failure = evtoutbox.ClientUnusable(failure)
	err := transport.Publish(t.Context(), evtoutbox.ClaimedMessage{})
	require.ErrorIs(t, err, evtoutbox.ErrClientUnusable)
	assert.EqualError(t, err, "the connection is closed")
}
