package dashboardtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/stores/memory"
)

func newFront(t *testing.T, cfg dashboard.Config) *site {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	front, err := dashboard.NewFrontPage(cfg)
	require.NoError(t, err)
	return &site{t: t, front: front}
}

// add returns the site of a new outbox, which is only for filling it.
func (s *site) add(name string) *site {
	s.t.Helper()
	store, err := memory.New(memory.Config{})
	require.NoError(s.t, err)
	own := &site{t: s.t, store: &watchedStore{Store: store}}
	own.Dashboard, err = s.front.Add(name, own.store, "--outbox "+name)
	require.NoError(s.t, err)
	return own
}

var outboxLink = regexp.MustCompile(`(?:<h2>|<td class="lead">)<a class="mono" href="\./outboxes/([^/]*)/"`)

func listed(markup string) (names []string) {
	for _, match := range outboxLink.FindAllStringSubmatch(markup, -1) {
		names = append(names, match[1])
	}
	return names
}

func TestFrontPageHasTheWorstFirstWithCauseAndRemedy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFront(t, dashboard.Config{CommandFlags: "--config relay.yaml"})
		assert.Contains(t, s.read(""), "No outbox has been found yet")
		s.add("a-sound").fanOut(nil)
		assert.Contains(t, s.get(""), "<h1>Nothing is stuck</h1>")

		require.NoError(t, s.add("b-paused").store.SetPaused(t.Context(), "orders", true))
		s.add("c-partner").fanOut(errNoSuchAccount, order("m1"))
		s.add("d-idle").enqueue(order("m1"))
		s.add("e-down").store.down.Store(true)
		time.Sleep(time.Minute)

		page := s.get("")
		assert.Equal(t, []string{"e-down", "d-idle", "c-partner", "b-paused", "a-sound"}, listed(page))
		for _, want := range []string{
			"4 of 5 outboxes need attention", "It cannot be read: connection refused",
			"No relay is running", "evtoutbox relay --config relay.yaml --outbox d-idle",
			"no such <account>", "evtoutbox retry --config relay.yaml --outbox c-partner --subscription partner m1",
			"evtoutbox resume --config relay.yaml --outbox b-paused orders",
		} {
			assert.Contains(t, words(page), want)
		}
		assert.NotContains(t, page, "<account>")
		assert.Contains(t, s.read(target(t, page, "outboxes/c-partner/subscription=partner/message")), "no such <account>")
		assert.Equal(t, []string{"d-idle"}, listed(s.get(target(t, page, "?cause=no-relay"))))
		assert.Equal(t, []string{"c-partner", "a-sound"}, listed(s.get("?find=BROKER")), "by a subscription")
		assert.Equal(t, []string{"e-down"}, listed(s.get("?find=e*n")))
		assert.Contains(t, s.read("?find=nothing"), "No outbox matches")

		s.front.Remove("e-down")
		assert.NotContains(t, s.get(""), "e-down")
		assert.Equal(t, http.StatusNotFound, s.do(request(http.MethodGet, "outboxes/e-down/", nil)).Code)
	})
}

func TestEveryLinkUnderAFrontPageLeadsSomewhere(t *testing.T) {
	s := newFront(t, dashboard.Config{Actions: true})
	s.add("shop:t 1é").fanOut(errNoSuchAccount, keyed("a1", "k"), keyed("a2", "k"))
	s.add("outboxes").abandon("broken", order("m1"))
	s.await("", "2 of 2 outboxes need attention")
	links := regexp.MustCompile(`(?:href|src)="([^"#]+)"`)
	seen, ahead := map[string]bool{}, []*url.URL{{Path: "/ops/outboxes/"}}
	for ; len(ahead) > 0; ahead = ahead[1:] {
		require.True(t, strings.HasPrefix(ahead[0].Path, "/ops/outboxes/"), ahead[0])
		for _, link := range links.FindAllStringSubmatch(s.get(strings.TrimPrefix(ahead[0].String(), "/")), -1) {
			next, err := ahead[0].Parse(words(link[1]))
			require.NoError(t, err)
			if kind := next.Path + next.Query().Get("action"); !seen[kind] {
				seen[kind], ahead = true, append(ahead, next)
			}
		}
	}
	assert.True(t, seen["/ops/outboxes/outboxes/shop:t 1é/subscription=partner/confirmdiscard"], seen)
	assert.Contains(t, s.get("outboxes/outboxes/"), `href="../../outboxes/shop:t%201%C3%A9/"`, "one outbox links to another")
	assert.Equal(t, "./shop/", s.do(request(http.MethodGet, "outboxes/shop", nil)).Header().Get("Location"))
}

