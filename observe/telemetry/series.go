package telemetry

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/internal/follow"
)

const otherTopics = "_other"

// series labels the metrics of an outbox, or of one of its subscriptions. It bounds the values of
// the topic label. A topic keeps the label that it got first, so that none changes its meaning.
type series struct {
	labels  []attribute.KeyValue // The outbox's first.
	outages follow.Outages

	limit int
	other *topic

	mu    sync.RWMutex
	named map[string]*topic
}

// topic is a label value, with the attribute sets that every message needs.
type topic struct {
	label     string
	plain     metric.MeasurementOption
	published metric.MeasurementOption
}

func newSeries(limit int, labels ...attribute.KeyValue) *series {
	s := &series{labels: slices.Clip(labels), limit: limit, named: map[string]*topic{}}
	s.other = s.newTopic(otherTopics)
	return s
}

func (s *series) newTopic(label string) *topic {
	return &topic{label: label, plain: s.attributes(label), published: s.attributes(label, outcomeKey.String("published"))}
}

func (s *series) attributes(label string, more ...attribute.KeyValue) metric.MeasurementOption {
	return s.with(append(more, attribute.String("topic", label))...)
}

func (s *series) with(more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(append(more, s.labels...)...))
}

func (s *series) get(name string) *topic {
	s.mu.RLock()
	known, full := s.named[name], len(s.named) >= s.limit
	s.mu.RUnlock()
	if known != nil {
		return known
	}
	// A bad row's topic may be any bytes, and one bad label fails a whole scrape.
	if full || name == otherTopics || (evtoutbox.Message{ID: "any", Topic: name}).Validate() != nil {
		return s.other
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.named[name] == nil {
		if len(s.named) >= s.limit {
			return s.other
		}
		name = strings.Clone(name) // It may be part of a large buffer.
		s.named[name] = s.newTopic(name)
	}
	return s.named[name]
}

// all returns every label that is in use.
func (s *series) all() []*topic {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return append(slices.Collect(maps.Values(s.named)), s.other)
}
