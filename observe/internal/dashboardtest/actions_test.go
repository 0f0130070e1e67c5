package dashboardtest

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/stores/memory"
)

// follow makes a change, and returns the words of the page that it leads to.
func (s *site) follow(page string) string {
	s.t.Helper()
	w := s.post(page)
	require.Equal(s.t, http.StatusSeeOther, w.Code, w.Body.String())
	return s.read(w.Header().Get("Location"))
}

func TestDiscardDeletesOnlyWhatWasConfirmed(t *testing.T) {
	for name, text := range map[string]string{"short error": "timeout", "long error": strings.Repeat("é", 1500)} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, dashboard.Config{Actions: true})
			s.abandon(text+" again", order("similar"))
			s.abandon(text, order("m1"), order("m2"))

			confirmation := s.get(target(t, s.get("failures"), "confirm?action=discard"))
			assert.Contains(t, words(confirmation), "Discard 2 messages?")
			s.abandon(text, order("later"))

			assert.Contains(t, s.follow(target(t, confirmation, "repair")), "Discarded 2 messages.")
			assert.Equal(t, map[string]evtoutbox.Status{"similar": evtoutbox.StatusAbandoned, "later": evtoutbox.StatusAbandoned},
				s.statuses("similar", "m1", "m2", "later"))
			assert.Contains(t, s.log.String(), "id=m2")
		})
	}
}

func TestDiscardLeavesAMessageThatHasMovedOn(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	s.abandon("broken", order("m1"))
	discard := target(t, s.get(target(t, s.get("message?id=m1"), "confirm?action=discard")), "repair")
	s.follow(retryOne)

	assert.Contains(t, s.follow(discard), "Nothing was changed")
	assert.Equal(t, evtoutbox.StatusPending, s.statuses("m1")["m1"])
}

func TestRetryOfManyMessagesWithDistinctErrors(t *testing.T) {
	const n = 1100 // More than one step, and more groups than a summary has.
	s := newSite(t, dashboard.Config{Actions: true})
	for i := range n {
		s.enqueue(order(fmt.Sprint("m", i)))
	}
	outboxtest.Drain(t, s.relay(evtoutbox.Hooks{}, func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		return evtoutbox.Permanent(fmt.Errorf("no schema for %s", msg.ID))
	}))
	s.abandon("something else", order("other"))

	confirmation := s.get(target(t, s.get("messages?status=abandoned&error=no+schema"), "confirm?action=retry"))
	overview := s.follow(target(t, confirmation, "repair"))
	assert.Contains(t, overview, "Retried 1,100 messages.")
	assert.Contains(t, overview, "1 message is abandoned")
}

func TestPauseAndResume(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	s.enqueue(order("m1"))
	s.follow(target(t, s.get("topics"), "pause"))
	assert.Contains(t, s.read(""), `The topic "orders" is paused. 1 message has waited`)
	assert.Contains(t, s.read("message?id=m1"), "Its topic is paused")

	s.follow(target(t, s.get(""), "resume"))
	assert.Contains(t, s.read(""), "Nothing is stuck")
}

func TestSenselessRequestsChangeNothing(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	s.abandon("broken", order("m1"))
	for _, page := range []string{
		"repair", "repair?action=discard&limit=9", "repair?action=discard&status=abandoned",
		"repair?action=discard&status=abandoned&limit=-1", "repair?action=discard&status=abandoned&limit=1&id=",
		"repair?action=discard&status=abandoned&limit=1&topic=%zz", "repair?action=burn&status=abandoned&limit=1", "pause",
	} {
		assert.Equal(t, http.StatusBadRequest, s.post(page).Code, page)
	}
	for _, page := range []string{"messages?status=lost", "messages?after=nowhere", "message"} {
		assert.Equal(t, http.StatusBadRequest, s.do(request(http.MethodGet, page, nil)).Code, page)
	}
	assert.Equal(t, evtoutbox.StatusAbandoned, s.statuses("m1")["m1"])
}

// It may be a copy of one that was processed, so only its own page can retry it.
func TestRetryOfAGroupLeavesAMessageThatWasSetAside(t *testing.T) {
	inbox, err := memory.NewInbox(memory.InboxConfig{})
	require.NoError(t, err)
	arrivals, err := inbox.Receive(t.Context(), order("m1"), evtoutbox.Message{ID: "m1", Topic: "another"})
	require.NoError(t, err)
	s := &site{t: t}
	s.Dashboard, err = dashboard.New(inbox, dashboard.Config{Actions: true})
	require.NoError(t, err)

	assert.Regexp(t, "Nothing to retry .* only from its own page", s.read(retryAbandoned))
	assert.Contains(t, s.follow("repair?action=retry&status=abandoned&limit=5"), "Nothing was changed")
	assert.Contains(t, s.follow("repair?action=retry&status=abandoned&limit=1&id="+arrivals[1].ID), "Retried 1 message.")
}