func TestNamesThatFitNoPathAreRefused(t *testing.T) {
	s := newFront(t, dashboard.Config{})
	store := s.add("sound").store
	for _, name := range []string{"", "..", "a/b", "subscription=a", "a\nb"} {
		_, err := s.front.Add(name, store, "")
		require.ErrorIs(t, err, evtoutbox.ErrSetup, name)
	}
	_, err := s.front.Add("bare", struct{ evtoutbox.Store }{store}, "")
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestOneSignInCoversEveryOutbox(t *testing.T) {
	s := newFront(t, dashboard.Config{Token: token})
	s.add("payroll").fanOut(nil)
	s.add("shop")
	const deep = "outboxes/payroll/" + partnerPages + "failures"
	for _, page := range []string{"", "outboxes/shop/", "outboxes/absent/"} {
		w := s.do(request(http.MethodGet, page, nil))
		assert.Equal(t, http.StatusUnauthorized, w.Code, page)
		assert.NotContains(t, w.Body.String(), "payroll", page)
	}
	assert.Contains(t, s.do(request(http.MethodGet, deep, nil)).Body.String(), `action="../../../sign-in"`)

	w := s.do(signInRequest(token, deep))
	assert.Equal(t, "./"+deep, w.Header().Get("Location"))
	cookie, err := http.ParseSetCookie(w.Header().Get("Set-Cookie"))
	require.NoError(t, err)
	for page, signOut := range map[string]string{"": "./", "outboxes/shop/": "../../", deep: "../../../"} {
		r := request(http.MethodGet, page, nil)
		r.AddCookie(cookie)
		assert.Contains(t, s.do(r).Body.String(), `action="`+signOut+`sign-out"`, page)
	}
	below := signInRequest(token, "")
	below.URL.Path = "/outboxes/shop/sign-in"
	assert.Empty(t, s.do(below).Header().Get("Set-Cookie"), "the one sign-out would not reach that cookie")
}

// server counts the queries of its tenants.
type server struct {
	mu                     sync.Mutex
	readings, now, busiest int
}

type tenant struct {
	*memory.Store

	server *server
	hangs  atomic.Bool
}

func (s *tenant) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	count := func(change int) {
		s.server.mu.Lock()
		defer s.server.mu.Unlock()
		if s.server.now += change; change > 0 && req.By == evtoutbox.GroupByTopic {
			s.server.readings++
		}
		s.server.busiest = max(s.server.busiest, s.server.now)
	}
	count(1)
	defer count(-1)
	if time.Sleep(5 * time.Millisecond); s.hangs.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return s.Store.Summarize(ctx, req)
}

func (s *site) addTenants(entry string, n int) (*server, []*tenant) {
	shared, tenants := new(server), make([]*tenant, n)
	for i := range tenants {
		store, err := memory.New(memory.Config{})
		require.NoError(s.t, err)
		tenants[i] = &tenant{Store: store, server: shared}
		_, err = s.front.Add(fmt.Sprint(entry, ":t", i), tenants[i], "")
		require.NoError(s.t, err)
	}
	return shared, tenants
}

func (s *server) counts() (readings, busiest int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.readings, s.busiest
}

func TestFiveHundredTenantsAreReadAFewAtATimeWhileSomeoneLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFront(t, dashboard.Config{})
		server, tenants := s.addTenants("shop", 500)
		(&site{t: t, store: &watchedStore{Store: tenants[321].Store}}).abandon("broken", order("m1"))
		time.Sleep(time.Hour)
		readings, _ := server.counts()
		require.Zero(t, readings)

		var viewers sync.WaitGroup
		for range 3 {
			viewers.Go(func() { assert.Contains(t, s.get(""), "<h1>shop:t321: Messages are abandoned</h1>") })
		}
		viewers.Wait()
		var all []string
		for page := s.get(""); ; page = s.get(target(t, after(page, `rel="next"`), "?page=")) {
			assert.Less(t, len(page), 100<<10)
			if all = append(all, listed(page)...); !strings.Contains(page, `rel="next"`) {
				break
			}
		}
		require.Len(t, all, 500)
		assert.Equal(t, []string{"shop:t321", "shop:t0", "shop:t1", "shop:t2"}, all[:4])

		time.Sleep(time.Hour)
		readings, busiest := server.counts()
		assert.Equal(t, 500, readings, "once each, for all the viewers")
		assert.LessOrEqual(t, busiest, 3)
	})
}

func TestASilentServerHoldsUpNeitherThePageNorAnotherServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFront(t, dashboard.Config{})
		silent, tenants := s.addTenants("silent", 100)
		for _, tenant := range tenants {
			tenant.hangs.Store(true)
		}
		sound, _ := s.addTenants("sound", 20)
		began := time.Now()
		page := s.read("")
		assert.Less(t, time.Since(began), 2*time.Second) // By the bubble's clock.
		assert.Contains(t, page, "still to be read")
		assert.NotContains(t, page, "Nothing is stuck")
		assert.NotContains(t, s.read("?find=sound"), "not read yet")

		for range 6 {
			time.Sleep(9 * time.Second)
			page = s.read("")
		}
		assert.Contains(t, page, "100 of 120 outboxes need attention")
		assert.Contains(t, page, "Look for a lock on its table")
		readings, _ := sound.counts()
		assert.GreaterOrEqual(t, readings, 6*20, "the sound ones were read all along")
		_, busiest := silent.counts()
		assert.LessOrEqual(t, busiest, 80)

		time.Sleep(time.Hour)
		before, _ := silent.counts()
		time.Sleep(time.Hour)
		after, _ := silent.counts()
		assert.Equal(t, before, after, "with nobody looking")
	})
}

func TestFrontPageDoesNotPassAnOldReadingOffAsSound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFront(t, dashboard.Config{})
		_, tenants := s.addTenants("shop", 1)
		assert.Contains(t, s.read(""), "Nothing is stuck")
		time.Sleep(time.Hour)
		tenants[0].hangs.Store(true)
		assert.Contains(t, s.get(""), "<h1>Reading the stores</h1>")
		time.Sleep(2 * time.Second)
		assert.Contains(t, s.read(""), "It cannot be read: the store has not answered yet")
		time.Sleep(time.Minute)
	})
}
