package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

// marked is text that would make an element, or end an attribute, if it were markup.
func marked(field string) string {
	return `"'><blink>` + field + `</blink>&amp;`
}

func TestOperatorRescuesAnAbandonedMessage(t *testing.T) {
	var mended atomic.Bool
	delivered := make(chan string, 2)
	o := startOutbox(t, dashboard.Config{Name: marked("name"), Actions: true, Token: token}, func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		if !mended.Load() {
			return evtoutbox.Permanent(errors.New(marked("error")))
		}
		delivered <- msg.ID
		return nil
	})
	b := newBrowser(t, o.url)
	shows := func(fields ...string) {
		t.Helper()
		for _, field := range fields {
			assert.Contains(t, b.text("body"), marked(field))
		}
		assert.Zero(t, evaluate[int](b, `document.querySelectorAll("blink").length`))
	}

	b.open("")
	b.do(chromedp.SendKeys(chromedp.CSS("[name=token]"), token))
	b.leave(chromedp.KeyEvent(kb.Enter))
	assert.Equal(t, "Nothing is stuck", b.text("h1"))
	assert.Equal(t, o.url, evaluate[string](b, "location.href + document.cookie"), "the token is in no address and no script's reach")

	b.do(chromedp.Focus(chromedp.CSS(".tallies a")))
	o.enqueue(
		evtoutbox.Message{
			ID: marked("id"), Topic: marked("topic"), Key: marked("key"),
			Headers: map[string]string{"note": marked("header")}, Payload: []byte(marked("payload")),
		},
		evtoutbox.Message{ID: "follower", Topic: "orders", Key: marked("key")})
	b.await("h1", "1 message is abandoned")
	b.await("#problems", marked("topic"))
	shows("name", "error", "topic")
	assert.True(t, evaluate[bool](b, `document.activeElement.matches(".tallies a")`), "an update keeps the keyboard's place")

	b.open("failures")
	shows("error", "topic")
	b.open("topics")
	shows("key", "topic", "error")
	b.open("messages?" + url.Values{"key": {marked("key")}}.Encode())
	shows("id", "topic", "key", "error")
	b.open("message?id=follower")
	shows("id", "key", "error")

	b.open("")
	b.follow("#problems h3 a")
	b.follow("#messages td a")
	shows("id", "topic", "key", "header", "payload")
	assert.Equal(t, marked("error"), b.text("#error"))
	b.follow("#discard")
	shows("id", "error")
	b.follow("#back")

	mended.Store(true)
	b.do(chromedp.Focus(chromedp.CSS("#retry")))
	b.leave(chromedp.KeyEvent(kb.Enter))
	assert.Equal(t, "Retried 1 message.", b.text("#notice"))
	b.await("main", "Delivered")
	shows("id")
	o.awaitCount(evtoutbox.StatusPending, 0)
	o.awaitCount(evtoutbox.StatusProcessing, 0)
	require.Len(t, delivered, 2)
	assert.Equal(t, []string{marked("id"), "follower"}, []string{<-delivered, <-delivered})

	b.open("")
	b.await("h1", "Nothing is stuck")
	b.follow(".tools form button")
	assert.Equal(t, "Sign in", b.text("h1"))

	// The policy is in force, and this test would have heard of a breach.
	require.Empty(t, b.takeComplaints())
	assert.False(t, evaluate[bool](b, `document.head.append(Object.assign(document.createElement("script"), {text: "window.ran = true"})), "ran" in window`))
	require.Eventually(t, func() bool { return len(b.takeComplaints()) > 0 }, patience, 10*time.Millisecond)
}

func TestOperatorDiscardsAGroup(t *testing.T) {
	o := startOutbox(t, dashboard.Config{Actions: true}, func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		return evtoutbox.Permanent(fmt.Errorf("no stream for %s", msg.Topic))
	})
	o.enqueue(evtoutbox.Message{Topic: "old"}, evtoutbox.Message{Topic: "old"}, evtoutbox.Message{Topic: "old.but.wanted"})
	o.awaitCount(evtoutbox.StatusAbandoned, 3)

	b := newBrowser(t, o.url)
	b.open("")
	b.follow(`#problems a[href*="action=discard"]`)
	assert.Equal(t, "Discard 2 messages?", b.text("h1"))
	b.follow("#confirm")
	assert.Equal(t, "Discarded 2 messages.", b.text("#notice"))
	b.await("h1", "1 message is abandoned")
	assert.Contains(t, b.text("#problems"), "no stream for old.but.wanted")

	// A page that can no longer be updated says so.
	assert.False(t, evaluate[bool](b, `document.getElementById("offline").checkVisibility()`))
	o.server.Close()
	b.await("body", "this page is out of date")
}
