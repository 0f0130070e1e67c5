package dashboardtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

func TestMountsUnderAnyPrefix(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	mux := http.NewServeMux()
	mux.Handle("/ops/plain/", s)
	mux.Handle("/stripped/", http.StripPrefix("/stripped", s))
	mux.Handle("/slash/", http.StripPrefix("/slash/", s))
	mux.Handle("/bare", http.StripPrefix("/bare", s))
	mux.Handle("/bare/", http.StripPrefix("/bare", s))
	server := httptest.NewServer(mux)
	defer server.Close()

	visit := func(method, url string) (path, body string) {
		r, err := http.NewRequest(method, url, nil)
		require.NoError(t, err)
		response, err := server.Client().Do(r)
		require.NoError(t, err)
		defer response.Body.Close()
		content, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, response.StatusCode, url)
		return response.Request.URL.Path, string(content)
	}
	for _, prefix := range []string{"/ops/plain", "/stripped", "/slash", "/bare"} {
		path, body := visit(http.MethodGet, server.URL+prefix)
		require.Equal(t, prefix+"/", path)
		links := regexp.MustCompile(`(?:href|src)="([^"#]+)"`).FindAllStringSubmatch(body, -1)
		require.NotEmpty(t, links)
		for _, link := range links {
			page, relative := strings.CutPrefix(link[1], "./")
			require.True(t, relative, link[1])
			visit(http.MethodGet, server.URL+path+page)
		}
		path, _ = visit(http.MethodPost, server.URL+prefix+"/resume?topic=orders")
		assert.Equal(t, prefix+"/topics", path)
	}
}

func TestPagesSayWhatIsStuckAndWhy(t *testing.T) {
	s := newSite(t, dashboard.Config{})
	s.abandon("unknown currency", keyed("head", "order-7"), keyed("second", "order-7"), keyed("third", "order-7"))
	s.fail(errors.New("HTTP 500"), keyed("shaky", "order-8"))

	overview := s.read("")
	for _, want := range []string{"1 message is abandoned", "1 key is held", "1 message abandoned unknown currency On orders", "1 message being retried HTTP 500"} {
		assert.Contains(t, overview, want)
	}
	assert.Contains(t, s.read("topics"), "order-7 2 abandoned orders unknown currency order-8 0 retrying orders due in ")
	assert.Contains(t, s.read("topics"), "HTTP 500")
	s.enqueue(evtoutbox.Message{ID: "reminder", Topic: "orders", Key: "order-7", DeliverAfter: time.Now().Add(time.Hour)})
	line := s.read(target(t, s.get("topics"), "messages?key=order-7"))
	assert.Regexp(t, "head abandoned.*second pending.*third pending", line)
	assert.NotContains(t, line, "reminder")
	assert.Contains(t, s.read("message?id=third"), "First in line is head abandoned unknown currency")
	assert.Contains(t, s.read("message?id=shaky"), "next attempt is due in 59 min")
}

func TestALongWaitShowsWhenItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{})
		s.enqueue(evtoutbox.Message{ID: "first", Topic: "orders", Key: "k"}, evtoutbox.Message{ID: "second", Topic: "orders", Key: "k"})
		_, err := s.relay(evtoutbox.Hooks{}, func(context.Context, evtoutbox.ClaimedMessage) error {
			return evtoutbox.RetryAfter(time.Hour, evtoutbox.Unavailable(errors.New("too many")))
		}).PublishOnce(t.Context())
		require.NoError(t, err)
		for _, page := range []string{"", "failures", "topics", "message?id=first", "message?id=second"} {
			assert.Contains(t, s.read(page), "due in 1 h", page)
			assert.Contains(t, s.read(page), "too many", page)
		}
	})
}

func TestViewersShareOneReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{})
		time.Sleep(time.Hour)
		require.Zero(t, s.store.readings.Load(), "with nobody looking")

		var viewers sync.WaitGroup
		for _, page := range []string{"", "", "", "failures", "topics"} {
			viewers.Go(func() {
				for range 10 {
					assert.Equal(t, http.StatusOK, s.do(request(http.MethodGet, page, nil)).Code)
					time.Sleep(time.Second)
				}
			})
		}
		viewers.Wait()
		assert.EqualValues(t, 5, s.store.readings.Load())
	})
}

