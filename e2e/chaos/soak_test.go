//go:build unix

package chaos

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
)

var soakFlag = flag.Duration("soak", 0, "soak for this long")

// A gauge is something that must stay level. It may rise by a quarter, and by its
// slack, which covers the noise in a small figure.
type gauge struct {
	name, metric string
	unit, slack  float64
}

const mebibyte = 1 << 20

var (
	// These are summed over the relays.
	relayGauges = []gauge{
		{"resident MiB", "process_resident_memory_bytes", mebibyte, 0},
		{"heap MiB", "go_memstats_next_gc_bytes", mebibyte, 2}, // It follows the live heap, with no sawtooth.
		{"goroutines", "go_goroutines", 1, 5},
		{"connections and files", "process_open_fds", 1, 3},
	}
	tableGauge = gauge{name: "table MiB", unit: mebibyte, slack: 0.1}
)

// TestSoak keeps the same relays running, and breaks their connections now and then,
// since that is where leaks begin.
func TestSoak(t *testing.T) {
	if *soakFlag == 0 {
		t.Skip("make soak runs this")
	}
	const samples = 120
	seed := chooseSeed(t)
	for _, topology := range []topology{
		{store: "postgres", name: "alone", start: postgresAlone, broker: jetStream(1)},
		{store: "mongodb", name: "alone", start: mongoAlone, broker: jetStream(1)},
		{store: "sqlite", name: "file", start: sqliteFile, broker: jetStream(1)},
	} {
		t.Run(topology.store, func(t *testing.T) {
			t.Parallel()
			topology.lease = 10 * time.Second // No relay dies here.
			r := startRun(t, topology, settings{seed: seed, rate: calmRate, retention: *soakFlag / 40, plain: true})
			linkFaults := slices.DeleteFunc(r.faults(), func(f fault) bool { return f.target != theNetwork })
			schedule, seen := newSchedule(seed, linkFaults), readings{}
			for i := range samples {
				time.Sleep(time.Until(r.began.Add(*soakFlag * time.Duration(i+1) / samples)))
				require.NoError(t, r.sample(seen))
				if i%6 == 0 {
					require.NoError(t, r.inflict(schedule.plan(schedule.shuffled()[0])))
				}
				if (i+1)%12 == 0 {
					t.Logf("%s: %d messages", time.Since(r.began).Round(time.Second), r.tally.messages.Load())
				}
			}
			v, err := r.finish()
			require.NoError(t, err)
			report, rising := seen.judge()
			t.Log("\n" + table(row(topology.String(), v)) + report)
			assert.NoError(t, v.err())
			assert.Empty(t, rising, "these are not level")
		})
	}
}

// mongoAlone reclaims space early. By default it keeps five minutes of history and cleans up
// as seldom, so its files take most of a soak to reach their size.
func mongoAlone(t *testing.T) database {
	args := []string{"--setParameter", "minSnapshotHistoryWindowInSeconds=5"}
	if !strings.HasPrefix(os.Getenv("EVTOUTBOX_TEST_MONGODB_VERSION"), "7") { // It has no such setting.
		args = append(args, "--wiredTigerEngineConfigString", "checkpoint_cleanup=(wait=60)")
	}
	addr := mongotest.Members(t, 1, args...).Members[0].Addr()
	return database{url: "mongodb://" + addr + "/test?directConnection=true", addrs: []string{addr}}
}

func TestSoakCatchesALeak(t *testing.T) {
	t.Parallel()
	r := startRun(t, onSQLite, settings{retention: time.Hour, defect: leaks})
	seen := readings{}
	for range 8 {
		require.NoError(t, r.books.post(t.Context(), newPosting(0, 300), func() error { return nil }))
		require.NoError(t, r.awaitCaughtUp())
		require.NoError(t, r.sample(seen))
	}
	report, rising := seen.judge()
	assert.Len(t, rising, len(seen), report)
}

type readings map[gauge][]float64

func (r *run) sample(seen readings) error {
	return await("the gauges are read", func(ctx context.Context) error {
		size, err := r.books.outboxBytes(ctx)
		if err != nil {
			return err
		}
		now := map[gauge]float64{tableGauge: size}
		for _, relay := range r.relays {
			if err := relay.addGauges(now); err != nil {
				return err
			}
		}
		for g, value := range now {
			seen[g] = append(seen[g], value/g.unit)
		}
		return nil
	})
}

func (r *relay) addGauges(sums map[gauge]float64) error {
	reply, err := (&http.Client{Timeout: time.Minute}).Get("http://" + r.metricsAddr + "/metrics")
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(reply.Body)
	if err != nil {
		return err
	}
	for _, g := range relayGauges {
		series := families[g.metric].GetMetric()
		if len(series) == 0 {
			return fmt.Errorf("%s has no %s", r.name, g.metric)
		}
		sums[g] += series[0].GetGauge().GetValue()
	}
	return nil
}

// judge compares the medians of the second and last quarters. The first is the warm-up.
func (seen readings) judge() (report string, rising []string) {
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for _, g := range append(slices.Clone(relayGauges), tableGauge) {
		values, quarter := seen[g], len(seen[g])/4
		early, late := median(values[quarter:2*quarter]), median(values[3*quarter:])
		report += fmt.Sprintf("%-22s %8.1f, then %.1f; by eighths:", g.name, early, late)
		for eighth := range slices.Chunk(values, len(values)/8) {
			report += fmt.Sprintf(" %.1f", median(eighth))
		}
		report += "\n"
		if late > early*1.25+g.slack {
			rising = append(rising, g.name)
		}
	}
	return report, rising
}
