package dashboard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/stores/memory"
)

// unreachable is a store whose database is down.
type unreachable struct{ *memory.Store }

func (unreachable) Summarize(context.Context, evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	return nil, errors.New("dial tcp 192.0.2.7:5432: connect: connection refused")
}

func TestTheStuckOneOfFiveHundredIsFoundAndFreed(t *testing.T) {
	quiet := slog.New(slog.DiscardHandler)
	front, err := dashboard.NewFrontPage(dashboard.Config{Actions: true, Token: token, CommandFlags: "--config /etc/evtoutbox/relay.yaml", Logger: quiet})
	require.NoError(t, err)
	add := func(name string, wrap func(*memory.Store) evtoutbox.Store) *outbox {
		store, err := memory.New(memory.Config{})
		require.NoError(t, err)
		_, err = front.Add(name, wrap(store), "--outbox "+name)
		require.NoError(t, err)
		return &outbox{t: t, store: store}
	}
	tenants := make([]*outbox, 499)
	for i := range tenants {
		tenants[i] = add(fmt.Sprint("shop:tenant_", i), func(store *memory.Store) evtoutbox.Store { return store })
	}
	add("mail", func(store *memory.Store) evtoutbox.Store { return unreachable{store} })
	require.NoError(t, tenants[77].store.SetPaused(t.Context(), "invoices.issued", true))

	stuck := tenants[321]
	var mended atomic.Bool
	partner := evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		if mended.Load() {
			return nil
		}
		return refuseByTopic(ctx, msg)
	})
	relay, err := evtoutbox.NewRelay(stuck.store, nil, evtoutbox.Config{Logger: quiet, Subscriptions: map[string]evtoutbox.Route{
		"broker": {Topic: "*", Transport: &outboxtest.Transport{}}, "partner": {Topic: "*", Transport: partner},
	}})
	require.NoError(t, err)
	require.NoError(t, relay.Subscribe(t.Context()))
	stuck.enqueue(evtoutbox.Message{ID: "order-7-placed", Topic: "orders", Key: "order-7"}, evtoutbox.Message{Topic: "orders", Key: "order-7"})
	outboxtest.Drain(t, relay)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, relay.Run(t.Context())) })
	t.Cleanup(running.Wait)
	server := httptest.NewServer(http.StripPrefix("/ops", front))
	t.Cleanup(server.Close)

	b := newBrowser(t, server.URL+"/ops/")
	b.open("")
	b.submit("[name=token]", token)
	b.await("h1", "3 of 500 outboxes need attention")
	assert.Equal(t, []string{"mail", "shop:tenant_321", "shop:tenant_77"}, evaluate[[]string](b, `[...document.querySelectorAll(".outbox h2")].map(h => h.innerText)`))
	assert.Contains(t, b.text(".outbox[data-cause=blocked-key]"), "no stream for orders")
	b.inspect("front")

	b.follow("[rel=next]")
	assert.Equal(t, 100, b.count("#others tbody tr"))
	b.submit("[name=find]", "tenant_32")
	assert.Equal(t, 10, b.count("#others tbody tr"))
	b.follow(".outbox .primary")
	assert.Equal(t, "Retry 1 message?", b.text("h1"))
	b.follow("#back")
	assert.Equal(t, "tenant_32", evaluate[string](b, `document.querySelector("[name=find]").value`))
	b.follow(".outbox h2 a")
	assert.Equal(t, "partner: 1 message is abandoned", b.text("h1"))
	b.inspect("tenant")
	mended.Store(true)
	b.follow("#problems .primary")
	b.follow("#confirm")
	assert.Equal(t, "Retried 1 message.", b.text("#notice"))

	b.follow("#neighbours .mono")
	assert.Equal(t, "shop:tenant_318", b.text("#outbox"))
	b.follow("#front")
	b.follow(".outbox[data-cause=paused] button.primary")
	b.follow("#front")
	b.await("h1", "mail: The store cannot be read")
}
