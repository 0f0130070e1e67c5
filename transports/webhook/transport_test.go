package webhook_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/webhook"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	topic  = "orders.placed"
	secret = "whsec_ZXhhbXBsZS1vbmx5LW5vdC1hLXJlYWwta2V5"
)

func serve(t testing.TB, handler http.HandlerFunc) *httptest.Server {
	endpoint := httptest.NewServer(handler)
	t.Cleanup(endpoint.Close)
	return endpoint
}

func newTransport(t testing.TB, client *http.Client, cfg webhook.Config) *webhook.Transport {
	t.Helper()
	transport, err := webhook.New(client, cfg)
	require.NoError(t, err)
	return transport
}

// post publishes one message to a new endpoint.
func post(t *testing.T, handler http.HandlerFunc) error {
	return transporttest.Publish(t, newTransport(t, nil, webhook.Config{URL: serve(t, handler).URL}), transporttest.Message(topic))
}

// inMemory returns a transport whose requests go straight to the function.
func inMemory(t *testing.T, cfg webhook.Config, handle func(*http.Request) error) *webhook.Transport {
	cfg.URL = "http://127.0.0.1"
	return newTransport(t, &http.Client{Transport: roundTripper(handle)}, cfg)
}

type roundTripper func(*http.Request) error

func (handle roundTripper) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := handle(r); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestClassifiedStatuses(t *testing.T) {
	for _, class := range []struct {
		statuses []int
		require  func(testing.TB, error, string)
	}{
		{[]int{200, 201, 202, 204, 299}, func(t testing.TB, err error, _ string) { require.NoError(t, err) }},
		{[]int{413, 422}, transporttest.RequirePermanent},
		{[]int{407, 429, 502, 503, 504, 509, 511, 521, 522, 523, 525, 526, 527, 529, 530, 599}, transporttest.RequireUnavailable},
		{[]int{304, 400, 401, 403, 404, 405, 408, 409, 410, 415, 500, 501, 520, 524, 598}, transporttest.RequirePlain},
	} {
		for _, status := range class.statuses {
			class.require(t, post(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }), strconv.Itoa(status))
		}
	}
}

func TestClassifiedRedirectIsNotDelivery(t *testing.T) {
	for _, status := range []int{301, 302, 303, 307, 308} {
		var followed atomic.Bool
		endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/login" {
				followed.Store(true)
				return
			}
			http.Redirect(w, r, "/login", status)
		})
		client := &http.Client{}
		err := transporttest.Publish(t, newTransport(t, client, webhook.Config{URL: endpoint.URL}), transporttest.Message(topic))
		transporttest.RequirePlain(t, err, "redirects are not followed")
		assert.False(t, followed.Load())
		assert.Nil(t, client.CheckRedirect, "the caller's client is left as it was")
	}
}

func TestClassifiedRetryAfter(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"7":                             7 * time.Second,
		"Mon, 01 Jan 2001 00:01:30 GMT": 90 * time.Second,
		"99999999999999999999999":       time.Hour,
		"Sun, 31 Dec 2000 00:00:00 GMT": 0,
		"-5":                            0,
		"soon":                          0,
	} {
		err := post(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", "Mon, 01 Jan 2001 00:00:00 GMT")
			w.Header().Set("Retry-After", value)
			w.WriteHeader(http.StatusTooManyRequests)
		})
		transporttest.RequireUnavailable(t, err, "429")
		var got time.Duration
		if retry, ok := errors.AsType[*evtoutbox.RetryAfterError](err); ok {
			got = retry.Delay
		}
		assert.Equal(t, want, got, value)
	}
}

func TestClassifiedNoReplyIsPlain(t *testing.T) {
	transporttest.RequirePlain(t, post(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), "no reply")

	ctx, cancel := context.WithCancel(t.Context())
	endpoint := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		cancel()
		<-r.Context().Done()
	})
	transporttest.RequirePlain(t, newTransport(t, nil, webhook.Config{URL: endpoint.URL}).Publish(ctx, transporttest.Message(topic)), "no reply")
}

