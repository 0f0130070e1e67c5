package dashboardtest

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

// runRelay runs one until the test ends.
func runRelay(t *testing.T, store evtoutbox.Store, cfg evtoutbox.Config, publish evtoutbox.TransportFunc) {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	relay, err := evtoutbox.NewRelay(store, publish, cfg)
	require.NoError(t, err)
	ended := make(chan error)
	go func() { ended <- relay.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
}

func accept(context.Context, evtoutbox.ClaimedMessage) error { return nil }

// unrecorded is a store that keeps no record of its relays.
type unrecorded struct {
	evtoutbox.Store
	evtoutbox.AdminStore
}

// withoutRecords gives the site a dashboard on such a store, which it returns.
func (s *site) withoutRecords() evtoutbox.Store {
	store := unrecorded{s.store, s.store}
	board, err := dashboard.New(store, dashboard.Config{})
	require.NoError(s.t, err)
	s.Dashboard = board
	return store
}

// report saves a relay's record, as of now.
func (s *site) report(record evtoutbox.RelayRecord) {
	record.Reported = time.Now()
	text, err := json.Marshal(record)
	require.NoError(s.t, err)
	require.NoError(s.t, s.store.SaveRelay(s.t.Context(), record.ID, text, time.Hour))
}

func TestBacklogWithNoRelayIsPointedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{CommandFlags: `--store "$DB"`})
		s.enqueue(order("m1"))
		assert.Contains(t, s.read(""), "Nothing is stuck")
		time.Sleep(15 * time.Second)
		assert.Contains(t, s.get(""), "<h1>No relay is running</h1>")
		assert.Contains(t, s.read(""), `evtoutbox status --store "$DB" --min-relays 1`)
		assert.NotContains(t, s.read(""), "evtoutbox relay", "that needs a file")
		assert.Contains(t, s.read("message?id=m1"), "Why it waits No relay is running")
	})
}

func TestAnotherProcesssOutageIsShownWhileItLasts(t *testing.T) {
	for card, c := range map[string]struct {
		topics  []string
		failure error
	}{
		"The topic orders began to fail 10 s ago no responders 1 waiting.": {[]string{"orders"}, evtoutbox.Unavailable(errors.New("no responders"))},
		"The route * began to fail 10 s ago 401":                           {[]string{"a", "b", "c"}, errors.New("401")},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, dashboard.Config{})
			var back atomic.Bool
			runRelay(t, s.store, evtoutbox.Config{Name: "eu-<1>"}, func(context.Context, evtoutbox.ClaimedMessage) error {
				if back.Load() {
					return nil
				}
				return c.failure
			})
			for _, topic := range c.topics {
				s.enqueue(evtoutbox.Message{ID: topic, Topic: topic})
			}
			time.Sleep(10 * time.Second)
			overview := s.get("")
			assert.Contains(t, overview, "<h1>Messages cannot be delivered</h1>")
			assert.Contains(t, words(overview), "Relays 1 NameServesDeliversLast successReported eu-<1> 1 outage")
			assert.NotContains(t, overview, "eu-<1>")
			assert.Contains(t, s.read("failures"), card)
			assert.Contains(t, s.get("message?id="+c.topics[0]), `data-cause="destination-down"`)

			back.Store(true)
			time.Sleep(30 * time.Second)
			assert.Contains(t, s.read(""), "Nothing is stuck")
			assert.NotContains(t, s.read("failures"), "began to fail")
		})
	}
}

func TestHooksShowAnOutageOnceWhetherOrNotItIsRecorded(t *testing.T) {
	for _, recorded := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, dashboard.Config{})
			var store evtoutbox.Store = s.store
			if !recorded {
				store = s.withoutRecords()
			}
			runRelay(t, store, evtoutbox.Config{Hooks: s.Hooks(evtoutbox.Hooks{})}, func(context.Context, evtoutbox.ClaimedMessage) error {
				return evtoutbox.Unavailable(errors.New("no responders"))
			})
			s.enqueue(order("m1"))
			time.Sleep(10 * time.Second)
			assert.Equal(t, 1, strings.Count(s.get(""), `data-cause="destination-down"`))
			assert.Equal(t, !recorded, strings.Contains(s.read(""), "a relay in this process could not deliver"))
			assert.Equal(t, 1, strings.Count(s.read("failures"), "began to fail"))
		})
	}
}

