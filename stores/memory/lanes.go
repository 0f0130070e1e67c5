package memory

import (
	"fmt"
	"maps"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// lane groups the entries that a request allows or rules out together.
type lane struct {
	topic     string
	suspicion int
}

// maxViews leaves room for a relay's ordinary claims, its probes and its slow routes.
const maxViews = 16

// view holds the lanes that a request's patterns allow, and those that have yet to be
// matched against them. A relay repeats its patterns, so its claims do not pay for each
// topic of a route that they skip.
type view struct{ allowed, unmatched map[lane]*queue }

// lanesFor returns the lanes that the request's patterns allow.
func (s *table) lanesFor(req evtoutbox.ClaimRequest) map[lane]*queue {
	if req.Only == nil && len(req.SkipPatterns) == 0 {
		return s.lanes
	}
	name := fmt.Sprintf("%q %q", req.SkipPatterns, req.Only)
	v := s.views[name]
	if v == nil {
		if len(s.views) == maxViews {
			clear(s.views)
		}
		v = &view{allowed: map[lane]*queue{}, unmatched: maps.Clone(s.lanes)}
		s.views[name] = v
	}
	req.SkipTopics = nil
	for key, entries := range v.unmatched {
		if req.AllowsTopic(key.topic) {
			v.allowed[key] = entries
		}
	}
	v.unmatched = map[lane]*queue{}
	return v.allowed
}

func (s *table) laneOf(e *entry) *queue {
	key := lane{topic: e.Topic, suspicion: e.suspicion()}
	if s.lanes[key] == nil {
		s.lanes[key] = &queue{compare: byRank}
		for _, v := range s.views {
			v.unmatched[key] = s.lanes[key]
		}
	}
	return s.lanes[key]
}

func (s *table) removeLane(key lane) {
	delete(s.lanes, key)
	for _, v := range s.views {
		delete(v.allowed, key)
		delete(v.unmatched, key)
	}
}
