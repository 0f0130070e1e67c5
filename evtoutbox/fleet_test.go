package evtoutbox_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// registryStore is a rigStore that keeps records of its relays.
type registryStore struct{ rigStore }

func (s registryStore) SaveRelay(ctx context.Context, id string, record []byte, keep time.Duration) error {
	return s.storeCall(ctx, "SaveRelay", func() error { return s.memory.SaveRelay(ctx, id, record, keep) })
}

func (s registryStore) Relays(ctx context.Context) (stored evtoutbox.StoredRelays, err error) {
	err = s.storeCall(ctx, "Relays", func() (err error) {
		stored, err = s.memory.Relays(ctx)
		return err
	})
	return stored, err
}

func (r *rig) recordedRelay(cfg config) *evtoutbox.Relay {
	r.t.Helper()
	cfg.Logger = r.logger()
	relay, err := evtoutbox.NewRelay(registryStore{rigStore{r}}, r, cfg)
	require.NoError(r.t, err)
	return relay
}

func (r *rig) fleet() evtoutbox.Fleet {
	r.t.Helper()
	admin, err := evtoutbox.NewAdmin(r.memory, evtoutbox.AdminConfig{})
	require.NoError(r.t, err)
	fleet, err := admin.Fleet(r.t.Context())
	require.NoError(r.t, err)
	return fleet
}

func (r *rig) onlyLiveRelay() evtoutbox.RelayRecord {
	r.t.Helper()
	live := r.fleet().Live
	require.Len(r.t, live, 1)
	return live[0]
}

func (r *rig) callsOf(op string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls[op]
}

func (r *rig) failStoreCalls(op string, answer func(context.Context) error) {
	r.onStoreCall(func(ctx context.Context, called string, call func() error) error {
		if called == op {
			return answer(ctx)
		}
		return call()
	})
}

func TestRecordSaysWhatTheRelayDoes(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("bad", fails(evtoutbox.Permanent(errors.New("no")))))
		began := time.Now()
		stop := r.start(r.recordedRelay(config{Name: "eu-1", Routes: []evtoutbox.Route{{Topic: "orders.*", Transport: r}}}))
		r.enqueue(append(series(30, "orders.placed", ""), message{Topic: "bad"})...)
		pass(15 * time.Second)

		relay := r.onlyLiveRelay()
		assert.Equal(t, "eu-1", relay.Name)
		assert.NotEmpty(t, relay.Version)
		assert.WithinDuration(t, began, relay.Started, 0)
		require.Len(t, relay.Routes, 2)
		assert.WithinDuration(t, began, relay.Routes[0].LastSuccess, time.Second)
		relay.Routes[0].LastSuccess = time.Time{}
		assert.Equal(t, []evtoutbox.RouteRecord{{Topic: "orders.*", Published: 30, PerSecond: 2}, {Topic: "*", Abandoned: 1}}, relay.Routes)

		stop()
		fleet := r.fleet()
		assert.Empty(t, fleet.Live)
		require.Len(t, fleet.Gone, 1)
		assert.True(t, fleet.Gone[0].Stopped)
		assert.Empty(t, fleet.Gone[0].Error)
		assert.Zero(t, fleet.LastFailure)
	})
}

func TestIdleRelayWritesAtMostOnceInTenSecondsAndReadsNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.start(r.recordedRelay(config{}))
		for range 600 {
			pass(time.Second)
			r.onlyLiveRelay()
		}
		assert.LessOrEqual(t, r.callsOf("SaveRelay"), 60)
		assert.Zero(t, r.callsOf("Relays"))
	})
}

func TestSilentRelayLeavesWithin45SecondsAndIsForgottenLater(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.start(r.recordedRelay(config{}))
		r.failStoreCalls("SaveRelay", fails(errors.New("cut off")))
		pass(45 * time.Second)
		fleet := r.fleet()
		assert.Empty(t, fleet.Live)
		require.Len(t, fleet.Gone, 1)
		assert.False(t, fleet.Gone[0].Stopped)

		pass(15 * time.Minute)
		assert.Empty(t, r.fleet().Gone)
		assert.Equal(t, 15*time.Minute+45*time.Second, time.Since(r.fleet().LastFailure))
	})
}

