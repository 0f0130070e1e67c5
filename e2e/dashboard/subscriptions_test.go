package dashboard

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/stores/memory"
)

func TestASubscriptionIsFollowedFromAnAlertsLink(t *testing.T) {
	store, err := memory.New(memory.Config{})
	require.NoError(t, err)
	quiet := slog.New(slog.DiscardHandler)
	board, err := dashboard.New(store, dashboard.Config{Name: "shop", Actions: true, Token: token, Logger: quiet, SampleInterval: 100 * time.Millisecond})
	require.NoError(t, err)
	answer := func(err error) evtoutbox.Route {
		return evtoutbox.Route{Topic: "*", Transport: evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return err })}
	}
	relay, err := evtoutbox.NewRelay(store, nil, evtoutbox.Config{Hooks: board.Hooks(evtoutbox.Hooks{}), Logger: quiet, Subscriptions: map[string]evtoutbox.Route{
		"broker": answer(nil), "partner": answer(evtoutbox.Permanent(errors.New(`422 Unprocessable Entity: unknown currency "CHF"`))),
	}})
	require.NoError(t, err)
	require.NoError(t, relay.Subscribe(t.Context()))
	(&outbox{t: t, store: store}).enqueue(evtoutbox.Message{ID: "invoice-1", Topic: "invoices.issued", Payload: []byte(invoice)})
	outboxtest.Drain(t, relay)
	server := httptest.NewServer(http.StripPrefix("/ops", board))
	t.Cleanup(server.Close)

	// A sign-in on a subscription's page holds for the outbox's too.
	b := newBrowser(t, server.URL+"/ops/")
	b.open("subscription=partner/failures")
	b.do(chromedp.SendKeys(chromedp.CSS("[name=token]"), token))
	b.follow("main button")
	assert.Contains(t, b.text("main"), "unknown currency")
	b.inspect("subscription")
	b.follow("#subscription a")
	assert.Equal(t, "partner: 1 message is abandoned", b.text("h1"))
	b.inspect("subscriptions")
	b.open("messages?id=invoice-1")
	b.inspect("search-with-subscriptions")

	b.open("message?id=invoice-1")
	b.inspect("copies")
	b.follow("#copies a")
	b.follow("#retry")
	assert.Equal(t, "Retried 1 message.", b.text("#notice"))
	assert.Contains(t, b.text("#subscription"), "partner")
}