func TestThroughputIsTheWholeFleets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{})
		for _, name := range []string{"one", "two"} {
			runRelay(t, s.store, evtoutbox.Config{Name: name}, accept)
		}
		time.Sleep(50 * time.Millisecond) // So that no message comes at the moment of a report.
		for range 400 {
			s.enqueue(order(""))
			time.Sleep(100 * time.Millisecond)
		}
		overview := s.read("")
		assert.Regexp(t, `Throughput (8|9|10|11|12)(\.\d)? a second`, overview)
		assert.Regexp(t, `Relays 2 .* one .* two `, overview)
		time.Sleep(10 * time.Second)
		assert.Contains(t, s.read(""), "Throughput 0 a second")
	})
}

func TestRatesSurviveCountersThatBeginAgainAndEndWithTheirRelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{})
		started := time.Now().Add(-time.Hour)
		after := func(pause time.Duration, route evtoutbox.RouteRecord) string {
			time.Sleep(pause)
			route.Topic = "*"
			s.report(evtoutbox.RelayRecord{ID: "r", Name: "r", Started: started, Routes: []evtoutbox.RouteRecord{route}})
			return s.get("")
		}
		// The chart's scale is the first round number above its highest point.
		scale := func(top string) string { return "Throughput over the last 1 min, on a scale up to " + top + "/s" }
		assert.Contains(t, after(0, evtoutbox.RouteRecord{Failed: 90_000}), scale("1"), "failures of long ago")
		assert.Contains(t, after(5*time.Second, evtoutbox.RouteRecord{Failed: 90_020}), scale("5"))
		assert.Contains(t, after(5*time.Second, evtoutbox.RouteRecord{Failed: 200}), scale("50"))
		assert.Contains(t, words(after(5*time.Second, evtoutbox.RouteRecord{Failed: 200, PerSecond: 7})), "Throughput 7 a second")
		time.Sleep(21 * time.Second)
		assert.Contains(t, s.read(""), "Throughput 0 a second", "it was killed")
		time.Sleep(20 * time.Second)
		assert.Contains(t, s.read(""), "None is reporting. 1 relay has ended in the last 15 minutes r fell silent 41 s ago")
	})
}

func TestHooksMeasureThroughputWhereTheStoreKeepsNoRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{})
		store := s.withoutRecords()
		assert.Contains(t, s.read(""), "Throughput – Not measured: this store keeps no record")

		var own atomic.Int64
		relay := newRelay(t, store, s.Hooks(evtoutbox.Hooks{OnPublished: func(context.Context, evtoutbox.ClaimedMessage) { own.Add(1) }}), accept)
		for range 10 {
			for range 7 {
				s.enqueue(order(""))
			}
			outboxtest.Drain(t, relay)
			time.Sleep(time.Second)
		}
		overview := s.read("")
		assert.Contains(t, overview, "Throughput 7 a second")
		assert.Contains(t, overview, "Relays in this process only")
		assert.EqualValues(t, 70, own.Load())

		time.Sleep(time.Minute)
		assert.Contains(t, s.read(""), "Throughput 0 a second")
	})
}

func TestABlockedKeyHidesNoOtherStalledTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{})
		s.abandon("broken", keyed("head", "k"), keyed("follower", "k"))
		s.enqueue(evtoutbox.Message{Topic: "mail"})
		time.Sleep(5 * time.Minute)
		s.report(evtoutbox.RelayRecord{ID: "r", Started: time.Now().Add(-time.Hour), Routes: []evtoutbox.RouteRecord{{Topic: "*"}}})
		overview := s.read("")
		assert.Contains(t, overview, `The key "k" is blocked behind the message "head"`)
		assert.Contains(t, overview, `Delivery of the topic "mail" is behind`)
	})
}

func TestASubscriptionsPagesSayThatNoRelayRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Config{})
		s.fanOut(errNoSuchAccount, keyed("a1", "ada"), keyed("a2", "ada"))
		time.Sleep(time.Minute)
		assert.Contains(t, s.get(partnerPages), "<h1>No relay is running</h1>")
		assert.Contains(t, s.read(partnerPages+"message?id=a2"), "evtoutbox retry --subscription partner a1")
	})
}
