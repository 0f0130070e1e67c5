package webhook_test

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/webhook"
)

// marker is in each secret and nowhere else.
const marker = "Zq7"

// errorOf returns the error of a publish, which is stored with the message and shown
// to whoever can see the dashboard.
func errorOf(t *testing.T, handler http.HandlerFunc) string {
	transport := newTransport(t, nil, webhook.Config{
		URL:     strings.Replace(serve(t, handler).URL, "//", "//shop:Zq7%2Fpw@", 1) + "/hooks/T1/Zq7path?key=Zq7%2Fkey&v=2",
		Headers: map[string]string{"X-Key": "Token Zq7/a&b", "Cookie": "theme=x; session=Zq7/c", "X-Word": "swordfish"},
		Secrets: []string{secret},
	})
	err := transporttest.Publish(t, transport, transporttest.Message(topic))
	require.Error(t, err)
	return err.Error()
}

func TestNoSpellingOfAnEchoedSecretIsInTheError(t *testing.T) {
	for name, spell := range map[string]func(string) string{
		"as it is": func(s string) string { return s },
		`\/`:       strings.NewReplacer("/", `\/`).Replace,
		`\u002f`:   strings.NewReplacer("/", `\u002f`).Replace,
		"%2F":      url.QueryEscape,
		"%2f":      strings.NewReplacer("/", "%2f").Replace,
		"HTML":     func(s string) string { return strings.ReplaceAll(html.EscapeString(s), "/", "&#x2F;") },
		"base64":   func(s string) string { return base64.RawStdEncoding.EncodeToString([]byte(s)) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, echo := range []string{
				"Zq7/pw", "shop:Zq7/pw", base64.StdEncoding.EncodeToString([]byte("shop:Zq7/pw")), "/hooks/T1/Zq7path", "Zq7path",
				"Zq7/key", "key=Zq7%2Fkey&v=2", "Token Zq7/a&b", "Zq7/a&b", "Zq7/c", "swordfish", secret, strings.TrimPrefix(secret, "whsec_"),
			} {
				text := errorOf(t, func(w http.ResponseWriter, _ *http.Request) {
					http.Error(w, "no hooks for "+spell(echo)+" in v2", http.StatusUnauthorized)
				})
				assert.Regexp(t, `401 Unauthorized: "no hooks for \*\*\* in v2"$`, text)
			}
		})
	}
}

func TestASecretThatIsCutShortIsNotInTheError(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"by the quote": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, strings.Repeat(".", 252)+`Zq7\/key`, http.StatusUnauthorized)
		},
		"by the limit on reading": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, strings.Repeat(" ", 64<<10-6)+`Zq7\u002fkey`, http.StatusUnauthorized)
		},
		"by the endpoint": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "100")
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = io.WriteString(w, "bad Zq7%2")
		},
	} {
		text := errorOf(t, handler)
		assert.Contains(t, text, "401", name)
		assert.NotContains(t, text, marker, name)
	}
}

// net/http's own errors quote what they cannot parse.
func TestASecretInAMalformedReplyIsNotInTheError(t *testing.T) {
	for _, reply := range []string{
		"HTTP/1.1 302 Found\r\nLocation: http://[login?next=%s\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: %s\r\n\r\n",
		"%s\r\n\r\n",
	} {
		text := errorOf(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprintf(conn, reply, url.QueryEscape(r.RequestURI))
		})
		assert.NotContains(t, text, marker, strconv.Quote(reply))
	}
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestASecretThatTheClientAddsIsNotInTheError(t *testing.T) {
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		echo := r.Header.Get("Authorization") + " and " + r.Header.Get("X-Key") + " for " + r.Header.Get("Outbox-Topic")
		http.Error(w, strings.ReplaceAll(echo, "/", `\/`), http.StatusUnauthorized)
	})
	client := &http.Client{Transport: roundTripperFunc(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer Zq7/oauth")
		r.Header.Set("X-Key", "Zq7/key")
		return endpoint.Client().Transport.RoundTrip(r)
	})}
	err := transporttest.Publish(t, newTransport(t, client, webhook.Config{URL: endpoint.URL}), transporttest.Message(topic))
	assert.ErrorContains(t, err, `"*** and *** for `+topic+`"`)
}

func TestACompressedReplyIsNotQuoted(t *testing.T) {
	assert.Regexp(t, "401 Unauthorized$", errorOf(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(http.StatusUnauthorized)
		packed := gzip.NewWriter(w)
		defer packed.Close()
		_, _ = io.WriteString(packed, r.RequestURI)
	}))
}