func TestKeepHistoryGivesChartsAPast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{})
		go s.KeepHistory(t.Context())
		time.Sleep(10*time.Minute + time.Second)
		assert.EqualValues(t, 21, s.store.readings.Load())
		assert.Contains(t, s.get(""), "Backlog over the last 10 min 10 s")
	})
}

func TestStoreThatCannotBeReadIsNeverShownAsHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{})
		s.store.down.Store(true)
		w := s.do(request(http.MethodGet, "", nil))
		assert.Equal(t, http.StatusServiceUnavailable, w.Code)
		assert.Contains(t, w.Body.String(), "connection refused")

		s.store.down.Store(false)
		time.Sleep(3 * time.Second)
		assert.Contains(t, s.read(""), "Nothing is stuck")

		s.store.down.Store(true)
		time.Sleep(3 * time.Second)
		assert.Contains(t, s.read(""), "read 3 s ago. There are no newer ones: connection refused ! The store cannot be read")
	})
}

func TestOldReadingIsNotPassedOffAsNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{})
		s.read("")
		time.Sleep(time.Hour)
		s.store.slow.Store(true)
		assert.Contains(t, s.read(""), "read 1 h ago. There are no newer ones: the store has not answered yet")
		time.Sleep(5 * time.Second)
		assert.Contains(t, s.read(""), "Nothing is stuck")
	})
}

func TestEstimatesAreMarked(t *testing.T) {
	for _, estimates := range []bool{false, true} {
		s := newSite(t, dashboard.Config{})
		s.abandon("broken", keyed("m1", "k"), keyed("m2", "k"), keyed("m3", "k"))
		s.store.estimates.Store(estimates)
		overview := s.read("")
		assert.Equal(t, estimates, strings.Contains(overview, "Backlog ≈2 due"))
		assert.Equal(t, estimates, strings.Contains(overview, "≈"))
		assert.NotContains(t, overview, "≈1", "abandoned messages are counted")
	}
}

func TestListIsPaged(t *testing.T) {
	s := newSite(t, dashboard.Config{})
	for i := range 60 {
		s.enqueue(order(fmt.Sprint("order-", i)), evtoutbox.Message{Topic: "mail"})
	}
	first := s.get("messages?topic=orders")
	second := s.get(target(t, first, "messages?after"))
	assert.Equal(t, 50, strings.Count(first, "./message?id="))
	assert.Equal(t, 10, strings.Count(second, "./message?id="))
	assert.Contains(t, second, "order-59")
}

func TestPayloadsAreShownFaithfully(t *testing.T) {
	for name, c := range map[string]struct{ payload, want string }{
		"JSON":       {`{"n":12345678901234567890,"s":"a\":<b>"}`, `{ "n": 12345678901234567890, "s": "a\":<b>" }`},
		"text":       {"plain <i>text</i>", "plain <i>text</i>"},
		"reordering": {"abc\u202edef", `abc\u202edef`},
		"escapes":    {"\x1b[2J", "1b 5b 32 4a"},
		"binary":     {"\xff\x00", "00000000 ff 00"},
		"empty":      {"", "The payload is empty"},
		"large":      {strings.Repeat("€", 100_000), "This is the first 64 KiB"},
		"deep":       {strings.Repeat("[", 9000) + strings.Repeat("]", 9000), "[[[]]]"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, dashboard.Config{})
			s.enqueue(evtoutbox.Message{ID: "m1", Topic: "orders", Payload: []byte(c.payload), Headers: map[string]string{"Authorization": "Basic hunter2"}})
			page := s.get("message?id=m1")
			assert.Contains(t, words(page), c.want)
			assert.NotContains(t, page, "hunter2")
			assert.Less(t, len(page), 100<<10)

			w := s.do(request(http.MethodGet, "payload?id=m1", nil))
			assert.Equal(t, c.payload, w.Body.String())
			assert.Equal(t, "application/octet-stream", w.Header().Get("Content-Type"))
		})
	}
}