func TestRecordFollowsAnOutageAtOnceAndThenRests(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("t", fails(evtoutbox.Unavailable(errors.New("connection refused "+strings.Repeat("é", 2000))))))
		r.start(r.recordedRelay(config{}))
		began := time.Now()
		r.enqueue(series(5, "t", "")...)
		pass(5 * time.Second)
		outages := r.onlyLiveRelay().Outages
		require.Len(t, outages, 1)
		assert.Equal(t, "t", outages[0].Topic)
		assert.Contains(t, outages[0].Error, "connection refused")
		assert.Less(t, len(outages[0].Error), 1100)
		assert.WithinDuration(t, began, outages[0].Began, time.Second)

		r.storeCalls()
		pass(10 * time.Minute)
		assert.LessOrEqual(t, r.callsOf("SaveRelay"), 60)

		r.onPublish(nil)
		pass(6 * time.Second)
		assert.Empty(t, r.onlyLiveRelay().Outages)
	})
}

func TestRecordKeepsWhatStoppedTheRelay(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.failStoreCalls("Check", fails(fmt.Errorf("%w: no such table", evtoutbox.ErrSetup)))
		require.Error(t, r.recordedRelay(config{}).Run(t.Context()))
		gone := r.fleet().Gone
		require.Len(t, gone, 1)
		assert.Contains(t, gone[0].Error, "no such table")
	})
}

func TestRelayDeliversAndStopsWhateverBecomesOfItsRecord(t *testing.T) {
	for name, test := range map[string]struct {
		answer   func(context.Context) error
		warnings int
	}{
		"no privilege": {fails(fmt.Errorf("%w: permission denied", evtoutbox.ErrSetup)), 1},
		"no answer":    {takes(time.Hour), 0},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onStoreCall(func(ctx context.Context, op string, call func() error) error {
					if op == "SaveRelay" || op == "Relays" {
						return test.answer(ctx)
					}
					return call()
				})
				r.enqueue(series(3, "t", "")...)
				stop := r.start(r.recordedRelay(config{Rate: 100}))
				pass(100 * time.Millisecond)
				assert.Len(t, r.published(), 3)

				pass(time.Minute)
				assert.Equal(t, test.warnings, strings.Count(r.logged(), "cannot save its record"))
				stopping := time.Now()
				stop()
				assert.LessOrEqual(t, time.Since(stopping), time.Second)
			})
		})
	}
}

func TestRelayThatStopsDoesNotSayThatItStillDelivers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		stop := r.start(r.recordedRelay(config{}))
		r.failStoreCalls("SaveRelay", fails(fmt.Errorf("%w: no such table", evtoutbox.ErrSetup)))
		stop()
		assert.Equal(t, 2, r.callsOf("SaveRelay"))
		assert.NotContains(t, r.logged(), "cannot save its record")
	})
}

func TestLiveRelaysShareARate(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		perSecond := func() float64 {
			pass(3 * time.Second) // For the relays to count each other.
			before := len(r.published())
			pass(20 * time.Second)
			return float64(len(r.published())-before) / 20
		}
		r.enqueue(series(5000, "t", "")...)
		r.start(r.recordedRelay(config{Rate: 30}))
		assert.InDelta(t, 30, perSecond(), 1)
		assert.True(t, r.onlyLiveRelay().Routes[0].Limited)

		stopSecond := r.start(r.recordedRelay(config{Rate: 30}))
		stopThird := r.start(r.recordedRelay(config{Rate: 30}))
		assert.InDelta(t, 30, perSecond(), 1)

		stopSecond()
		stopThird()
		assert.InDelta(t, 30, perSecond(), 1)
	})
}

// leaveRecord saves the last record of a relay with a rate of 30 that lived so long, and was killed.
func (r *rig) leaveRecord(name string, lived time.Duration) {
	r.t.Helper()
	record, err := json.Marshal(evtoutbox.RelayRecord{
		ID: name, Name: name, Started: time.Now().Add(-lived), Reported: time.Now(), Routes: []evtoutbox.RouteRecord{{Topic: "*", Rate: 30}},
	})
	require.NoError(r.t, err)
	require.NoError(r.t, r.memory.SaveRelay(r.t.Context(), name, record, time.Hour))
}

