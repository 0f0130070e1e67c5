package dashboard

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

const invoice = `{"invoice":"INV-2041","customer":{"id":8812,"country":"CH"},"currency":"CHF","lines":[{"sku":"A-17","cents":4900}],"paid":false}`

// startShop returns an outbox that has one of every trouble.
func startShop(t *testing.T, cfg dashboard.Config) *outbox {
	t.Helper()
	o := startOutbox(t, cfg, func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		switch {
		case msg.Topic == "invoices.issued":
			return evtoutbox.Permanent(errors.New(`422 Unprocessable Entity: unknown currency "CHF"`))
		case msg.Topic == "shipments.booked":
			return errors.New("500 Internal Server Error: the label printer is not responding")
		case len(msg.Topic) > 100:
			return evtoutbox.Permanent(errors.New(strings.Repeat("unbroken", 500)))
		}
		return nil
	})
	for i := range 12 {
		key := fmt.Sprint("order-", 2041+i)
		o.enqueue(evtoutbox.Message{
			ID: fmt.Sprint("invoice-", 2041+i), Topic: "invoices.issued", Key: key, Payload: []byte(invoice),
			Headers: map[string]string{"content-type": "application/json", "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"},
		}, evtoutbox.Message{Topic: "orders.paid", Key: key}, evtoutbox.Message{Topic: "orders.shipped", Key: key})
	}
	for range 3 {
		o.enqueue(evtoutbox.Message{Topic: "shipments.booked"}, evtoutbox.Message{Topic: "mail.reminder", DeliverAfter: time.Now().Add(time.Hour)})
	}
	o.awaitCount(evtoutbox.StatusAbandoned, 12)
	o.awaitCount(evtoutbox.StatusRetrying, 3)
	return o
}

func (b *browser) emulate(scheme string, width, height int64) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, height))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	require.NoError(b.t, err)
}

func (b *browser) photograph(name string, camera chromedp.Action[[]byte]) {
	b.t.Helper()
	if dir := os.Getenv("EVTOUTBOX_TEST_SCREENSHOTS"); dir != "" {
		picture, err := chromedp.Run(b.ctx, camera)
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o600))
	}
}

// inspect checks the page in both colour schemes, on a desktop and a phone.
func (b *browser) inspect(name string) {
	b.t.Helper()
	defer b.emulate("light", 1280, 800)
	backgrounds := map[string]bool{}
	for _, scheme := range []string{"light", "dark"} {
		for device, width := range map[string]int64{"desktop": 1280, "phone": 360} {
			b.emulate(scheme, width, 800)
			assert.LessOrEqual(b.t, evaluate[int64](b, "document.documentElement.scrollWidth"), width, "%s scrolls sideways on a %s", name, device)
			b.photograph(name+"-"+device+"-"+scheme, chromedp.FullScreenshot(100))
		}
		backgrounds[evaluate[string](b, "getComputedStyle(document.body).backgroundColor")] = true
	}
	assert.Len(b.t, backgrounds, 2, name)
}

func TestEveryPageFitsEveryScreen(t *testing.T) {
	o := startShop(t, dashboard.Config{Name: "shop", Actions: true, Token: token})
	b := newBrowser(t, o.url)
	b.open("")
	b.inspect("sign-in")
	b.do(chromedp.SendKeys(chromedp.CSS("[name=token]"), token))
	b.follow("main button")

	b.emulate("light", 360, 667)
	// While the failures are new, the page may lead with a finding that has no remedy yet.
	var bottom float64
	for deadline := time.Now().Add(patience); bottom == 0; time.Sleep(50 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the first finding never had a remedy:\n%s", b.text("#problems"))
		bottom = evaluate[float64](b, `document.querySelector("#problems article")?.querySelector(".primary")?.getBoundingClientRect().bottom ?? 0`)
	}
	assert.Less(t, bottom, 667.0,
		"what is stuck, why, and how to free it are on a phone's first screen")

	long := strings.Repeat("x", 255)
	o.enqueue(evtoutbox.Message{ID: long, Topic: long, Key: long, Payload: []byte(long), Headers: map[string]string{long: long}})
	o.awaitCount(evtoutbox.StatusAbandoned, 13)

	for name, page := range map[string]string{
		"overview": "", "failures": "failures", "topics": "topics?topic=orders.*", "scheduled": "messages?status=scheduled", "messages": "messages?key=order-2041",
		"abandoned": "messages?status=abandoned", "message": "message?id=invoice-2041", "hex": "message?view=hex&id=" + long,
		"gone": "message?id=unknown", "confirm": "confirm?action=discard&status=abandoned", "error": "messages?status=lost",
	} {
		b.open(page)
		b.inspect(name)
	}
}

