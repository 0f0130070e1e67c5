package bundled_test

import (
	"context"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/evtoutbox/outbox/observe/telemetry"
	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
	"github.com/evtoutbox/outbox/stores/memory"
)

func captured(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestARelaysLinesRoutesAndMetricsAreAsRecorded(t *testing.T) {
	t.Parallel()
	stdout, stderr := scratchFile(t), scratchFile(t)
	p := process(restored(t), "relay --transport stdout: --listen 127.0.0.1:0 --dashboard-actions")
	p.Stdout, p.Stderr = stdout, stderr
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	exit := make(chan int, 1)
	go func() { exit <- cli.Run(ctx, p) }()

	until := func(what string, done func() bool) {
		for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
			require.True(t, time.Now().Before(deadline), "no sign of %s\n%s", what, read(t, stderr.Name()))
		}
	}
	var address []string
	until("a port", func() bool { address = captured(`url=(http://\S+)/`, read(t, stderr.Name())); return address != nil })
	ask := func(method, path string) (status int, body string) {
		request, err := http.NewRequestWithContext(ctx, method, address[0]+path, http.NoBody)
		require.NoError(t, err)
		reply, err := http.DefaultTransport.RoundTrip(request)
		require.NoError(t, err)
		defer reply.Body.Close()
		content, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		return reply.StatusCode, string(content)
	}
	until("deliveries", func() bool {
		lines := read(t, stdout.Name())
		return strings.Contains(lines, `"full"`) && strings.Contains(lines, `"empty"`)
	})
	until("metrics", func() bool {
		_, scrape := ask(http.MethodGet, "/metrics")
		status, _ := ask(http.MethodGet, "/")
		return status == http.StatusOK && matches(`evtoutbox_store_up.* 1`, scrape) && matches(`evtoutbox_delivery_lag`, scrape) && matches(`evtoutbox_ready.* 1`, scrape)
	})

	var f facts
	_, scrape := ask(http.MethodGet, "/metrics") // The last may have begun before the first delivery.
	f.addSeries(scrape)
	// The source names the routes, so that a new one is noticed, and the server answers.
	for _, path := range captured(`Handle(?:Func)?\("(?:GET )?(/\w+)"`, read(t, filepath.Join(root, "relaycmd/internal/daemon/web.go"))) {
		status, _ := ask(http.MethodGet, path)
		f.addf("route GET %s: %d", path, status)
	}
	dashboard := read(t, filepath.Join(root, "observe/dashboard/dashboard.go"))
	for _, form := range captured(`(?m)^\s*"([\w-]*)": +\{http.MethodPost`, dashboard) {
		status, _ := ask(http.MethodGet, "/"+form)
		f.addf("route POST /%s: %d to a GET", form, status)
	}
	for _, page := range captured(`(?m)^\s*"([\w-]*)": +\{http.MethodGet`, dashboard) {
		path := "/" + page + "?id=abandoned&status=abandoned&action=retry"
		status, _ := ask(http.MethodGet, path)
		f.addf("route GET %s: %d", path, status)
	}
	stop()
	f.addf("stopped: exit %d", <-exit)
	f.addShapes(t, "stdout", read(t, stdout.Name()))
	f.addInstruments(t)
	f.assertRecorded(t, "relay.txt")
}

// addSeries adds the types and labels of our metrics, as Prometheus reads them.
func (f *facts) addSeries(scrape string) {
	for _, family := range captured(`(?m)^# TYPE ((?:evtoutbox|messaging)_.*)$`, scrape) {
		f.addf("prometheus %s", family)
	}
	for _, series := range captured(`(?m)^((?:evtoutbox|messaging)_\w+\{.*)\}`, scrape) {
		name, labels, _ := strings.Cut(series, "{")
		for _, label := range captured(`(\w+)="`, labels) {
			f.addf("prometheus %s has %s", name, label)
		}
	}
}

// addInstruments covers the metrics that no scrape has until something goes wrong.
func (f *facts) addInstruments(t *testing.T) {
	tel, err := telemetry.New(telemetry.Config{MeterProvider: notingProvider{facts: f}})
	require.NoError(t, err)
	store, err := memory.New(memory.Config{})
	require.NoError(t, err)
	_, err = tel.ObserveStore(store)
	require.NoError(t, err)
}

type notingProvider struct {
	noop.MeterProvider
	*facts
}

func (p notingProvider) Meter(string, ...metric.MeterOption) metric.Meter {
	return notingMeter{facts: p.facts}
}

type notingMeter struct {
	noop.Meter
	*facts
}

func (m notingMeter) Int64Counter(name string, opts ...metric.Int64CounterOption) (metric.Int64Counter, error) {
	m.addf("opentelemetry %s counter %q", name, metric.NewInt64CounterConfig(opts...).Unit())
	return noop.Int64Counter{}, nil
}

func (m notingMeter) Float64Histogram(name string, opts ...metric.Float64HistogramOption) (metric.Float64Histogram, error) {
	m.addf("opentelemetry %s histogram %q", name, metric.NewFloat64HistogramConfig(opts...).Unit())
	return noop.Float64Histogram{}, nil
}

func (m notingMeter) Float64ObservableGauge(name string, opts ...metric.Float64ObservableGaugeOption) (metric.Float64ObservableGauge, error) {
	m.addf("opentelemetry %s gauge %q", name, metric.NewFloat64ObservableGaugeConfig(opts...).Unit())
	return noop.Float64ObservableGauge{}, nil
}