func TestACrashLoopTakesAboutOneShareOfARate(t *testing.T) {
	for _, test := range []struct {
		host          string
		period, lived time.Duration
	}{
		{"other", 500 * time.Millisecond, 0},
		{"other", 3 * time.Second, 2 * time.Second},
		{"other", 10 * time.Second, 6 * time.Second},
		{"steady", time.Second, 0},
	} {
		t.Run(fmt.Sprint(test.host, " ", test.period), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.enqueue(series(2500, "t", "")...)
				r.start(r.recordedRelay(config{Name: "steady:1", Rate: 30}))
				pid := 1
				perSecond := func() float64 {
					before := len(r.published())
					for range 30 * time.Second / test.period {
						pid++
						r.leaveRecord(fmt.Sprint(test.host, ":", pid), test.lived)
						pass(test.period)
					}
					return float64(len(r.published())-before) / 30
				}
				perSecond()
				assert.InDelta(t, 15, perSecond(), 1)
			})
		})
	}
}

func TestRelaysOnOneHostAreNotTakenForRestarts(t *testing.T) {
	for _, apart := range []time.Duration{10 * time.Millisecond, 7 * time.Second} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.enqueue(series(2500, "t", "")...)
			for pid := range 4 {
				pass(apart)
				r.start(r.recordedRelay(config{Name: fmt.Sprint("host:", pid), Rate: 30}))
			}
			pass(2 * time.Second)
			for range 10 {
				before := len(r.published())
				pass(2 * time.Second)
				assert.InDelta(t, 60, len(r.published())-before, 4)
			}
		})
	}
}

func TestRelaysOnOtherHostsKeepTheirShares(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for _, name := range []string{"a:1", "b:1"} {
			r.leaveRecord(name, 0)
			pass(6 * time.Second)
		}
		r.enqueue(series(500, "t", "")...)
		r.start(r.recordedRelay(config{Name: "c:1", Rate: 30}))
		pass(10 * time.Second)
		assert.InDelta(t, 100, len(r.published()), 3)
	})
}

func TestRecordNamesTheSubscriptions(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		relay, err := evtoutbox.NewRelay(r.memory, nil, config{
			Logger: r.logger(), Subscriptions: map[string]evtoutbox.Route{"broker": {Topic: "*", Transport: r}, "partner": {Topic: "*", Transport: r}},
		})
		require.NoError(t, err)
		require.NoError(t, relay.Subscribe(t.Context()))
		r.start(relay)
		record := r.onlyLiveRelay()
		assert.True(t, record.Copies)
		assert.Equal(t, []evtoutbox.RouteRecord{{Subscription: "broker", Topic: "*"}, {Subscription: "partner", Topic: "*"}}, record.Routes)
	})
}

func TestKeptRecordOutlastsItsRelaysAndSharesRatesAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for id, rate := range map[string]float64{"limited": 30, "not delivering": 0} {
			other, err := json.Marshal(evtoutbox.RelayRecord{ID: id, Name: "other", Routes: []evtoutbox.RouteRecord{{Topic: "*", Rate: rate}}})
			require.NoError(t, err)
			require.NoError(t, r.memory.SaveRelay(t.Context(), id, other, time.Hour))
		}
		r.enqueue(series(500, "t", "")...)
		failure := errors.New("gave up")
		rename := func(record *evtoutbox.RelayRecord) { record.Name = "kept" }
		err := evtoutbox.KeepRecord(t.Context(), r.memory, r.logger(), rename, func(ctx context.Context, changed func()) error {
			changed()
			for range 2 {
				pass(100 * time.Millisecond)
				before := len(r.published())
				running, stop := context.WithTimeout(ctx, time.Second)
				require.NoError(t, r.recordedRelay(config{Rate: 30}).Run(running))
				stop()
				assert.InDelta(t, 15, len(r.published())-before, 2)
			}
			pass(time.Minute)
			assert.Equal(t, "kept", r.onlyLiveRelay().Name)
			assert.Empty(t, r.onlyLiveRelay().Routes)
			return failure
		})
		require.ErrorIs(t, err, failure)
		gone := r.fleet().Gone
		require.Len(t, gone, 3)
		assert.Equal(t, "gave up", gone[0].Error)
	})
}

func TestFleetCorrectsClocksAndPassesOverWhatItCannotRead(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		theirs := time.Now().Add(-3 * time.Hour)
		record, err := json.Marshal(evtoutbox.RelayRecord{ID: "a", Started: theirs.Add(-time.Minute), Reported: theirs})
		require.NoError(t, err)
		require.NoError(t, r.memory.SaveRelay(t.Context(), "a", record, time.Hour))
		require.NoError(t, r.memory.SaveRelay(t.Context(), "b", []byte(`{"routes": 7}`), time.Hour))
		time.Sleep(10 * time.Second)
		synctest.Wait()
		assert.Equal(t, 70*time.Second, time.Since(r.onlyLiveRelay().Started))
	})
}
