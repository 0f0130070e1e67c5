package dashboardtest

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

const (
	// injected is markup that no page has of itself.
	injected  = `"'><zq7x>`
	fuzzToken = "the-right-token"
)

func FuzzQueryStaysTextAndChangesNothing(f *testing.F) {
	for _, seed := range []string{
		"", "id=m1", "id=@", "status=@", "topic=@&key=@&error=@&exact=@&line=@", "after=@", "after=-1", "action=discard&id=m1", "action=@&status=abandoned", "%zz;&id=%00%ff",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, query string) {
		s := newSite(t, dashboard.Config{Actions: true})
		s.abandon("refused", order("m1"))
		for _, page := range []string{"messages", "message", "confirm", "repair"} {
			r := request(http.MethodGet, page, nil)
			r.URL.RawQuery = strings.ReplaceAll(query, "@", url.QueryEscape(injected))
			w := s.do(r)
			assert.Less(t, w.Code, http.StatusInternalServerError, page)
			assert.NotContains(t, w.Body.String(), "<zq7x", page)
		}
		assert.Equal(t, evtoutbox.StatusAbandoned, s.statuses("m1")["m1"])
	})
}

func FuzzPayloadIsShownAndDownloadedAsItIs(f *testing.F) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	for _, seed := range []string{string(everyByte), "", `{"s":"\u0000","n":9223372036854775807,"s":[1.50,"\":"]}`, "</pre>" + injected, "a\r\u202eb"} {
		f.Add([]byte(seed))
	}
	block := regexp.MustCompile(`(?s)<pre[^>]*class="[^"]*payload[^>]*>(.*?)</pre>`)
	shown := func(t *testing.T, page string) string {
		found := block.FindStringSubmatch(page)
		require.NotNil(t, found, page)
		return html.UnescapeString(tag.ReplaceAllString(found[1], ""))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		payload = payload[:min(len(payload), 8<<10)]
		s := newSite(t, dashboard.Config{})
		s.enqueue(evtoutbox.Message{ID: "m1", Topic: "orders", Payload: payload})
		assert.Equal(t, string(payload), s.get("payload?id=m1"))
		page := s.get("message?id=m1")
		assert.NotContains(t, page, "<zq7x")
		assert.NotRegexp(t, `[\x00-\x08\x0b-\x1f\x7f-\x{9f}\x{202a}-\x{202e}]`, page)
		if len(payload) == 0 {
			return
		}
		assert.Equal(t, hex.Dump(payload), shown(t, s.get("message?id=m1&view=hex")))

		var want, got bytes.Buffer
		if text := string(payload); json.Compact(&want, payload) == nil && evtoutbox.CleanErrorText(text) == text {
			require.NoError(t, json.Compact(&got, []byte(shown(t, page))))
			assert.Equal(t, want.String(), got.String(), "only the spacing differs")
		}
	})
}

func FuzzOnlyTheTokenOrItsSessionSignsIn(f *testing.F) {
	f.Add("", "", "messages?topic=a")
	f.Add("99999999999.00", "Bearer ", "//example.com/")
	f.Add("-1.", "Basic "+fuzzToken[1:], "https://example.com/?messages")
	f.Add("1", "bearer "+fuzzToken[1:], "?a=\r\nb")
	f.Fuzz(func(t *testing.T, forged, authorization, next string) {
		s := newSite(t, dashboard.Config{Token: fuzzToken})
		r := request(http.MethodPost, "sign-in", strings.NewReader(url.Values{"token": {fuzzToken}, "next": {next[:min(len(next), 1000)]}}.Encode()))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		w := s.do(r)
		assert.Regexp(t, `^\./[a-z.]*(\?[!-~]*)?$`, w.Header().Get("Location"), "it leads to a page of ours")
		session, err := http.ParseSetCookie(w.Header().Get("Set-Cookie"))
		require.NoError(t, err)

		statusWith := func(cookie, authorization string) int {
			r := request(http.MethodGet, "messages", nil)
			r.Header.Set("Cookie", session.Name+"="+cookie)
			r.Header.Set("Authorization", authorization)
			return s.do(r).Code
		}
		assert.Equal(t, http.StatusOK, statusWith(session.Value, authorization))
		if !strings.Contains(authorization, fuzzToken) {
			assert.Equal(t, http.StatusUnauthorized, statusWith(forged, authorization))
		}
		if expiry, signature, _ := strings.Cut(session.Value, "."); !strings.Contains(forged, expiry) {
			assert.Equal(t, http.StatusUnauthorized, statusWith(forged+"."+signature, ""), "a signature is good for one expiry")
		}
	})
}
