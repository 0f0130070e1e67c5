package bench

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/evtoutbox/outbox/bench/internal/figures"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/telemetry"
)

const historyRetention = 24 * time.Hour

// settled is the state of a message that was abandoned, or else published.
type settled struct {
	abandoned bool
	expiresIn time.Duration
}

// oldIDPrefix and twelve digits make an ID that is as long as a UUID, and sorts before new ones.
func oldIDPrefix() string { return "00000000-" + randomWord() + "-00000-" }

// BenchmarkHistory compares an outbox that holds a million retained and 100,000 abandoned
// messages with one that starts empty. Both retain what they publish.
func BenchmarkHistory(b *testing.B) {
	run := func(b *testing.B, s site) {
		none, history := s.db.outbox(b, s, historyRetention), s.outboxWithHistory(b)
		both := func(name string, measure func(t testing.TB, o *outbox) figures.Sample) {
			b.Run(name, func(b *testing.B) {
				compare(b, s, targetRounds,
					contender{"none", func(t testing.TB) figures.Sample { return measure(t, none) }},
					contender{"history", func(t testing.TB) figures.Sample { return measure(t, history) }})
			})
		}
		// The drain comes last, since it gives the empty outbox a history too.
		both("status", func(t testing.TB, o *outbox) figures.Sample { return timeStatus(t, buildBinary(b), o) })
		both("metrics", timeScrape)
		both("purge", timePurgeStep)
		both("latency", func(t testing.TB, o *outbox) figures.Sample { return s.underLoad(t, o, trickle(time.Second), warmUp) })
		both("drain", func(t testing.TB, o *outbox) figures.Sample {
			size := s.shortBacklog()
			size.messages /= 2
			o.fill(t, size)
			return s.empty(t, o, size.messages)
		})
	}
	onSQLServers(b, run)
	onMongoDB(b, run)
	onSQLite(b, run)
}

// outboxWithHistory gives each abandoned message a key of its own, so that it holds up no other.
func (s site) outboxWithHistory(b *testing.B) *outbox {
	o, retained, abandoned := s.db.outbox(b, s, historyRetention), backlogOf(1_000_000), backlogOf(100_000)
	abandoned.keyPrefix, abandoned.keys = "abandoned-", abandoned.messages
	o.insertSettled(b, retained, settled{expiresIn: historyRetention})
	o.insertSettled(b, abandoned, settled{abandoned: true})
	counts, err := o.store.(evtoutbox.Counter).Count(b.Context())
	require.NoError(b, err)
	require.Equal(b, retained.messages, counts.ByStatus[evtoutbox.StatusPublished])
	require.Equal(b, abandoned.messages, counts.ByStatus[evtoutbox.StatusAbandoned])
	progress("%s: filled", b.Name())
	return o
}

// timePurgeStep purges as many expired messages as a relay does in one call.
func timePurgeStep(t testing.TB, o *outbox) figures.Sample {
	expired := backlogOf(evtoutbox.MaxPerRequest)
	expired.messages = min(expired.messages, evtoutbox.MaxPerRequest)
	o.insertSettled(t, expired, settled{expiresIn: -time.Minute})
	return timed(func() {
		purged, err := o.store.Purge(t.Context(), evtoutbox.MaxPerRequest)
		require.NoError(t, err)
		require.Equal(t, expired.messages, purged)
	})
}

var storeIsUp = regexp.MustCompile(`(?m)^evtoutbox_store_up\{.*\} 1$`)

// timeScrape serves /metrics as the binary does, with nothing cached. A scrape waits for the
// store only so long, so it is repeated until it has the store's counts.
func timeScrape(t testing.TB, o *outbox) figures.Sample {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	require.NoError(t, err)
	meters, err := telemetry.New(telemetry.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(exporter))})
	require.NoError(t, err)
	stop, err := meters.ObserveStore(o.store)
	require.NoError(t, err)
	defer func() { assert.NoError(t, stop()) }()
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return timed(func() {
		for scrapes := 1; ; scrapes++ {
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
			if storeIsUp.Match(response.Body.Bytes()) {
				return
			}
			require.Less(t, scrapes, 15, "the store was never read:\n%s", response.Body)
		}
	})
}
