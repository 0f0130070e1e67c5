package dashboardtest

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/stores/memory"
)

const (
	token    = "a-long-random-token"
	retryOne = "repair?action=retry&status=abandoned&id=m1&limit=1"
)

func TestBadSettingsAreRefused(t *testing.T) {
	store, err := memory.New(memory.Config{})
	require.NoError(t, err)
	for remedy, cfg := range map[string]dashboard.Config{
		"set a Token":      {Hosts: []string{"*"}},
		"no scheme, port":  {Hosts: []string{"ops.example.com:8080"}},
		"or pattern":       {Hosts: []string{"*.example.com"}},
		"trim the line's":  {Token: token + "\n"},
		"use at least 1ms": {SampleInterval: 5},
	} {
		_, err := dashboard.New(store, cfg)
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
		assert.ErrorContains(t, err, remedy)
		assert.NotContains(t, err.Error(), token)
	}
	_, err = dashboard.New(struct{ evtoutbox.Store }{store}, dashboard.Config{})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestReadOnlyByDefault(t *testing.T) {
	s := newSite(t, dashboard.Config{})
	s.abandon("it's broken", order("m1"))
	for _, page := range []string{retryOne, "repair?action=discard&status=abandoned&limit=1", "pause?topic=orders", "resume?topic=orders"} {
		assert.Equal(t, http.StatusForbidden, s.post(page).Code, page)
	}
	assert.Equal(t, evtoutbox.StatusAbandoned, s.statuses("m1")["m1"])
	for _, page := range []string{"", "failures", "topics", "messages?status=abandoned", "message?id=m1"} {
		assert.NotRegexp(t, `method="post"|\./confirm`, s.get(page), page)
	}
	assert.Contains(t, s.read(""), `evtoutbox retry --status abandoned --exact-error 'it'\''s broken'`)
	assert.Contains(t, s.read("message?id=m1"), "evtoutbox retry m1")
}

func TestHostsAndPeers(t *testing.T) {
	const here, elsewhere = "127.0.0.1:50000", "192.0.2.7:50000"
	named := dashboard.Config{Hosts: []string{"Ops.Example.com", "2001:db8::1"}}
	for _, c := range []struct {
		cfg        dashboard.Config
		host, peer string
		want       int
	}{
		{dashboard.Config{}, "localhost", here, http.StatusOK},
		{dashboard.Config{}, "127.0.0.1:8080", here, http.StatusOK},
		{dashboard.Config{}, "[::1]:8080", "[::1]:50000", http.StatusOK},
		{dashboard.Config{}, "localhost", "@", http.StatusOK},
		{dashboard.Config{}, "other.example", here, http.StatusForbidden},
		{dashboard.Config{}, "localhost.other.example", here, http.StatusForbidden},
		{dashboard.Config{}, "", here, http.StatusForbidden},
		{dashboard.Config{}, "localhost", elsewhere, http.StatusForbidden},
		{named, "ops.example.com:443", elsewhere, http.StatusOK},
		{named, "[2001:db8::1]:80", elsewhere, http.StatusOK},
		{named, "other.example", elsewhere, http.StatusForbidden},
		{dashboard.Config{Token: token}, "other.example", elsewhere, http.StatusForbidden},
		{dashboard.Config{Token: token, Hosts: []string{"*"}}, "other.example", elsewhere, http.StatusUnauthorized},
	} {
		r := request(http.MethodGet, "", nil)
		r.Host, r.RemoteAddr = c.host, c.peer
		w := newSite(t, c.cfg).do(r)
		assert.Equal(t, c.want, w.Code, "%+v", c)
		assert.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'")
		assert.NotContains(t, w.Header().Get("Content-Security-Policy"), "unsafe")
	}
}

func TestOtherSitesAreRefused(t *testing.T) {
	s := newSite(t, dashboard.Config{Actions: true})
	s.abandon("broken", order("m1"))
	send := func(method, page string, header http.Header) int {
		r := request(method, page, nil)
		r.Header = header
		return s.do(r).Code
	}
	followedLink := http.Header{"Sec-Fetch-Site": {"cross-site"}, "Sec-Fetch-Dest": {"document"}}
	for _, header := range []http.Header{
		followedLink, {"Sec-Fetch-Site": {"same-site"}}, {"Origin": {"http://localhost:9999"}}, {"Origin": {"null"}},
	} {
		assert.Equal(t, http.StatusForbidden, send(http.MethodPost, retryOne, header), header)
	}
	assert.Equal(t, http.StatusForbidden, send(http.MethodGet, "payload?id=m1", http.Header{"Sec-Fetch-Site": {"cross-site"}, "Sec-Fetch-Dest": {"script"}}))
	assert.Equal(t, http.StatusOK, send(http.MethodGet, "message?id=m1", followedLink))
	assert.Equal(t, http.StatusMethodNotAllowed, send(http.MethodGet, retryOne, followedLink))
	assert.Equal(t, evtoutbox.StatusAbandoned, s.statuses("m1")["m1"])

	assert.Equal(t, http.StatusSeeOther, send(http.MethodPost, retryOne, http.Header{"Origin": {"http://localhost:8080"}}))
	assert.Equal(t, evtoutbox.StatusPending, s.statuses("m1")["m1"])
}

func signInRequest(given, next string) *http.Request {
	r := request(http.MethodPost, "sign-in", strings.NewReader(url.Values{"token": {given}, "next": {next}}.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

func TestTokenGuardsEveryPage(t *testing.T) {
	s := newSite(t, dashboard.Config{Name: "payroll", Token: token, Actions: true})
	s.abandon("broken", order("m1"))
	for _, page := range []string{"", "failures", "topics", "messages", "message?id=m1", "payload?id=m1", "confirm?action=retry&status=abandoned", "?token=" + token} {
		r := request(http.MethodGet, page, nil)
		r.Header.Set("Authorization", "Bearer "+token[1:])
		w := s.do(r)
		assert.Equal(t, http.StatusUnauthorized, w.Code, page)
		assert.NotRegexp(t, "payroll|orders|broken|"+token, w.Body.String(), page)

		r.Header.Set("Authorization", "Bearer "+token)
		assert.Equal(t, http.StatusOK, s.do(r).Code, page)
	}
	for _, page := range []string{retryOne, "pause?topic=orders"} {
		assert.Equal(t, http.StatusUnauthorized, s.post(page).Code, page)
	}
	assert.Equal(t, evtoutbox.StatusAbandoned, s.statuses("m1")["m1"])

	w := s.do(signInRequest(token+"!", ""))
	assert.Equal(t, http.StatusUnauthorized, w.Code)
	assert.Empty(t, w.Header().Get("Set-Cookie"))
	assert.Contains(t, s.log.String(), "refused a sign-in")
	assert.NotContains(t, s.log.String()+w.Body.String(), token)
}

// The cookie's name is signed with the token, so guesses could be tried against it unseen.
func TestSigningOutTellsAStrangerNothingOfTheToken(t *testing.T) {
	s := newSite(t, dashboard.Config{Token: token})
	w := s.post("sign-out")
	assert.Equal(t, http.StatusSeeOther, w.Code)
	assert.Empty(t, w.Header().Get("Set-Cookie"))
}

func TestSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{Token: token})
		w := s.do(signInRequest(token, "message?id=m1"))
		assert.Equal(t, "./message?id=m1", w.Header().Get("Location"))
		assert.Equal(t, "./", s.do(signInRequest(token, "//other.example/")).Header().Get("Location"))
		cookie, err := http.ParseSetCookie(w.Header().Get("Set-Cookie"))
		require.NoError(t, err)
		assert.True(t, cookie.HttpOnly)
		assert.NotContains(t, cookie.Value, token)

		visit := func(s *site, value string) int {
			r := request(http.MethodGet, "", nil)
			r.AddCookie(&http.Cookie{Name: cookie.Name, Value: value})
			return s.do(r).Code
		}
		assert.Equal(t, http.StatusOK, visit(s, cookie.Value))
		assert.Equal(t, http.StatusOK, visit(newSite(t, dashboard.Config{Token: token}), cookie.Value), "on a replica")
		assert.Equal(t, http.StatusUnauthorized, visit(newSite(t, dashboard.Config{Token: "a-new-token"}), cookie.Value))
		assert.Equal(t, http.StatusUnauthorized, visit(s, "9"+cookie.Value), "with a later expiry")
		time.Sleep(13 * time.Hour)
		assert.Equal(t, http.StatusUnauthorized, visit(s, cookie.Value))
	})
}
