package bundled_test

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIndependentOfADestinationThatBreaksLater(t *testing.T) {
	t.Parallel()
	store := filled(t, sqliteURL(t))
	orders, bills, mail := newEndpoint(t, 0), newEndpoint(t, 0), newEndpoint(t, 0)
	file := fileOf(t, fmt.Sprintf("routes: [{topic: orders, transport: %q}, {topic: bills, transport: %q}, {topic: mail, transport: %q}]",
		orders.URL, bills.URL, mail.URL))
	relay := start(t, "relay", "--store", store, "--config", file, "--poll", "20ms", "--listen", anyPort)
	oneEach := func() {
		filled(t, store, `{"topic":"mail","payload":1}`, `{"topic":"orders","payload":1}`, `{"topic":"bills","payload":1}`)
	}
	oneEach()
	relay.until(func() bool { return orders.has(1)() && bills.has(1)() && mail.has(1)() })
	relay.serves("readyz", http.StatusOK, "^ready")

	mail.refusal.Store(http.StatusServiceUnavailable)
	oneEach()
	relay.serves("readyz", http.StatusServiceUnavailable, `^not ready\noutbox outbox: route "mail" `+regexp.QuoteMeta(mail.URL)+`.*503.*\n$`)
	oneEach()
	relay.until(func() bool { return orders.has(3)() && bills.has(3)() })
	assert.Len(t, mail.requests(), 1)

	mail.refusal.Store(0)
	relay.until(mail.has(3))
	relay.serves("readyz", http.StatusOK, "^ready")
	relay.stop()
}