func TestClassifiedFailedHandshakeIsUnavailable(t *testing.T) {
	endpoint := httptest.NewUnstartedServer(http.NotFoundHandler())
	endpoint.Config.ErrorLog = log.New(io.Discard, "", 0)
	endpoint.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	endpoint.StartTLS()
	defer endpoint.Close()
	cfg := webhook.Config{URL: endpoint.URL}

	err := transporttest.Publish(t, newTransport(t, nil, cfg), transporttest.Message(topic))
	transporttest.RequireUnavailable(t, err, "certificate")

	// The server's alert races with its close, and only the alert says why.
	withoutCertificate := newTransport(t, endpoint.Client(), cfg)
	transporttest.Eventually(t, func() bool {
		err = transporttest.Publish(t, withoutCertificate, transporttest.Message(topic))
		require.Error(t, err)
		return strings.Contains(err.Error(), "certificate required")
	})
	transporttest.RequireUnavailable(t, err, "cannot connect")
}

func TestOutageWaitingForAConnectionUsesNoBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		transport := inMemory(t, webhook.Config{MaxConnections: 1}, func(r *http.Request) error {
			requests.Add(1)
			<-r.Context().Done()
			return r.Context().Err()
		})
		publish := func(timeout time.Duration) error {
			return transporttest.PublishWithin(t, timeout, transport, transporttest.Message(topic))
		}
		first := make(chan error, 1)
		go func() { first <- publish(20 * time.Second) }()
		synctest.Wait()

		transporttest.RequireUnavailable(t, publish(10*time.Second), "all 1 connections stayed busy")
		assert.EqualValues(t, 1, requests.Load())

		transporttest.RequireUnavailable(t, publish(40*time.Second), "time left after waiting")
		assert.EqualValues(t, 2, requests.Load())
		transporttest.RequirePlain(t, <-first, "no reply")
	})
}

func TestDeclaredLimits(t *testing.T) {
	for _, c := range []struct{ configured, ofClient, hard, soft int }{
		{0, 0, 0, 64}, {200, 0, 200, 0}, {0, 8, 8, 64}, {200, 8, 8, 0}, {8, 200, 8, 0}, {0, -1, 0, 64},
	} {
		client := &http.Client{Transport: &http.Transport{MaxConnsPerHost: c.ofClient}}
		transport := newTransport(t, client, webhook.Config{URL: "http://127.0.0.1", MaxConnections: c.configured})
		assert.Equal(t, c.hard, transport.MaxConcurrency(), "%+v", c)
		assert.Equal(t, c.soft, transport.DefaultConcurrency(), "%+v", c)
	}
}

func TestReplyBodyIsBounded(t *testing.T) {
	err := post(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		for chunk := []byte(strings.Repeat("\x1b[2J\n", 1000)); ; {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	})
	transporttest.RequirePlain(t, err, `500 Internal Server Error: "\x1b[2J\n`)
	assert.Less(t, len(err.Error()), 1024)

	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	ctx := transporttest.Context(t)
	require.NoError(t, newTransport(t, nil, webhook.Config{URL: endpoint.URL}).Publish(ctx, transporttest.Message(topic)))
	assert.NoError(t, ctx.Err(), "a body that never ends must not hold the attempt to its deadline")
}

func TestErrorsShowNoSecret(t *testing.T) {
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "no "+r.RequestURI+" for "+strings.Fields(r.Header.Get("Authorization"))[1], http.StatusNotFound)
	})
	transport := newTransport(t, nil, webhook.Config{
		URL:     endpoint.URL + "/hooks/s3cret?token=s3cret",
		Headers: map[string]string{"authorization": "Bearer s3cret-token"},
	})
	err := transporttest.Publish(t, transport, transporttest.Message(topic))
	transporttest.RequirePlain(t, err, "no ***")
	assert.NotContains(t, err.Error(), "s3cret")

	endpoint.Close()
	err = transporttest.Publish(t, transport, transporttest.Message(topic))
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "s3cret")
}

