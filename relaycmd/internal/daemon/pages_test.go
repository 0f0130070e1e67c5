package daemon

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestTheFrontPageNamesWhatCannotBeOpenedAndShowsNoSecret(t *testing.T) {
	r := newRig(t)
	r.table("unset").checkError.Store(new(fmt.Errorf("%w: the check refused %s", evtoutbox.ErrSetup, storePassword)))
	record, err := json.Marshal(evtoutbox.RelayRecord{ID: "other", Stopped: true, Error: "another program quoted " + storePassword})
	require.NoError(t, err)
	require.NoError(t, r.table("sound").SaveRelay(t.Context(), "other", record, time.Hour))
	r.start(listening + fmt.Sprintf(`outboxes:
  sound: {store: "memory://u:%s@shop", table: sound, transport: $hook/a}
  unset: {store: memory://shop, table: unset, transport: $hook/a}
  tenants: {store: "memory://u:wrong@shop", table: "t_*", transport: $hook/a}
`, storePassword))

	r.shows("/", "the check refused ***")
	r.shows("/", "look for tenants: bad set-up: the login was refused")
	r.shows("/outboxes/sound/", "another program quoted ***")
	for _, page := range []string{"/", "/outboxes/sound/", "/outboxes/unset/", "/outboxes/unset/messages"} {
		assert.NotContains(t, r.page(page), storePassword, page)
	}

	r.table("unset").checkError.Store(nil)
	r.shows("/outboxes/unset/", "Nothing is stuck")
	assert.Contains(t, r.page("/elsewhere/outboxes/sound/"), "not found")
}

func TestAPageDoesNotVisitEveryOutbox(t *testing.T) {
	r := newRig(t)
	r.table("t_1")
	r.start(listening + "store: memory://shop\ntable: t_*\ntransport: $hook/a\n")
	r.shows("/outboxes/outbox:t_1/", "Nothing is stuck")

	built := r.site.built.Load()
	r.page("/")
	assert.Same(t, built, r.site.built.Load())

	r.table("t_2")
	r.shows("/", "outbox:t_2")
}
