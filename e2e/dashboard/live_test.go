package dashboard

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

func refuseByTopic(_ context.Context, msg evtoutbox.ClaimedMessage) error {
	return evtoutbox.Permanent(errors.New("no stream for " + msg.Topic))
}

// discard is another operator's doing.
func (o *outbox) discard(filter evtoutbox.Filter) {
	o.t.Helper()
	admin, err := evtoutbox.NewAdmin(o.store, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(o.t, err)
	_, err = admin.Repair(o.t.Context(), evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: filter})
	require.NoError(o.t, err)
}

func TestAPageSaysWhenItIsHeldAndNoticesADiscard(t *testing.T) {
	o := startOutbox(t, dashboard.Config{}, refuseByTopic)
	o.enqueue(evtoutbox.Message{ID: "m1", Topic: "orders"})
	o.awaitCount(evtoutbox.StatusAbandoned, 1)
	b := newBrowser(t, o.url)
	b.open("message?id=m1")
	b.await("#live", "Live")

	evaluate[any](b, `getSelection().selectAllChildren(document.getElementById("error"))`)
	b.await("#live", "Held")
	o.discard(evtoutbox.Filter{IDs: []string{"m1"}})
	b.do(chromedp.Click(chromedp.CSS("#live")))
	b.await("#live", "Live")
	b.await("main", "This message is not in the store")
}

func TestTheKeyboardKeepsItsPlaceWhenGroupsChangeOrder(t *testing.T) {
	o := startOutbox(t, dashboard.Config{Actions: true}, refuseByTopic)
	grow := func(topic string, n int) {
		for range n {
			o.enqueue(evtoutbox.Message{Topic: topic})
		}
	}
	grow("first", 2)
	grow("second", 1)
	o.awaitCount(evtoutbox.StatusAbandoned, 3)
	b := newBrowser(t, o.url)
	b.open("failures")
	b.do(chromedp.Focus(chromedp.CSS("article .primary")))
	focused := func() string {
		return evaluate[string](b, `document.activeElement.matches(".primary") ? document.activeElement.closest("article").querySelector(".error").innerText : ""`)
	}
	require.Equal(t, "no stream for first", focused())

	grow("second", 2)
	b.await("article", "no stream for second")
	assert.Equal(t, "no stream for first", focused(), "as its group goes down")
	grow("first", 2)
	b.await("article", "no stream for first")
	assert.Equal(t, "no stream for first", focused(), "and up")

	o.discard(evtoutbox.Filter{Topic: "first"})
	b.await("article", "no stream for second")
	assert.Equal(t, "abandoned", evaluate[string](b, "document.activeElement.dataset.key ?? ''"), "when its group has gone, it is on no other's button")
}
