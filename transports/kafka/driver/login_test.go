package driver

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func request(t *testing.T, pairs ...string) driverkit.Request {
	address, err := driverkit.ParseURL("kafka://relay:Zq7x@127.0.0.1:1", Driver().Syntax)
	require.NoError(t, err)
	flags := map[string]string{"sasl-mechanism": "oauthbearer", "sasl-token-url": "https://127.0.0.1:1/token"}
	for i := 0; i < len(pairs); i += 2 {
		flags[pairs[i]] = pairs[i+1]
	}
	return driverkit.Request{URL: address, Flags: flags}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for flag, values := range map[string][]string{
		"kafka-compression":     {"brotli"},
		"kafka-max-batch-bytes": {"1MB", "1023", "-1", "67108865"},
		"sasl-token-url":        {"", "127.0.0.1/token", "file:///token", "https://", "https://u:Zq7x@127.0.0.1"},
		"sasl-extensions":       {"a", "a=", "auth=x", "a-b=c", "a=b\x01auth=c"},
	} {
		for _, value := range values {
			_, err := open(driverkit.TransportRequest{Request: request(t, flag, value)})
			transporttest.RequireBadSetting(t, err, flag, "must be")
			assert.NotContains(t, err.Error(), "Zq7x")
		}
	}
	_, err := login(request(t, "sasl-mechanism", "plain"))
	transporttest.RequireBadSetting(t, err, "sasl-token-url", "only for")
}

// issuer replies with the status, and numbers its tokens.
func issuer(t *testing.T) (url string, status *atomic.Int32) {
	var issued atomic.Int32
	status = new(atomic.Int32)
	status.Store(http.StatusOK)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/", r.URL.Path, "a redirect was followed")
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(int(status.Load()))
		if status.Load() == http.StatusOK {
			fmt.Fprintf(w, `{"access_token":"token-%d","expires_in":3600}`, issued.Add(1))
		} else {
			fmt.Fprint(w, `{"error":"not Zq7x","error_description":"Zq7x"}`)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, status
}

func TestLoginSendsTheTokenAndExtensions(t *testing.T) {
	url, _ := issuer(t)
	mechanism, err := login(request(t, "sasl-token-url", url, "sasl-extensions", "pool=p=1, cluster=c"))
	require.NoError(t, err)
	_, first, err := mechanism.Authenticate(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, "n,,\x01auth=Bearer token-1\x01cluster=c\x01pool=p=1\x01\x01", string(first))
}

func TestTokenIsSharedRenewedAndKeptThroughAnOutage(t *testing.T) {
	url, status := issuer(t)
	source := &tokenSource{config: clientcredentials.Config{TokenURL: url}}
	requireToken := func(want string) {
		token, err := source.get(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, token)
	}
	requireToken("token-1")
	requireToken("token-1")
	source.renewAt = time.Now()
	requireToken("token-2")
	status.Store(http.StatusServiceUnavailable)
	source.renewAt = time.Now()
	requireToken("token-2")

	source.token.Expiry = time.Now().Add(-time.Second)
	for code, isSetup := range map[int32]bool{503: false, 429: false, 401: true, 404: true, 307: true} {
		status.Store(code)
		source.renewAt = time.Now()
		_, err := source.get(t.Context())
		require.ErrorContains(t, err, fmt.Sprint("status ", code))
		assert.Equal(t, isSetup, errors.Is(err, evtoutbox.ErrSetup), code)
		assert.NotContains(t, err.Error(), "Zq7x")
	}
	status.Store(http.StatusOK)
	source.renewAt = time.Now()
	requireToken("token-3")
}
