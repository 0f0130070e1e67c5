package duration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDurationsAsPeopleTypeThem(t *testing.T) {
	for want, spellings := range map[time.Duration][]string{
		0:                {"0", "0s", "0d"},
		90 * time.Minute: {"1h30m", "90m", "1.5h", "1h 30m", "90 min", "1 hour 30 minutes", " 5400S "},
		36 * time.Hour:   {"1d12h", "1.5d", "36h", "+36H"},
		14 * day:         {"2w", "14d", "2 weeks", "1w7d", "14D"},
		-day:             {"-1d"},
	} {
		for _, typed := range spellings {
			got, err := Parse(typed)
			require.NoError(t, err, typed)
			assert.Equal(t, want, got, typed)
		}
	}
}

func TestOtherTextIsRefusedWithTheCause(t *testing.T) {
	for want, spellings := range map[string][]string{
		"did you mean 30s?":    {"30"},
		"did you mean minute?": {"5 minuets"},
		"m for minutes":        {"1M"},
		"under 292 years":      {"20000w", "10000w10000w", "99999999999999999999s"},
		"with a unit":          {"", "-", "d", "1h30", "1y", "1mo", "1,5h", "1h-5m", "--1s", "1e3s", "PT5M"},
	} {
		for _, typed := range spellings {
			_, err := Parse(typed)
			assert.ErrorContains(t, err, want, typed)
		}
	}
}

func FuzzWhatGoReadsMeansTheSame(f *testing.F) {
	for _, seed := range []string{"1h2m3.5s", "-.5us", "1.µs", "+0", "2562047h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Parse(text)
		if want, theirs := time.ParseDuration(text); theirs == nil && want != -1<<63 {
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
	})
}
