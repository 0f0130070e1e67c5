package memory

import (
	"reflect"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// maxViews leaves room for a relay's ordinary claims, its probes and its slow routes.
const maxViews = 16

// view holds the lanes that a request's patterns allow. A relay repeats its patterns,
// so its claims do not pay for each topic of a route that they skip.
type view struct {
	routes evtoutbox.ClaimRequest // Only its patterns are set.
	lanes  map[lane]*queue
}

// viewOf returns the view for these patterns. A new one may replace the one that has
// gone unused for longest.
func (s *table) viewOf(routes evtoutbox.ClaimRequest) *view {
	for i, v := range s.views {
		if reflect.DeepEqual(v.routes, routes) {
			s.views = slices.Insert(slices.Delete(s.views, i, i+1), 0, v)
			return v
		}
	}
	v := &view{routes: clonePatterns(routes), lanes: map[lane]*queue{}}
	for key, entries := range s.lanes {
		v.offer(key, entries)
	}
	s.views = slices.Insert(s.views[:min(len(s.views), maxViews-1)], 0, v)
	return v
}

// clonePatterns lets the caller reuse its request.
func clonePatterns(routes evtoutbox.ClaimRequest) evtoutbox.ClaimRequest {
	routes.SkipPatterns = slices.Clone(routes.SkipPatterns)
	for i, p := range routes.SkipPatterns {
		routes.SkipPatterns[i].Except = slices.Clone(p.Except)
	}
	if only := routes.Only; only != nil {
		routes.Only = &evtoutbox.TopicPattern{Pattern: only.Pattern, Except: slices.Clone(only.Except)}
	}
	return routes
}

func (v *view) offer(key lane, entries *queue) {
	if v.routes.AllowsTopic(key.topic) {
		v.lanes[key] = entries
	}
}

func (s *table) addLane(key lane) {
	s.lanes[key] = &queue{before: goesFirst}
	for _, v := range s.views {
		v.offer(key, s.lanes[key])
	}
}

func (s *table) removeLane(key lane) {
	delete(s.lanes, key)
	for _, v := range s.views {
		delete(v.lanes, key)
	}
}
