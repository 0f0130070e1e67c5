package redact_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
)

func TestASecretIsMaskedAsALogQuotesIt(t *testing.T) {
	var (
		filter redact.Filter
		log    strings.Builder
	)
	filter.Add(`open"sesame\`)
	slog.New(slog.NewTextHandler(filter.Writer(&log), nil)).Info("refused", "error", `bad token open"sesame\`)
	require.Contains(t, log.String(), `error="bad token ***"`)
}

func TestAMaskedErrorKeepsItsClass(t *testing.T) {
	var filter redact.Filter
	filter.Add("hunter2")
	err := filter.Error(evtoutbox.Permanent(errors.New("hunter2 is wrong")))
	require.EqualError(t, err, "*** is wrong")
	require.ErrorIs(t, err, evtoutbox.ErrPermanent)
	require.NoError(t, filter.Error(nil))
}
