package telemetry

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/trace"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// carrier is a message's headers as a propagator sees them. Names ignore case, since
// HTTP changes it on the way.
type carrier map[string]string

func (c carrier) find(name string) (string, bool) {
	if value, ok := c[name]; ok {
		return value, true
	}
	for spelling, value := range c {
		if strings.EqualFold(spelling, name) {
			return value, true
		}
	}
	return "", false
}

func (c carrier) Get(name string) string {
	value, _ := c.find(name)
	return value
}

// Set leaves a header that the user has set as it is.
func (c carrier) Set(name, value string) {
	if _, taken := c.find(name); !taken {
		c[name] = value
	}
}

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c)) }

// extract returns ctx with the message's trace in place of its own.
func (t *Telemetry) extract(ctx context.Context, msg evtoutbox.Message) (context.Context, trace.SpanContext) {
	ctx = t.cfg.Propagator.Extract(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), carrier(msg.Headers))
	return ctx, trace.SpanContextFromContext(ctx)
}

// inject gives the message a copy of its headers with the trace added, unless that
// would make it invalid: a trace is worth less than the message.
func (t *Telemetry) inject(ctx context.Context, msg *evtoutbox.Message) {
	traced := *msg
	traced.Headers = make(map[string]string, len(msg.Headers)+1)
	maps.Copy(traced.Headers, msg.Headers)
	t.cfg.Propagator.Inject(ctx, carrier(traced.Headers))
	if len(traced.Headers) > len(msg.Headers) && traced.Validate() == nil {
		*msg = traced
	}
}
