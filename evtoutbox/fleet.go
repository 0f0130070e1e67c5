package evtoutbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// RelayRegistry is a [Store] that keeps a record of each of its relays, so that operators
// can see why a message waits, and so that relays can share a rate limit. An outbox has one
// registry for itself and its subscriptions.
//
// Delivery never depends on the registry. A relay saves its record every 15 seconds while
// idle, every 5 while publishing, within 2 of an outage's start or end, and when it stops.
// It repeats a save that fails. If the registry's table is missing, or the caller lacks the
// privilege, the error wraps [ErrSetup] and gives the remedy.
type RelayRegistry interface {
	// SaveRelay stores the record under the ID, replacing any earlier one, with the time by
	// the store's clock. The ID is at most 64 ASCII characters, and the record is JSON text
	// of at most 1 MiB. Replacing a record is one small write, which need not be durable.
	// If the database allows, it waits for no producer's transaction and no replica, and it
	// should wake no [Listener].
	//
	// SaveRelay also deletes the other records that are older than keep, because a record
	// may quote a destination's reply. If there are none, it makes no further write.
	SaveRelay(ctx context.Context, id string, record []byte, keep time.Duration) error

	// Relays returns the newest [MaxPerRequest] records, in any order. It writes nothing.
	Relays(ctx context.Context) (StoredRelays, error)
}

// StoredRelays is what a [RelayRegistry] holds.
type StoredRelays struct {
	Relays []StoredRelay

	// ReadOnly is set if the database accepts no writes, which a relay cannot report in its
	// record. It says why, and what to do. A store that cannot tell leaves it empty.
	ReadOnly string
}

// StoredRelay is one record, as it was saved.
type StoredRelay struct {
	Record []byte

	// Age is the time since it was saved, by the store's clock.
	Age time.Duration
}

const (
	// relayLife is how long a record counts as live. It allows an idle relay to miss one
	// save.
	relayLife = 40 * time.Second
	// relayMemory is how long the record of a relay that has gone is kept, to show a crash loop.
	relayMemory = 15 * time.Minute
)

// Fleet is the relays of one outbox or inbox.
type Fleet struct {
	// Live has the relays that have reported in the last 40 seconds and have not stopped,
	// sorted by name.
	Live []RelayRecord

	// Gone has those that stopped or fell silent in the last 15 minutes, the latest first.
	Gone []RelayRecord

	// LastFailure is the time of the last report by a relay that then fell silent, or that stopped
	// with an error. It can be over 15 minutes ago, if no relay has run since to delete the record.
	LastFailure time.Time

	// ReadOnly is as in [StoredRelays].
	ReadOnly string
}

// RelayRecord is a relay's latest report on itself. It is stored as JSON.
type RelayRecord struct {
	// ID differs for each run. Name is [Config.Name], and Version is this library's.
	ID      string `json:"id"`
	Name    string `json:"name"`
	Version string `json:"version"`

	Started  time.Time `json:"started"`
	Reported time.Time `json:"reported"`

	// Stopped is true if Run has returned, and false after a crash. Error is the error that
	// Run returned, if any.
	Stopped bool   `json:"stopped,omitzero"`
	Error   string `json:"error,omitzero"`

	// Copies is true if the relay copies messages to the subscriptions.
	Copies bool `json:"copies,omitzero"`

	// Routes are in the order in which they are tried.
	Routes []RouteRecord `json:"routes"`

	// Outages has the 20 oldest open outages, without their Err.
	Outages []Outage `json:"outages,omitzero"`
}

// RouteRecord is the state of one of a relay's routes or subscriptions.
type RouteRecord struct {
	Subscription string `json:"subscription,omitzero"`
	Topic        string `json:"topic"`

	// Rate is the limit that the live relays share, or zero. Limited is true if messages were waiting for it.
	Rate    float64 `json:"rate,omitzero"`
	Limited bool    `json:"limited,omitzero"`

	// These count the outcomes that the relay has stored. They begin again when the route's settings change.
	Published int64 `json:"published"`
	Failed    int64 `json:"failed"`
	Abandoned int64 `json:"abandoned"`

	// PerSecond is the rate of publishes since the report before this one.
	PerSecond   float64   `json:"per_second"`
	LastSuccess time.Time `json:"last_success,omitzero"`
}

// Fleet returns the store's records of its relays. All times are converted to the caller's
// clock, so the relays' clocks may be wrong. If the store is not a [RelayRegistry], the
// error wraps [errors.ErrUnsupported].
func (a *Admin) Fleet(ctx context.Context) (Fleet, error) {
	registry, ok := As[RelayRegistry](a.store)
	if !ok {
		return Fleet{}, fmt.Errorf("%w: the store %T keeps no record of its relays", errors.ErrUnsupported, a.store)
	}
	return readFleet(ctx, registry)
}

func readFleet(ctx context.Context, registry RelayRegistry) (Fleet, error) {
	stored, err := registry.Relays(ctx)
	if err != nil {
		return Fleet{}, err
	}
	fleet, now := Fleet{ReadOnly: stored.ReadOnly}, time.Now()
	for _, row := range stored.Relays {
		var record RelayRecord
		if json.Unmarshal(row.Record, &record) != nil {
			continue // One bad record must not hide the other relays.
		}
		record.reportedAt(now.Add(-max(row.Age, 0)))
		if !record.Stopped && row.Age <= relayLife {
			fleet.Live = append(fleet.Live, record)
			continue
		}
		if row.Age <= relayMemory {
			fleet.Gone = append(fleet.Gone, record)
		}
		if failed := !record.Stopped || record.Error != ""; failed && record.Reported.After(fleet.LastFailure) {
			fleet.LastFailure = record.Reported
		}
	}
	slices.SortFunc(fleet.Live, func(a, b RelayRecord) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	slices.SortFunc(fleet.Gone, func(a, b RelayRecord) int { return b.Reported.Compare(a.Reported) })
	return fleet, nil
}

// reportedAt moves the record's times from its writer's clock to the reader's.
func (r *RelayRecord) reportedAt(reported time.Time) {
	byWriter := r.Reported
	move := func(t *time.Time) {
		if !t.IsZero() {
			*t = reported.Add(t.Sub(byWriter))
		}
	}
	move(&r.Started)
	for i := range r.Routes {
		move(&r.Routes[i].LastSuccess)
	}
	for i := range r.Outages {
		move(&r.Outages[i].Began)
	}
	r.Reported = reported
}
