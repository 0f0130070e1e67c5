package dashboardtest

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

func (s *site) paused() []string {
	paused, err := s.store.PausedTopics(s.t.Context())
	require.NoError(s.t, err)
	return paused
}

func TestATopicThatDeliversNormallyHasARowToPause(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	s.enqueue(order("m1"))
	outboxtest.Drain(t, s.relay(s.Hooks(evtoutbox.Hooks{}), accept))
	s.follow(target(t, s.get("topics"), "pause"))
	assert.Equal(t, []string{"orders"}, s.paused())
}

func TestAnyTopicCanBePausedByItsName(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	for i := range 250 {
		s.enqueue(evtoutbox.Message{Topic: fmt.Sprintf("t%03d", i)})
	}
	assert.NotContains(t, s.get("topics"), "t249")
	assert.Contains(t, s.read("topics?topic=t249"), "t249 1 ")
	for _, topic := range []string{"t249", "never.seen"} {
		assert.Contains(t, s.follow(target(t, s.get("topics?topic="+topic), "pause")), topic+" paused")
	}
	assert.Equal(t, []string{"never.seen", "t249"}, s.paused())
	assert.Contains(t, s.read("topics?topic="+url.QueryEscape("t.>")), "use *, which matches dots too")
}

func TestAPatternIsSearchedPausedAndResumed(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	s.enqueue(evtoutbox.Message{ID: "paid", Topic: "orders.paid"}, evtoutbox.Message{ID: "star", Topic: "orders.*"}, evtoutbox.Message{ID: "letter", Topic: "mail"})
	assert.Regexp(t, "paid pending .* star pending", s.read("messages?topic=orders.*"))
	assert.NotContains(t, s.read("messages?topic=orders.*"), "letter")
	assert.NotContains(t, s.read(target(t, s.get("topics"), "messages?literal")), "paid", "a row's link is for its own topic")

	topics := s.follow(target(t, s.get("topics?topic=orders.*"), "pause"))
	assert.Equal(t, []string{"pattern:orders.*"}, s.paused())
	assert.Contains(t, topics, "orders.* paused pattern 2 ")
	assert.Contains(t, topics, "orders.paid paused by orders.* 1 ")
	assert.Contains(t, s.get("message?id=paid"), `data-cause="paused"`)
	s.follow(target(t, s.get(""), "resume"))
	assert.Empty(t, s.paused())

	s.follow(target(t, s.get("topics"), "pause?literal"))
	assert.Equal(t, []string{"orders.*"}, s.paused())
}

func TestAMessageBehindAPausedTopicOffersToResumeIt(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	s.enqueue(keyed("first", "ada"), evtoutbox.Message{ID: "letter", Topic: "mail", Key: "ada"})
	s.follow("pause?topic=orders")
	s.follow(target(t, s.get("message?id=letter"), "resume"))
	assert.Empty(t, s.paused())
}
