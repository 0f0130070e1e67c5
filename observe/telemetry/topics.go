package telemetry

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const otherTopics = "_other"

// topics bounds the values of the topic label. A topic keeps the label that it got
// first, so that no series changes its meaning.
type topics struct {
	outbox attribute.KeyValue
	limit  int
	other  *topic

	mu    sync.RWMutex
	named map[string]*topic
}

// topic is a label value, with the attribute sets that every message needs.
type topic struct {
	label     string
	plain     metric.MeasurementOption
	published metric.MeasurementOption
}

func newTopics(outbox attribute.KeyValue, limit int) *topics {
	ts := &topics{outbox: outbox, limit: limit, named: map[string]*topic{}}
	ts.other = ts.newTopic(otherTopics)
	return ts
}

func (ts *topics) newTopic(label string) *topic {
	return &topic{label: label, plain: ts.attributes(label), published: ts.attributes(label, outcomeKey.String("published"))}
}

func (ts *topics) attributes(label string, more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(append(more, ts.outbox, attribute.String("topic", label))...))
}

func (ts *topics) get(name string) *topic {
	ts.mu.RLock()
	known, full := ts.named[name], len(ts.named) >= ts.limit
	ts.mu.RUnlock()
	if known != nil {
		return known
	}
	// A bad row's topic may be any bytes, and one bad label fails a whole scrape.
	if full || name == otherTopics || (evtoutbox.Message{ID: "any", Topic: name}).Validate() != nil {
		return ts.other
	}

	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.named[name] == nil {
		if len(ts.named) >= ts.limit {
			return ts.other
		}
		name = strings.Clone(name) // It may be part of a large buffer.
		ts.named[name] = ts.newTopic(name)
	}
	return ts.named[name]
}

// all returns every label that is in use.
func (ts *topics) all() []*topic {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	return append(slices.Collect(maps.Values(ts.named)), ts.other)
}
