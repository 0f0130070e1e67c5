package webhook_test

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/webhook"
)

// The error is stored with the message, and shown to whoever can see the dashboard.
func TestAnEchoedRequestLeavesNoCredentialInTheError(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.Header.Get("Authorization")+" "+r.Header.Get("X-Key"), http.StatusUnauthorized)
	}))
	defer echo.Close()
	transport, err := webhook.New(nil, webhook.Config{
		URL:     strings.Replace(echo.URL, "//", "//shop:account-7@", 1),
		Headers: map[string]string{"X-Key": "account-7:hunter2"},
	})
	require.NoError(t, err)

	err = transport.Publish(t.Context(), evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: "1", Topic: "orders"}})
	require.ErrorContains(t, err, "401")
	assert.NotContains(t, err.Error(), base64.StdEncoding.EncodeToString([]byte("shop:account-7")))
	assert.NotContains(t, err.Error(), "hunter2", "a secret that begins with another")
}
