package config_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func rateFile(typed string) string { return fmt.Sprintf("transport: a\nrate: %q", typed) }

func TestRatesAsPeopleTypeThem(t *testing.T) {
	for want, spellings := range map[float64][]string{
		20: {
			"20/s", "20", "20.0", " 20 / S ", "20/sec", "20/second", "20 per second", "20rps", "20 QPS", "20r/s", "20 req/s", "20 messages per second",
			"1200/m", "1200/min", "1200 per minute", "1200rpm", "72000/h", "72000/hr", "72000/hour", "200/10s", "20/1s", "200 per 10 seconds", "2/100ms", "108000/1h30m", "30/1.5s",
		},
		0.5:         {"0.5/s", ".5/s", "30/m", "1/2s", "43200/day"},
		1.0 / 86400: {"1/d", "3/3d", "7/week", "14/2w"},
		0:           {"unlimited", "Off", "none", "0"},
	} {
		for _, typed := range spellings {
			d, err := load(t, rateFile(typed))
			require.NoError(t, err, typed)
			assert.InDelta(t, want, d.Outboxes[0].Routes[0].Rate, want*1e-9, typed)
		}
	}
}

func TestOtherRatesAreRefusedWithTheCause(t *testing.T) {
	for want, spellings := range map[string][]string{
		"such as 20/s":    {"", "fast", "20s", "20/", "/s", "-5/s", "20/month", "1k/s", "1e3/s", "NaN", "Inf/s", "20/0s", "20/s/s", "5MB/s", "20/10"},
		"no comma":        {"1,000/h", "0,5/s"},
		"evtoutbox pause": {"0/s", "0.0/m"},
		"at least 1/day":  {"1/25h", "0.000001"},
	} {
		for _, typed := range spellings {
			_, err := load(t, rateFile(typed))
			require.ErrorIs(t, err, connect.ErrMisuse, typed)
			assert.ErrorContains(t, err, want, typed)
		}
	}
}

func TestARouteInheritsTheRateAndHasItsOwnConcurrency(t *testing.T) {
	const file = `rate: 10/s
concurrency: 100
transport: rest
routes:
  - {topic: slow, transport: a, rate: 60/m, concurrency: 2}
  - {topic: free, transport: b, rate: unlimited}
  - {topic: usual, transport: c}
`
	limits := func(args ...string) (all []string) {
		d, err := load(t, file, args...)
		require.NoError(t, err)
		for _, route := range d.Outboxes[0].Routes {
			all = append(all, fmt.Sprintf("%v/s, %d of %d", route.Rate, route.Concurrency, d.Outboxes[0].Relay.Concurrency))
		}
		return all
	}
	assert.Equal(t, []string{"1/s, 2 of 100", "0/s, 0 of 100", "10/s, 0 of 100", "10/s, 0 of 100"}, limits())
	assert.Equal(t, []string{"5/s, 2 of 7", "5/s, 0 of 7", "5/s, 0 of 7", "5/s, 0 of 7"}, limits("--rate=300/m", "--concurrency=7"))
}
