package interop_test

import (
	"bytes"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/webhook"
)

func message() evtoutbox.ClaimedMessage {
	return evtoutbox.ClaimedMessage{
		Message: evtoutbox.Message{
			ID: "order.42", Topic: "orders.placed", Key: "customer-7",
			Payload: []byte(`{"name": "żółć",  "total":9223372036854775807}`),
			Headers: map[string]string{"ce-subject": "42"},
		},
		CreatedAt: time.Date(2024, 3, 1, 12, 0, 0, 123456000, time.UTC),
	}
}

// endpoint returns a webhook transport, and the request that it is to send.
func endpoint(t *testing.T, secrets ...string) (*webhook.Transport, <-chan *http.Request) {
	requests := make(chan *http.Request, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		kept := r.Clone(t.Context())
		kept.Body = io.NopCloser(bytes.NewReader(body))
		requests <- kept
	}))
	t.Cleanup(server.Close)
	transport, err := webhook.New(nil, webhook.Config{URL: server.URL, Secrets: secrets})
	require.NoError(t, err)
	return transport, requests
}

func TestStandardWebhooksLibraryVerifiesEachSecret(t *testing.T) {
	secret := func(letter string) string {
		return "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32)))
	}
	transport, requests := endpoint(t, secret("n"), secret("o"))
	require.NoError(t, transport.Publish(t.Context(), message()))
	request := <-requests
	body, err := io.ReadAll(request.Body)
	require.NoError(t, err)
	verify := func(secret string, body []byte) error {
		verifier, err := standardwebhooks.NewWebhook(secret)
		require.NoError(t, err)
		return verifier.Verify(body, request.Header)
	}

	assert.NoError(t, verify(secret("n"), body))
	assert.NoError(t, verify(secret("o"), body))
	assert.Error(t, verify(secret("x"), body))
	assert.Error(t, verify(secret("n"), append(body, ' ')))
}

func TestCloudEventsSDKReadsAnEvent(t *testing.T) {
	next, requests := endpoint(t)
	transport, err := cloudevents.New(next, cloudevents.Config{Binding: cloudevents.HTTP, Source: "/shop", TypePrefix: "com.example."})
	require.NoError(t, err)
	msg := message()
	require.NoError(t, transport.Publish(t.Context(), msg))

	event, err := cehttp.NewEventFromHTTPRequest(<-requests)
	require.NoError(t, err)
	require.NoError(t, event.Validate())
	assert.Equal(t, "1.0", event.SpecVersion())
	assert.Equal(t, msg.ID, event.ID())
	assert.Equal(t, "/shop", event.Source())
	assert.Equal(t, "com.example.orders.placed", event.Type())
	assert.Equal(t, "42", event.Subject())
	assert.Equal(t, msg.CreatedAt, event.Time())
	assert.Equal(t, "application/json", event.DataContentType())
	assert.Equal(t, map[string]any{"partitionkey": msg.Key}, event.Extensions())
	assert.Equal(t, msg.Payload, event.Data())
}
