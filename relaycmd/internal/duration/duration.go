// Package duration reads a length of time, in one way for every flag, variable, key and field.
package duration

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

const day = 24 * time.Hour

// units are each a multiple of one that [time.ParseDuration] knows.
var units = []struct {
	base      string
	times     time.Duration
	spellings []string
}{
	{"ns", 1, []string{"ns"}},
	{"us", 1, []string{"us", "µs", "μs"}},
	{"ms", 1, []string{"ms", "millisecond", "milliseconds"}},
	{"s", 1, []string{"s", "sec", "secs", "second", "seconds"}},
	{"m", 1, []string{"m", "min", "mins", "minute", "minutes"}},
	{"h", 1, []string{"h", "hr", "hrs", "hour", "hours"}},
	{"h", day / time.Hour, []string{"d", "day", "days"}},
	{"h", 7 * day / time.Hour, []string{"w", "week", "weeks"}},
}

var (
	term       = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) *(\pL+) *`)
	bareNumber = regexp.MustCompile(`^\d{1,9}(\.\d{1,9})?$`)

	errForm    = errors.New("a duration with a unit, such as 500ms, 30s, 1h30m, 3d or 2w")
	errTooLong = errors.New("a duration of under 292 years")
)

// Parse takes what [time.ParseDuration] does, and also days of 24 hours, weeks, and units
// that are spelled out. Its error ends the sentence "It must be …", and repeats no text
// that could be a secret.
func Parse(typed string) (total time.Duration, _ error) {
	text, negative := strings.CutPrefix(strings.TrimSpace(typed), "-")
	if !negative {
		text = strings.TrimPrefix(text, "+")
	}
	if text == "0" {
		return 0, nil
	}
	if bareNumber.MatchString(text) {
		return 0, fmt.Errorf("%w; did you mean %ss?", errForm, text)
	}
	for again := true; again; again = text != "" {
		parts := term.FindStringSubmatch(text)
		if parts == nil {
			return 0, errForm
		}
		length, err := lengthOf(parts[1], parts[2])
		if err != nil {
			return 0, err
		}
		if total += length; total < 0 {
			return 0, errTooLong
		}
		text = text[len(parts[0]):]
	}
	if negative {
		return -total, nil
	}
	return total, nil
}

func lengthOf(number, unit string) (time.Duration, error) {
	if unit == "M" {
		return 0, fmt.Errorf("%w; write m for minutes, and a month in days", errForm)
	}
	var words []string
	for _, u := range units {
		if !slices.Contains(u.spellings, strings.ToLower(unit)) {
			words = append(words, slices.DeleteFunc(slices.Clone(u.spellings), func(word string) bool { return len(word) < 4 })...)
			continue
		}
		length, err := time.ParseDuration(number + u.base)
		if err != nil || length > math.MaxInt64/u.times {
			return 0, errTooLong
		}
		return length * u.times, nil //nolint:durationcheck // The second is a factor.
	}
	return 0, fmt.Errorf("%w%s", errForm, spelling.Hint(unit, words))
}

// Var is [pflag.FlagSet.DurationVar] for a flag that [Parse] reads.
func Var(flags *pflag.FlagSet, p *time.Duration, name string, byDefault time.Duration, usage string) {
	*p = byDefault
	flags.Var((*value)(p), name, usage)
}

type value time.Duration

func (*value) Type() string { return "duration" }

func (v *value) String() string {
	if *v == 0 {
		return "0" // The help shows any other default.
	}
	return time.Duration(*v).String()
}

func (v *value) Set(text string) error {
	parsed, err := Parse(text)
	if err == nil {
		*v = value(parsed)
	}
	return err
}