func TestOnAPhoneTheNameShowsAndEveryErrorCanBeRead(t *testing.T) {
	const name = "payments-eu-west"
	b := newBrowser(t, startShop(t, dashboard.Config{Name: name, Token: token, CommandFlags: "--config /etc/evtoutbox/relay.yaml"}).url)
	b.open("")
	b.submit("[name=token]", token)
	assert.Contains(t, b.text("#problems"), "evtoutbox retry --config")
	b.inspect("read-only")
	b.emulate("light", 360, 667)
	assert.True(t, evaluate[bool](b, `(name => {
		const own = name.getBoundingClientRect(), tools = document.querySelector(".tools").getBoundingClientRect();
		return name.scrollWidth <= name.clientWidth && (own.right <= tools.left || own.bottom <= tools.top);
	})(document.getElementById("outbox"))`), "the name is whole, and clear of the badge")

	o := startOutbox(t, dashboard.Config{Actions: true}, func(_ context.Context, _ evtoutbox.ClaimedMessage) error {
		return evtoutbox.Permanent(errors.New(strings.Repeat("a long story, ", 60) + "the end"))
	})
	o.enqueue(evtoutbox.Message{Topic: "orders", Key: "k"}, evtoutbox.Message{ID: "follower", Topic: "orders", Key: "k"})
	o.awaitCount(evtoutbox.StatusAbandoned, 1)
	b = newBrowser(t, o.url)
	b.emulate("light", 360, 667)
	for _, page := range []string{"confirm?action=discard&status=abandoned", "messages", "topics", "message?id=follower", "", "failures"} {
		b.open(page)
		assert.NotContains(t, b.text("details.error"), "the end", page)
		b.do(chromedp.Click(chromedp.CSS("details.error summary")))
		assert.Contains(t, b.text("details.error"), "the end", page)
		assert.True(t, evaluate[bool](b, `(e => e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth)(document.querySelector("details.error"))`), page)
	}
	o.enqueue(evtoutbox.Message{Topic: "orders"})
	b.await("main", "2 messages abandoned")
	// A second key's failure may bring an outage, with an error of its own above this one.
	assert.Contains(t, b.text("[data-key=abandoned] details.error"), "the end", "an update leaves it open")
}

// TestPictureForTheReadme takes a minute, to fill the charts.
func TestPictureForTheReadme(t *testing.T) {
	if os.Getenv("EVTOUTBOX_TEST_SCREENSHOTS") == "" {
		t.Skip("EVTOUTBOX_TEST_SCREENSHOTS is not set")
	}
	began := time.Now()
	o := startShop(t, dashboard.Config{Name: "shop", Actions: true})
	b := newBrowser(t, o.url)
	b.emulate("light", 1280, 800)
	b.open("")
	for tick := 0; time.Since(began) < 59*time.Second; tick++ {
		for range int(30 + 10*math.Sin(float64(tick)/45) + 5*math.Sin(float64(tick)/13)) {
			o.enqueue(evtoutbox.Message{Topic: "orders.placed"})
		}
		if tick%9 == 0 {
			o.enqueue(evtoutbox.Message{Topic: "orders.paid", Key: "order-2041"})
		}
		time.Sleep(100 * time.Millisecond)
	}
	assert.Contains(t, b.text("#problems"), "12 messages abandoned")
	b.photograph("dashboard", chromedp.CaptureScreenshot())
}
