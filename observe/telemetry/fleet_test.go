package telemetry_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/telemetry"
	"github.com/evtoutbox/outbox/stores/memory"
)

const (
	liveRelays = `evtoutbox_relays{outbox="outbox"}`
	crashes    = `evtoutbox_relay_crashes{outbox="outbox"}`
)

func TestRelaysAndCrashesAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, telemetry.Config{})
		r.observe(r.store)
		assert.Subset(t, r.scrape(), map[string]float64{liveRelays: 0, crashes: 0})

		for _, record := range []evtoutbox.RelayRecord{{ID: "killed"}, {ID: "failed", Stopped: true, Error: "no table"}} {
			text, err := json.Marshal(record)
			require.NoError(t, err)
			require.NoError(t, r.store.SaveRelay(t.Context(), record.ID, text, time.Hour))
		}
		ctx, stop := context.WithCancel(t.Context())
		relay, ended := r.relay(accept), make(chan error)
		go func() { ended <- relay.Run(ctx) }()
		time.Sleep(time.Minute)
		assert.Subset(t, r.scrape(), map[string]float64{liveRelays: 1, crashes: 2})

		stop()
		require.NoError(t, <-ended)
		time.Sleep(time.Minute)
		assert.Subset(t, r.scrape(), map[string]float64{liveRelays: 0, crashes: 2}, "a stop is no crash")

		time.Sleep(15 * time.Minute)
		assert.Subset(t, r.scrape(), map[string]float64{crashes: 0})
	})
}

type fixedRegistry struct {
	*memory.Store

	stored evtoutbox.StoredRelays
	err    error
}

func (s fixedRegistry) Relays(context.Context) (evtoutbox.StoredRelays, error) {
	return s.stored, s.err
}

func TestAnUnknownFleetIsNotAnEmptyOne(t *testing.T) {
	for name, store := range map[string]fixedRegistry{
		"refused":   {err: errors.New("permission denied")},
		"read-only": {stored: evtoutbox.StoredRelays{ReadOnly: "it is a standby"}},
	} {
		r := newRig(t, telemetry.Config{})
		store.Store = r.store
		r.observe(store)
		got := r.scrape()
		assert.Subset(t, got, map[string]float64{`evtoutbox_store_up{outbox="outbox"}`: 1}, name)
		assert.NotContains(t, got, liveRelays, name)
		assert.NotContains(t, got, crashes, name)
	}
}
