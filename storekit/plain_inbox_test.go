package storekit_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

func TestPlainInboxLeavesConnectionsForTheRelay(t *testing.T) {
	inbox, err := storekit.NewInbox[struct{}](nil, storekit.Config{})
	require.NoError(t, err)
	limiter, limited := evtoutbox.As[evtoutbox.Limiter](inbox)
	require.True(t, limited)
	require.Equal(t, 1, limiter.MaxConcurrency())
}
