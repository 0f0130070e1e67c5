package bundled_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// opened is the store as a service or a relay has it.
func opened(t *testing.T, store string, settings connect.StoreSettings) *connect.Store {
	t.Helper()
	settings.URL = connect.Secret{Value: store}
	s, err := newConnector().OpenStore(settings, connect.Tune)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func claim(t *testing.T, s *connect.Store, ids ...string) evtoutbox.Batch {
	t.Helper()
	batch, err := s.Outbox.Claim(t.Context(), evtoutbox.ClaimRequest{IDs: ids, Limit: len(ids), Lease: time.Hour})
	require.NoError(t, err)
	require.Len(t, batch.Messages(), len(ids))
	return batch
}

func abandon(t *testing.T, s *connect.Store, text string, ids ...string) {
	t.Helper()
	batch := claim(t, s, ids...)
	var failures []evtoutbox.Failure
	for _, msg := range batch.Messages() {
		failures = append(failures, evtoutbox.Failure{Message: msg, Error: text, Abandon: evtoutbox.ReasonPermanent})
	}
	require.NoError(t, batch.Fail(t.Context(), failures...))
	require.NoError(t, batch.Close(t.Context()))
}

func linesOf(ids ...string) (lines []string) {
	for _, id := range ids {
		lines = append(lines, fmt.Sprintf(`{"id":%q,"topic":"orders","payload":1}`, id))
	}
	return lines
}

func numbered(prefix string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(prefix, i))
	}
	return ids
}

func listed(t *testing.T, store string, args ...string) (ids []string) {
	t.Helper()
	for line := range strings.Lines(on(t, store)(0, append([]string{"list", "--json"}, args...)...)) {
		ids = append(ids, decode[struct{ ID string }](t, line).ID)
	}
	return ids
}

// asking starts a command, waits for its question, and returns a way to say yes.
func asking(t *testing.T, args ...string) (agree func() *command) {
	keys, keyboard := io.Pipe()
	t.Cleanup(func() { _ = keyboard.Close() })
	c := startIn(t, cli.Process{Stdin: keys, StdinIsTerminal: true}, args...)
	c.prints("[y/N]")
	return func() *command {
		fmt.Fprintln(keyboard, "y")
		return c
	}
}

func TestDiscardSparesWhatChangedDuringTheQuestion(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		do := on(t, filled(t, store, linesOf("entered", "retried", "failed-anew", "reused", "same")...))
		s := opened(t, store, connect.StoreSettings{})
		abandon(t, s, "refused", "retried", "failed-anew", "reused", "same")
		byFilter := asking(t, "discard", "--store", store, "--all")
		byID := asking(t, "discard", "--store", store, "retried", "reused")

		do(0, "retry", "retried", "failed-anew")
		do(0, "discard", "reused", "--yes")
		filled(t, store, linesOf("reused")...)
		abandon(t, s, "refused", "entered", "reused")
		abandon(t, s, "another cause", "failed-anew")

		c := byFilter().exits(0)
		assert.Equal(t, "Discarded 1 message.\nLeft 3 that had changed since the count.\n", c.stdout.String())
		assert.Contains(t, c.stderr.String(), "Other messages match now, and were not touched.")
		assert.Equal(t, []string{"entered", "retried", "failed-anew", "reused"}, listed(t, store))
		assert.Contains(t, byID().exits(1).stdout.String(), "Not changed: reused: it changed after it was counted")
		assert.Equal(t, []string{"entered", "retried", "failed-anew", "reused"}, listed(t, store))
	})
}

// onWrite calls back when the command first writes some text.
type onWrite struct {
	text string
	call func()
}

func (w *onWrite) Write(p []byte) (int, error) {
	if call := w.call; call != nil && strings.Contains(string(p), w.text) {
		w.call = nil
		call()
	}
	return len(p), nil
}

func TestDiscardWithYesDoesNotChaseWhatIsAbandonedMeanwhile(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		heads := numbered("m", 501) // More than one step.
		filled(t, store, append(linesOf(heads[1:]...), `{"id":"follower","topic":"orders","key":"k","payload":1}`)...)
		filled(t, store, linesOf(heads[0])...)
		s := opened(t, store, connect.StoreSettings{})
		abandon(t, s, "refused", heads...)

		var stdout strings.Builder
		require.Zero(t, cli.Run(t.Context(), cli.Process{
			Drivers: drivers,
			Args:    []string{"discard", "--all", "--yes", "--store", store}, Getenv: func(string) string { return "" }, Stdout: &stdout,
			Stderr: &onWrite{text: "deleted an undelivered message", call: func() { abandon(t, s, "refused", "follower") }},
		}))
		assert.Equal(t, "Discarded 501 messages.\n", stdout.String())
		assert.Equal(t, []string{"follower"}, listed(t, store))
	})
}

// A repair's write can wait behind a producer that replaces the message which was listed.
func TestAStoreSparesAMessageThatTookOverAListedID(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		s := opened(t, filled(t, store, linesOf("reused", "same")...), connect.StoreSettings{})
		admin, _ := evtoutbox.As[evtoutbox.AdminStore](s.Outbox)
		before := must(admin.List(t.Context(), evtoutbox.ListRequest{Limit: 2})).Records
		inspect.CountedFrom(before...).AwaitUnique(t.Context())
		on(t, store)(0, "discard", "reused", "--yes")
		filled(t, store, linesOf("reused")...)

		assert.Equal(t, []string{"same"}, must(admin.Repair(t.Context(), evtoutbox.ActionDiscard, before...)))
		assert.Equal(t, []string{"reused"}, listed(t, store))
	})
}
