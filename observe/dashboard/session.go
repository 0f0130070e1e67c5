package dashboard

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	sessionLength   = 12 * time.Hour
	maxSignInLength = 64 << 10
)

func (g *guard) signedIn(r *http.Request) bool {
	if g.token == "" {
		return true
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") && g.isToken(token) {
		return true
	}
	for _, cookie := range r.CookiesNamed(g.cookieName) {
		text, _, _ := strings.Cut(cookie.Value, ".")
		expiry, err := strconv.ParseInt(text, 10, 64)
		if err == nil && time.Now().Unix() < expiry && hmac.Equal([]byte(cookie.Value), []byte(g.session(expiry))) {
			return true
		}
	}
	return false
}

// isToken compares hashes, so that the time it takes does not depend on the length.
func (g *guard) isToken(given string) bool {
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(g.token))
	return hmac.Equal(got[:], want[:])
}

// session is a cookie's value. It is signed with the token and does not hold it, so it
// is good on every replica until it expires or the token changes.
func (g *guard) session(expiry int64) string {
	text := strconv.FormatInt(expiry, 10)
	return text + "." + g.sign("dashboard session until "+text)
}

func (g *guard) sign(text string) string {
	mac := hmac.New(sha256.New, []byte(g.token))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

// setCookie sets no path, so the browser takes the prefix that it used.
func (g *guard) setCookie(w http.ResponseWriter, r *http.Request, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: g.cookieName, Value: value, MaxAge: maxAge, HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}

type signInView struct {
	Next string

	// Wrong says that a wrong token was given, and Dropped that a change came after the session had ended.
	Wrong, Dropped bool
}

func (s *site) signInPage(w http.ResponseWriter, r *http.Request, view signInView) error {
	w.Header().Set("WWW-Authenticate", "Bearer")
	return s.render(w, r, page{Template: "sign-in", Title: "Sign in", Status: http.StatusUnauthorized, Data: view})
}

// returnAddress is the page to show after signing in. For a change, that is where it can be asked for again.
func returnAddress(at place, query url.Values) string {
	switch {
	case at.page == "repair" && query.Has("id") && query.Get("action") == string(evtoutbox.ActionRetry):
		at.page, query = "message", url.Values{"id": query["id"]}
	case at.page == "repair":
		at.page = "confirm"
	case at.page == "pause" || at.page == "resume":
		at.page = "topics"
		if pattern, ok := evtoutbox.PausedPattern(query.Get("topic")); ok {
			query = url.Values{"topic": {pattern}}
		}
	}
	return at.address(query)
}

func (s *site) signIn(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxSignInLength)
	view := signInView{Next: s.ownPage(r.PostFormValue("next")), Dropped: r.PostFormValue("dropped") != ""}
	if s.guard.token != "" {
		if view.Wrong = !s.guard.isToken(strings.TrimSpace(r.PostFormValue("token"))); view.Wrong {
			s.cfg.Logger.WarnContext(r.Context(), "refused a sign-in to the dashboard", "client", r.RemoteAddr)
			return s.signInPage(w, r, view)
		}
		s.guard.setCookie(w, r, s.guard.session(time.Now().Add(sessionLength).Unix()), int(sessionLength.Seconds()))
	}
	redirect(w, view.Next)
	return nil
}

func (s *site) signOut(w http.ResponseWriter, r *http.Request) error {
	// The cookie's name is signed with the token, so a stranger could try guesses against it.
	if len(r.CookiesNamed(s.guard.cookieName)) > 0 {
		s.guard.setCookie(w, r, "", -1)
	}
	redirect(w, "")
	return nil
}

// ownPage returns an address from the top if it is of one of our pages, or else the first page's.
func (s *site) ownPage(target string) string {
	address, err := url.Parse("/" + target)
	if err != nil {
		return ""
	}
	at := s.placeOf(address.Path)
	if path, _, _ := strings.Cut(target, "?"); path != at.address(nil) || s.routes[at.page].method != http.MethodGet {
		return ""
	}
	return at.address(address.Query())
}
