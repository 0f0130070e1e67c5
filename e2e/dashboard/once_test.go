package dashboard

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

// countedAfterOthers opens "Discard 3 messages?", and then has three older ones abandoned.
func countedAfterOthers(t *testing.T, scripts bool) (*outbox, *browser) {
	late := make(chan struct{})
	o := startOutbox(t, dashboard.Config{Actions: true}, func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		if msg.Topic == "older" {
			select {
			case <-late:
			case <-t.Context().Done():
			}
		}
		return evtoutbox.Permanent(errors.New("refused"))
	})
	b := newBrowser(t, o.url)
	b.open("")
	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: !scripts})
	require.NoError(t, err)
	for _, topic := range []string{"older", "counted"} {
		o.enqueue(evtoutbox.Message{Topic: topic}, evtoutbox.Message{Topic: topic}, evtoutbox.Message{Topic: topic})
	}
	o.awaitCount(evtoutbox.StatusAbandoned, 3)
	b.open("confirm?action=discard&status=abandoned")
	require.Equal(t, "Discard 3 messages?", b.text("h1"))
	close(late)
	o.awaitCount(evtoutbox.StatusAbandoned, 6)
	return o, b
}

func (b *browser) centre(selector string) (x, y float64) {
	at := evaluate[[2]float64](b, fmt.Sprintf("(box => [box.x + box.width/2, box.y + box.height/2])(document.querySelector(%q).getBoundingClientRect())", selector))
	return at[0], at[1]
}

func TestDoubleClickDiscardsOnce(t *testing.T) {
	for name, c := range map[string]struct {
		scripts  bool
		requests int32
	}{"with the script": {true, 1}, "without it": {false, 2}} {
		t.Run(name, func(t *testing.T) {
			o, b := countedAfterOthers(t, c.scripts)
			x, y := b.centre("#confirm")
			o.slow.Lock()
			answer := sync.OnceFunc(o.slow.Unlock)
			defer answer()
			b.do(chromedp.MouseClickXY(x, y))
			require.Eventually(t, func() bool { return o.repairs.Load() == 1 }, patience, 10*time.Millisecond)
			b.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
			require.Eventually(t, func() bool { return o.repairs.Load() >= c.requests }, patience, 10*time.Millisecond)
			b.leave(chromedp.Func(func(context.Context, *chromedp.Target) error {
				answer()
				return nil
			}))
			assert.Contains(t, b.text("#notice"), "Discarded 3 messages.")
			assert.Equal(t, c.requests, o.repairs.Load())

			b.leave(chromedp.Reload())
			b.open("messages")
			assert.Equal(t, 3, strings.Count(b.text("main"), "older"))
			assert.NotContains(t, b.text("main"), "counted")
		})
	}
}

// On a fast link, the second click of two lands on the page that the first has opened.
func TestSecondClickOfTwoConfirmsNothing(t *testing.T) {
	o, b := countedAfterOthers(t, true)
	evaluate[any](b, `addEventListener("submit", () => { document.title = "submitted" })`)
	x, y := b.centre("#confirm")
	b.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	assert.Equal(t, "Confirm · outbox", evaluate[string](b, "document.title"))

	b.follow("#confirm")
	assert.EqualValues(t, 1, o.repairs.Load())

	// Going back counts afresh, and does not bring back a form that has been used.
	evaluate[any](b, "history.back()")
	require.Eventually(t, func() bool {
		action, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.querySelector("#confirm:enabled")?.innerText ?? ""`))
		return action == "Discard 3 messages"
	}, patience, 50*time.Millisecond)
	b.follow("#confirm")
	assert.Equal(t, "Discarded 3 messages.", b.text("#notice"))
	o.awaitCount(evtoutbox.StatusAbandoned, 0)
}
