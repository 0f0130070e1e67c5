package bench

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/bench/internal/figures"
)

// Rounds are odd, so that the median is one of them.
const (
	targetRounds = 5
	otherRounds  = 3
)

// turnLimit fails a contender that has stopped making progress.
const turnLimit = 10 * time.Minute

// contender's measure makes a fresh start each time.
type contender struct {
	name    string
	measure func(t testing.TB) figures.Sample
}

var (
	runBegan = time.Now()
	results  figures.Results
)

// compare lets the contenders take turns, with another going first in each round.
// The first in the list is the baseline.
func compare(b *testing.B, s site, rounds int, contenders ...contender) {
	b.Helper()
	compareOn(b, []string{s.db.version(), s.broker.version}, rounds, contenders...)
}

func compareOn(b *testing.B, servers []string, rounds int, contenders ...contender) {
	b.Helper()
	contenders = slices.DeleteFunc(contenders, func(c contender) bool {
		return only != "" && !slices.Contains(strings.Split(only, ","), c.name)
	})
	if len(contenders) == 0 {
		b.Skipf("no contender is in BENCH_ONLY=%s", only)
	}
	outcome := newComparison(b, servers)
	for _, c := range contenders {
		outcome.Contenders = append(outcome.Contenders, figures.Series{Name: c.name})
	}
	rounds = cmp.Or(fixedRounds, rounds)
	for round := range rounds {
		for place := range contenders {
			i := (round + place) % len(contenders)
			sample := takeTurn(b, turnLimit, contenders[i])
			outcome.Contenders[i].Rounds = append(outcome.Contenders[i].Rounds, sample)
			progress("%s, round %d of %d, %s: %s", outcome.Name, round+1, rounds, contenders[i].name, sample)
		}
	}
	record(b, outcome)
}

func newComparison(b *testing.B, servers []string) figures.Comparison {
	return figures.Comparison{Name: strings.TrimPrefix(b.Name(), "Benchmark"), Machine: machine(), Servers: servers, Scale: scale}
}

// record prints an outcome, and adds it to the results file.
func record(b *testing.B, outcome figures.Comparison) {
	b.Helper()
	summarize(b, outcome)
	if only == "" {
		results = results.With(outcome)
		require.NoError(b, results.Save(resultsFile))
	}
}

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "[%6s] %s\n", time.Since(runBegan).Round(time.Second), fmt.Sprintf(format, args...))
}

func summarize(b *testing.B, outcome figures.Comparison) {
	b.ReportMetric(0, "ns/op")
	baseline := outcome.Contenders[0]
	for i, series := range outcome.Contenders {
		fmt.Fprintf(os.Stderr, "  %s\n", series.Name)
		for _, metric := range slices.Sorted(maps.Keys(series.Rounds[0])) {
			line := fmt.Sprintf("    %-13s %-28s", metric, series.Of(metric))
			if ratios := series.Against(baseline, metric); i > 0 && len(ratios) > 0 {
				line += fmt.Sprintf(" %s × %s", ratios, baseline.Name)
			}
			fmt.Fprintln(os.Stderr, strings.TrimRight(line, " "))
			if slices.Contains([]figures.Metric{figures.Rate, figures.P50, figures.Elapsed, figures.Resident}, metric) {
				b.ReportMetric(series.Of(metric).Median(), strings.ReplaceAll(series.Name, " ", "-")+"-"+string(metric))
			}
		}
	}
}

// turn cleans up when one contender's turn ends, so that the server does not tidy
// that one's tables in the next one's time.
type turn struct {
	testing.TB

	ctx      context.Context
	cleanups []func()
}

func (t *turn) Context() context.Context { return t.ctx }
func (t *turn) Cleanup(cleanup func())   { t.cleanups = append(t.cleanups, cleanup) }

func takeTurn(b *testing.B, limit time.Duration, c contender) figures.Sample {
	ctx, stop := context.WithTimeout(interrupted, time.Duration(max(scale, 1)*float64(limit)))
	t := &turn{TB: b, ctx: ctx}
	defer func() {
		stop()
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}()
	sample := c.measure(t)
	if b.Failed() {
		b.FailNow()
	}
	return sample
}