func TestSignatures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := []string{strings.Repeat("n", 64), strings.Repeat("o", 24)}
		var cfg webhook.Config
		for _, key := range keys {
			cfg.Secrets = append(cfg.Secrets, "whsec_"+base64.StdEncoding.EncodeToString([]byte(key)))
		}
		var got http.Header
		transport := inMemory(t, cfg, func(r *http.Request) error { got = r.Header; return nil })
		msg := transporttest.Message(topic)
		msg.ID = "order.1%"

		for replays, id := range []string{"order%2E1%25", "order%2E1%25~replay-1"} {
			msg.Replays = replays
			time.Sleep(time.Hour)
			require.NoError(t, transporttest.Publish(t, transport, msg))

			now := strconv.FormatInt(time.Now().Unix(), 10)
			var signatures []string
			for _, key := range keys {
				mac := hmac.New(sha256.New, []byte(key))
				mac.Write([]byte(id + "." + now + "." + string(msg.Payload)))
				signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
			}
			assert.Equal(t, id, got.Get("webhook-id"))
			assert.Equal(t, now, got.Get("webhook-timestamp"))
			assert.Equal(t, strings.Join(signatures, " "), got.Get("webhook-signature"))
			assert.Equal(t, msg.ID, got.Get(evtoutbox.HeaderID))
		}
	})
}

func TestHeadersOfAMessage(t *testing.T) {
	var got http.Header
	transport := inMemory(t, webhook.Config{Headers: map[string]string{"X-Api-Key": "k"}}, func(r *http.Request) error { got = r.Header; return nil })
	publish := func(name, value string) error {
		msg := transporttest.Message(topic)
		msg.Headers = map[string]string{name: value}
		return transporttest.Publish(t, transport, msg)
	}

	for _, name := range []string{"host", "Content-Length", "transfer-encoding", "Connection", "webhook-signature", "Proxy-Authorization", "X-HTTP-Method-Override", "authorization"} {
		transporttest.RequirePermanent(t, publish(name, "x"), http.CanonicalHeaderKey(name)+`" is refused`)
	}
	transporttest.RequirePlain(t, publish("x-api-key", "x"), "configuration sets it too")
	assert.Nil(t, got, "nothing was sent")

	require.NoError(t, publish("Tenant", "7"))
	assert.Equal(t, "k", got.Get("X-Api-Key"))
	assert.Equal(t, "application/json", got.Get("Content-Type"))
	assert.NotContains(t, got, "Webhook-Signature")

	require.NoError(t, publish("content-type", "text/plain"))
	assert.Equal(t, []string{"text/plain"}, got.Values("Content-Type"))
}

func TestNewRefusesBadSetup(t *testing.T) {
	const url = "http://127.0.0.1"
	for _, c := range []struct {
		cfg         webhook.Config
		field, says string
	}{
		{webhook.Config{}, "URL", "URL"},
		{webhook.Config{URL: "ftp://127.0.0.1/s3cret"}, "URL", "URL"},
		{webhook.Config{URL: "http://u:s3cret@127.0.0.1:port"}, "URL", "URL"},
		{webhook.Config{URL: url, Secrets: []string{secret, "s3cret"}}, "Secrets", "number 2"},
		{webhook.Config{URL: url, Secrets: []string{"whsec_s3cretAA"}}, "Secrets", "24 to 64 bytes"},
		{webhook.Config{URL: url, Headers: map[string]string{"Authorization": "s3cret\n"}}, "Headers", "control character"},
		{webhook.Config{URL: url, Headers: map[string]string{"Outbox-Id": "1"}}, "Headers", "reserved"},
		{webhook.Config{URL: url, Headers: map[string]string{"host": "a"}}, "Headers", `"Host"`},
		{webhook.Config{URL: url, Headers: map[string]string{"content-type": "a"}}, "Headers", "set ContentType"},
		{webhook.Config{URL: url, ContentType: "a\nb"}, "ContentType", "ContentType"},
		{webhook.Config{URL: url, MaxConnections: -1}, "MaxConnections", "MaxConnections"},
	} {
		_, err := webhook.New(nil, c.cfg)
		transporttest.RequireBadSetting(t, err, c.field, c.says)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestAFailedReplyCarriesItsStatus(t *testing.T) {
	for _, status := range []int{http.StatusFound, http.StatusUnauthorized, http.StatusUnprocessableEntity, http.StatusServiceUnavailable} {
		endpoint := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(status)
		})
		err := transporttest.Publish(t, newTransport(t, nil, webhook.Config{URL: endpoint.URL}), transporttest.Message("orders"))
		var reply *webhook.ReplyError
		require.ErrorAs(t, err, &reply)
		assert.Equal(t, status, reply.StatusCode)
	}
}
