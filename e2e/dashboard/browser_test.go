package dashboard

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

const patience = 90 * time.Second

func findChromium(t *testing.T) string {
	t.Helper()
	if path := os.Getenv("EVTOUTBOX_TEST_CHROMIUM"); path != "" {
		return path
	}
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const missing = "Chromium: not on PATH; install it, or set EVTOUTBOX_TEST_CHROMIUM"
	if !slices.Contains([]string{"", "0", "false"}, os.Getenv("CI")) {
		t.Fatal(missing)
	}
	report(t, "SKIPPED  "+missing)
	t.Skip(missing)
	return ""
}

// report adds a line to those that `make test` ends with.
func report(t *testing.T, line string) {
	t.Helper()
	fmt.Fprintln(os.Stderr, line)
	if path := os.Getenv("EVTOUTBOX_TEST_REPORT"); path != "" {
		file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		require.NoError(t, err)
		defer file.Close()
		fmt.Fprintln(file, line)
	}
}

// browser is one tab. Its test fails on a script's error, a breach of the content
// security policy, or a request for anything outside the dashboard.
type browser struct {
	t    *testing.T
	ctx  context.Context
	base string

	mu         sync.Mutex
	complaints []string
}

func TestMain(m *testing.M) { testkit.Main(m) }

// chromium is the one browser of all the tests. It ends with their process.
var chromium struct {
	once sync.Once
	ctx  context.Context
	err  error
}

func startChromium(path string) (context.Context, error) {
	profile, err := testkit.ScratchDir("chromium")
	if err != nil {
		return nil, err
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.UserDataDir(profile), chromedp.DisableGPU, chromedp.WindowSize(1280, 800), chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // As root, it does not start with one.
	ctx, _ := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, _ = chromedp.NewContext(ctx)
	return ctx, chromedp.Do(ctx, chromedp.Navigate("about:blank"))
}

// newBrowser opens a window that shares no cookie with another.
func newBrowser(t *testing.T, base string) *browser {
	t.Helper()
	path := findChromium(t)
	chromium.once.Do(func() { chromium.ctx, chromium.err = startChromium(path) })
	require.NoError(t, chromium.err)
	ctx, cancel := context.WithTimeout(chromium.ctx, 4*patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx, chromedp.WithNewBrowserContext(), chromedp.WithNewWindow(true))
	t.Cleanup(cancel)

	b := &browser{t: t, ctx: ctx, base: base}
	require.NoError(t, chromedp.Listen(ctx, b.watch))
	t.Cleanup(func() { assert.Empty(t, b.takeComplaints()) })
	return b
}

func (b *browser) watch(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch event := event.(type) {
	case *runtime.EventExceptionThrown:
		b.complaints = append(b.complaints, fmt.Sprintf("%s %+v", event.ExceptionDetails.Text, event.ExceptionDetails.Exception))
	case *log.EventEntryAdded:
		// The network's entries are statuses such as the sign-in page's 401.
		if event.Entry.Level == "error" && event.Entry.Source != "network" {
			b.complaints = append(b.complaints, event.Entry.Text)
		}
	case *network.EventRequestWillBeSent:
		if url := event.Request.URL; strings.HasPrefix(url, "http") && !strings.HasPrefix(url, b.base) {
			b.complaints = append(b.complaints, "asked for "+url)
		}
	}
}

func (b *browser) takeComplaints() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	complaints := b.complaints
	b.complaints = nil
	return complaints
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

func (b *browser) open(page string) {
	b.t.Helper()
	b.do(chromedp.Navigate(b.base + page))
}

// leave does something that loads another page, and waits for that.
func (b *browser) leave(step chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	_, err := chromedp.RunResponse(ctx, step)
	require.NoError(b.t, err)
}

func (b *browser) follow(selector string) {
	b.t.Helper()
	b.leave(chromedp.Click(chromedp.CSS(selector)))
}

// submit types into a field, in place of what it has, and presses Enter.
func (b *browser) submit(field, text string) {
	b.t.Helper()
	evaluate[any](b, fmt.Sprintf("document.querySelector(%q).value = ''", field))
	b.do(chromedp.SendKeys(chromedp.CSS(field), text))
	b.leave(chromedp.KeyEvent(kb.Enter))
}

func (b *browser) count(selector string) int {
	b.t.Helper()
	return evaluate[int](b, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

func evaluate[T any](b *browser, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	require.NoError(b.t, err, script)
	return value
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, fmt.Sprintf("document.querySelector(%q)?.innerText ?? ''", selector))
}

// await waits, without reloading, for an element to show the text.
func (b *browser) await(selector, want string) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); !strings.Contains(b.text(selector), want); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("%s never showed %q; the page says:\n%s", selector, want, b.text("body"))
		}
	}
}
