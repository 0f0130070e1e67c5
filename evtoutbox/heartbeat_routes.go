package evtoutbox

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// This file builds the routes in a relay's record, and divides their rates among the live relays.

// outcomeCounts counts the stored outcomes of one route.
type outcomeCounts struct {
	published, failed, abandoned atomic.Int64
}

func countOutcomes(msgs []*trackedMessage) {
	for _, m := range msgs {
		switch status := m.status(); {
		case m.route == nil:
		case status == StatusPublished:
			m.route.outcomes.published.Add(1)
		case status == StatusRetrying:
			m.route.outcomes.failed.Add(1)
		case status == StatusAbandoned:
			m.route.outcomes.abandoned.Add(1)
		}
	}
}

// routeName is the same in every relay that has the route.
type routeName struct{ subscription, topic string }

func (r RouteRecord) name() routeName { return routeName{r.Subscription, r.Topic} }

func nextRecord(last RelayRecord, engines []*engine, now time.Time) RelayRecord {
	record := RelayRecord{ID: last.ID, Name: last.Name, Version: last.Version, Started: last.Started, Reported: now, Routes: []RouteRecord{}}
	for _, e := range engines {
		record.Copies = record.Copies || e.copier != nil
		record.Routes = append(record.Routes, e.routeRecords(now)...)
		record.Outages = append(record.Outages, e.outages()...)
	}

	publishedBefore := map[routeName]int64{}
	for _, route := range last.Routes {
		publishedBefore[route.name()] = route.Published
	}
	for i, route := range record.Routes {
		if before, known := publishedBefore[route.name()]; known && route.Published > before {
			record.Routes[i].PerSecond = float64(route.Published-before) / max(now.Sub(last.Reported), time.Second).Seconds()
		}
	}
	return record
}

func (r *RelayRecord) trimOutages() {
	const mostOutages, longestError = 20, 1024
	slices.SortStableFunc(r.Outages, func(a, b Outage) int { return a.Began.Compare(b.Began) })
	r.Outages = r.Outages[:min(len(r.Outages), mostOutages)]
	for i, outage := range r.Outages {
		if len(outage.Error) > longestError {
			r.Outages[i].Error = strings.ToValidUTF8(outage.Error[:longestError], "") + "…"
		}
	}
}

func (r *engine) routeRecords(now time.Time) (records []RouteRecord) {
	if r.copier != nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, route := range r.routes {
		state := r.scheduler.Route(route.index, now)
		records = append(records, RouteRecord{
			Subscription: r.subscription, Topic: route.Topic,
			Rate: state.Rate, Limited: state.Limited, LastSuccess: state.LastSuccess,
			Published: route.outcomes.published.Load(), Failed: route.outcomes.failed.Load(), Abandoned: route.outcomes.abandoned.Load(),
		})
	}
	return records
}

// shareRates divides each rate limit by the number of live relays that limit the route, and
// returns a timer for the next count. Unless always is set, it reads the store only while a
// limited route is in use. If the read fails, the shares stay as they are.
func (h *heartbeat) shareRates(ctx context.Context, always bool) (again <-chan time.Time) {
	const recountPause = 2 * time.Second
	engines, _ := h.members()
	var own []RouteRecord
	for _, e := range engines {
		own = append(own, e.routeRecords(time.Now())...)
	}
	if own = slices.DeleteFunc(own, func(r RouteRecord) bool { return r.Rate == 0 }); len(own) == 0 {
		return nil
	}
	always = always || time.Since(h.last.Started) < confirmWithin // Relays often start together.
	if !always && !slices.ContainsFunc(own, func(r RouteRecord) bool { return r.Limited || time.Since(r.LastSuccess) < recountPause }) {
		return time.After(recountPause)
	}
	fleet, err := callStore(ctx, func(ctx context.Context) (Fleet, error) { return readFleet(ctx, h.registry) })
	if err != nil {
		return nil
	}

	isOwn := func(r RelayRecord) bool { return r.ID == h.last.ID }
	if i := slices.IndexFunc(fleet.Live, isOwn); i >= 0 {
		if _, found := fleet.Live[i].successorAge(fleet.Live); found {
			h.hurry() // Show the others that this relay has not been replaced.
		}
	}

	// This relay counts even if its own record could not be saved.
	sharing := map[routeName]int{}
	others := slices.DeleteFunc(withoutRestarted(fleet.Live), isOwn)
	for _, relay := range append(others, RelayRecord{Routes: own}) {
		for _, route := range relay.Routes {
			if route.Rate > 0 {
				sharing[route.name()]++
			}
		}
	}
	for _, e := range engines {
		e.tell(func(now time.Time) {
			for _, route := range e.routes {
				e.scheduler.ShareRate(route.index, cmp.Or(sharing[routeName{e.subscription, route.Topic}], 1), now)
			}
		})
	}
	return time.After(recountPause)
}
