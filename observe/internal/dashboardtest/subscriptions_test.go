package dashboardtest

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

const partnerPages = "subscription=partner/"

// fanOut copies and delivers to the subscriptions broker and partner. The partner answers with the error.
func (s *site) fanOut(partnerError error, msgs ...evtoutbox.Message) {
	s.t.Helper()
	answer := func(err error) evtoutbox.Route {
		return evtoutbox.Route{Topic: "*", Transport: evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return err })}
	}
	relay, err := evtoutbox.NewRelay(s.store, nil, evtoutbox.Config{
		Subscriptions: map[string]evtoutbox.Route{"broker": answer(nil), "partner": answer(partnerError)},
		Hooks:         s.Hooks(evtoutbox.Hooks{}), Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(s.t, err)
	require.NoError(s.t, relay.Subscribe(s.t.Context()))
	s.enqueue(msgs...)
	outboxtest.Drain(s.t, relay)
}

var errNoSuchAccount = evtoutbox.Permanent(errors.New("no such <account>"))

func TestAStuckSubscriptionIsShownAndRepaired(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true, SampleInterval: time.Millisecond})
	s.fanOut(errNoSuchAccount, keyed("a1", "ada"), keyed("a2", "ada"))

	overview := s.get("")
	assert.Contains(t, overview, "<h1>partner: 1 message is abandoned</h1>")
	assert.Regexp(t, `partner \* 1 .* 0 1 1 message is abandoned .*no such <account> broker \* 0 – 0 0 Nothing is stuck`, words(overview))
	assert.NotContains(t, overview, "<account>")
	assert.Contains(t, s.read("failures"), "no such <account>")
	assert.Contains(t, s.read(target(t, overview, partnerPages+"messages")), "a1 abandoned")
	assert.Contains(t, s.read(target(t, s.get("messages?key=ada"), partnerPages)), "a2 pending")

	message := s.get("message?id=a2")
	assert.Contains(t, words(message), "broker not stored It was delivered or discarded, or the subscription came later. partner pending It waits behind a1, which is abandoned.")
	assert.NotContains(t, message, "Replay…", "the outbox has nothing to replay")

	// A link on a subscription's page is relative to it.
	done := s.post(partnerPages + target(t, s.get(partnerPages+"message?id=a1"), "repair"))
	assert.Contains(t, s.read(partnerPages+strings.TrimPrefix(done.Header().Get("Location"), "./")), "Retried 1 message.")
	s.fanOut(nil)
	assert.Contains(t, s.read(partnerPages+"message?id=a1"), "A relay in this process published it")
	s.await("", "Nothing is stuck No message is waiting")
}

func TestALaterCopyIsFoundByItsMessagesID(t *testing.T) {
	s := newSite(t, dashboard.Config{})
	s.fanOut(errNoSuchAccount, order("a1"))
	s.fanOut(errNoSuchAccount, order("a1"))
	assert.Regexp(t, `a1 abandoned .* a1~copy-\w+ abandoned`, s.read(partnerPages+"messages?id=a1"))
	assert.Equal(t, 2, strings.Count(s.read("message?id=a1"), "partner abandoned"))
	assert.Contains(t, s.read(partnerPages+"failures"), "evtoutbox retry --subscription partner --status abandoned --exact-error")
}

func TestAPauseHoldsForOneSubscriptionOrForAll(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true, SampleInterval: time.Hour})
	s.fanOut(nil)
	paused := func() int { return strings.Count(s.read("topics"), "1 topic is paused") }
	assert.Zero(t, paused())
	s.post(partnerPages + "pause?topic=orders")
	assert.Equal(t, 1, paused())
	assert.Contains(t, s.read(""), "partner: 1 topic is paused")
	s.post("pause?topic=orders")
	assert.Equal(t, 2, paused())
	s.post("resume?topic=orders")
	assert.Zero(t, paused())
}

func TestAnOutageIsShownForItsOwnSubscription(t *testing.T) {
	s := newSite(t, dashboard.Config{})
	s.fanOut(nil)
	outage := evtoutbox.Outage{Subscription: "partner", Scope: evtoutbox.OutageOfRoute, Route: "*", Error: "connection refused", Began: time.Now()}
	s.Hooks(evtoutbox.Hooks{}).OnOutage(t.Context(), outage)
	assert.Contains(t, s.read(""), "partner: Messages cannot be delivered")
	assert.Contains(t, s.read(partnerPages), "connection refused")
	assert.NotContains(t, s.read("subscription=broker/"), "connection refused")
	outage.Ended = time.Now()
	s.Hooks(evtoutbox.Hooks{}).OnOutage(t.Context(), outage)
	assert.NotContains(t, s.read(""), "connection refused")
}

func TestASubscriptionsPagesAreGuardedLikeTheRest(t *testing.T) {
	readOnly := newSite(t, dashboard.Config{})
	readOnly.fanOut(nil)
	assert.Equal(t, http.StatusForbidden, readOnly.post(partnerPages+"pause?topic=orders").Code)
	assert.Equal(t, http.StatusNotFound, readOnly.do(request(http.MethodGet, "subscription=partnr/", nil)).Code)

	s := newSite(t, dashboard.Config{Token: "open-sesame"})
	s.fanOut(nil)
	for _, pages := range []string{partnerPages, "subscription=absent/"} {
		w := s.do(request(http.MethodGet, pages+"failures", nil))
		assert.Equal(t, http.StatusUnauthorized, w.Code)
		assert.Contains(t, w.Body.String(), `action="../sign-in"`, "the cookie must cover every page")
		assert.Contains(t, w.Body.String(), `value="`+pages+`failures"`)
	}
	for next, want := range map[string]string{partnerPages + "failures": "./" + partnerPages + "failures", "../" + partnerPages + "failures": "./"} {
		r := request(http.MethodPost, "sign-in", strings.NewReader(url.Values{"token": {"open-sesame"}, "next": {next}}.Encode()))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		assert.Equal(t, want, s.do(r).Header().Get("Location"))
	}
}
