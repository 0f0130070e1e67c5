package dashboardtest

import (
	"bytes"
	"context"
	"errors"
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/stores/memory"
)

// watchedStore counts the readings of a store, and can spoil them.
type watchedStore struct {
	*memory.Store

	readings              atomic.Int64
	down, slow, estimates atomic.Bool
}

func (s *watchedStore) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	if req.By == evtoutbox.GroupByTopic {
		s.readings.Add(1)
	}
	if s.slow.Load() {
		time.Sleep(5 * time.Second)
	}
	if s.down.Load() {
		return nil, errors.New("connection refused")
	}
	groups, err := s.Store.Summarize(ctx, req)
	for i := range groups {
		groups[i].Estimated = req.Estimate && s.estimates.Load()
	}
	return groups, err
}

// site is a dashboard on a store, asked without a network.
type site struct {
	*dashboard.Dashboard

	front *dashboard.FrontPage // If it is set, it answers.

	t     testing.TB
	store *watchedStore
	log   *bytes.Buffer
}

func newSite(t *testing.T, cfg dashboard.Config) *site {
	t.Helper()
	store, err := memory.New(memory.Config{})
	require.NoError(t, err)
	s := &site{t: t, store: &watchedStore{Store: store}, log: &bytes.Buffer{}}
	cfg.Logger = slog.New(slog.NewTextHandler(s.log, nil))
	s.Dashboard, err = dashboard.New(s.store, cfg)
	require.NoError(t, err)
	return s
}

func (s *site) enqueue(msgs ...evtoutbox.Message) {
	s.t.Helper()
	tx := s.store.Begin()
	_, err := s.store.Enqueue(s.t.Context(), tx, msgs...)
	require.NoError(s.t, err)
	require.NoError(s.t, tx.Commit())
}

func newRelay(tb testing.TB, store evtoutbox.Store, hooks evtoutbox.Hooks, publish evtoutbox.TransportFunc) *evtoutbox.Relay {
	tb.Helper()
	relay, err := evtoutbox.NewRelay(store, publish, evtoutbox.Config{
		Hooks: hooks, Logger: slog.New(slog.DiscardHandler),
		Backoff: func(int) (time.Duration, bool) { return time.Hour, true },
	})
	require.NoError(tb, err)
	return relay
}

func (s *site) relay(hooks evtoutbox.Hooks, publish evtoutbox.TransportFunc) *evtoutbox.Relay {
	s.t.Helper()
	return newRelay(s.t, s.store, hooks, publish)
}

// fail enqueues the messages, and has each that is tried fail with the error.
func (s *site) fail(err error, msgs ...evtoutbox.Message) {
	s.t.Helper()
	s.enqueue(msgs...)
	outboxtest.Drain(s.t, s.relay(evtoutbox.Hooks{}, func(context.Context, evtoutbox.ClaimedMessage) error { return err }))
}

func (s *site) abandon(text string, msgs ...evtoutbox.Message) {
	s.t.Helper()
	s.fail(evtoutbox.Permanent(errors.New(text)), msgs...)
}

func (s *site) statuses(ids ...string) map[string]evtoutbox.Status {
	s.t.Helper()
	records, err := s.store.Lookup(s.t.Context(), ids...)
	require.NoError(s.t, err)
	statuses := map[string]evtoutbox.Status{}
	for _, record := range records {
		statuses[record.ID] = record.Status
	}
	return statuses
}

func request(method, page string, body io.Reader) *http.Request {
	r := httptest.NewRequest(method, "/"+strings.TrimPrefix(page, "./"), body)
	r.Host, r.RemoteAddr = "localhost:8080", "127.0.0.1:50000"
	return r
}

func (s *site) do(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	if s.front != nil {
		s.front.ServeHTTP(w, r)
	} else {
		s.ServeHTTP(w, r)
	}
	return w
}

func (s *site) post(page string) *httptest.ResponseRecorder {
	return s.do(request(http.MethodPost, page, nil))
}

// get returns the markup of a page that must be there.
func (s *site) get(page string) string {
	s.t.Helper()
	w := s.do(request(http.MethodGet, page, nil))
	require.Equal(s.t, http.StatusOK, w.Code, w.Body.String())
	return w.Body.String()
}

// read returns the words of a page.
func (s *site) read(page string) string {
	s.t.Helper()
	return words(s.get(page))
}

// await asks for a page until it is there and has the words.
func (s *site) await(page, want string) {
	s.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		w := s.do(request(http.MethodGet, page, nil))
		if w.Code == http.StatusOK && strings.Contains(words(w.Body.String()), want) {
			return
		}
		require.True(s.t, time.Now().Before(deadline), "%q is not in %s", want, words(w.Body.String()))
	}
}

var tag = regexp.MustCompile(`<[^>]*>`)

func words(markup string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(markup, ""))), " ")
}

// target returns the first address in the markup that begins with the prefix.
func target(t *testing.T, markup, prefix string) string {
	t.Helper()
	match := regexp.MustCompile(`(?:href|action)="\./(` + regexp.QuoteMeta(prefix) + `[^"]*)"`).FindStringSubmatch(markup)
	require.NotNil(t, match, "no link to %s in %s", prefix, markup)
	return html.UnescapeString(match[1])
}

func after(markup, mark string) string {
	_, rest, _ := strings.Cut(markup, mark)
	return rest
}

func order(id string) evtoutbox.Message { return evtoutbox.Message{ID: id, Topic: "orders"} }

func keyed(id, key string) evtoutbox.Message {
	return evtoutbox.Message{ID: id, Topic: "orders", Key: key}
}
