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
	mac := hmac.New(sha256.New, []byte(g.token))
	mac.Write([]byte("dashboard session until " + text))
	return text + "." + hex.EncodeToString(mac.Sum(nil))
}

// setCookie sets no path, so the browser takes the prefix that it used.
func (g *guard) setCookie(w http.ResponseWriter, r *http.Request, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: g.cookieName, Value: value, MaxAge: maxAge, HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}

type signInView struct {
	Next  string
	Wrong bool
}

func (d *Dashboard) signInPage(w http.ResponseWriter, r *http.Request, view signInView) error {
	w.Header().Set("WWW-Authenticate", "Bearer")
	return d.render(w, r, page{Template: "sign-in", Title: "Sign in", Status: http.StatusUnauthorized, Data: view})
}

// returnAddress is the page to show after signing in.
func returnAddress(r *http.Request, name string) string {
	if r.Method != http.MethodGet {
		return ""
	}
	if subscription, found := subscriptionIn(r.URL.Path); found {
		name = queuePrefix + subscription + "/" + name
	}
	return address(name, selectionOf(r.URL.Query()).values())
}

func (d *Dashboard) signIn(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxSignInLength)
	next := d.ownPage(r.PostFormValue("next"))
	if d.guard.token != "" {
		if !d.guard.isToken(strings.TrimSpace(r.PostFormValue("token"))) {
			d.cfg.Logger.WarnContext(r.Context(), "refused a sign-in to the dashboard", "client", r.RemoteAddr)
			return d.signInPage(w, r, signInView{Next: next, Wrong: true})
		}
		d.guard.setCookie(w, r, d.guard.session(time.Now().Add(sessionLength).Unix()), int(sessionLength.Seconds()))
	}
	redirect(w, next)
	return nil
}

func (d *Dashboard) signOut(w http.ResponseWriter, r *http.Request) error {
	d.guard.setCookie(w, r, "", -1)
	redirect(w, "")
	return nil
}

// ownPage returns the address if it is of one of our pages, or else the overview's.
func (d *Dashboard) ownPage(target string) string {
	name, query, _ := strings.Cut(target, "?")
	values, err := url.ParseQuery(query)
	subscription, inQueue := subscriptionIn(name)
	page := name
	if inQueue && (evtoutbox.Subscription{Name: subscription, Topic: "*"}).Validate() == nil {
		page = strings.TrimPrefix(name, queuePrefix+subscription+"/")
	}
	if err != nil || d.routes[page].method != http.MethodGet {
		return ""
	}
	return address(name, values)
}
