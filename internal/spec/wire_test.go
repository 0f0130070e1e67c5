package spec

import (
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/webhook"
)

func TestWireHeadersAreThoseListed(t *testing.T) {
	msg := evtoutbox.ClaimedMessage{
		Message:   evtoutbox.Message{ID: "id", Topic: "topic", Key: "key"},
		CreatedAt: time.Date(2026, 1, 5, 10, 30, 0, 0, time.FixedZone("", 3600)),
	}
	listed := captures("(?m)^\\| `(Outbox-[^`]+)`", section(t, "### wire"))
	assert.ElementsMatch(t, listed, slices.Collect(maps.Keys(msg.WireHeaders())))
	assert.Equal(t, "2026-01-05T09:30:00.000000Z", msg.WireHeaders()["Outbox-Created-At"])
	msg.Key = ""
	assert.NotContains(t, msg.WireHeaders(), "Outbox-Key")
}

func TestWireRepliesHaveTheClassesListed(t *testing.T) {
	listed := func(class string) []string {
		return captures(`(\d{3})`, strings.Join(captures(`(?m)^\|(.*)\| `+class+` \|$`, section(t, "### wire")), ""))
	}
	permanent, unavailable := listed("Permanent"), listed("Unavailable")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.Header.Get("Outbox-Id"))
		w.WriteHeader(status)
	}))
	defer server.Close()
	transport, err := webhook.New(nil, webhook.Config{URL: server.URL})
	require.NoError(t, err)

	for status := 200; status < 600; status++ {
		id := strconv.Itoa(status)
		err := transport.Publish(t.Context(), evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: id, Topic: "topic"}})
		assert.Equal(t, status < 300, err == nil, id)
		assert.Equal(t, slices.Contains(permanent, id), errors.Is(err, evtoutbox.ErrPermanent), id)
		assert.Equal(t, slices.Contains(unavailable, id), errors.Is(err, evtoutbox.ErrUnavailable), id)
	}
}
