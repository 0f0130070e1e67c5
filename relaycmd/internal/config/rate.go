package config

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/evtoutbox/outbox/relaycmd/internal/duration"
)

// rateValue is a flag such as 20/s.
type rateValue struct {
	perSecond *float64 // Zero is no limit.
	typed     string
}

func (r *rateValue) String() string { return r.typed }
func (*rateValue) Type() string     { return "rate" }

func (r *rateValue) Set(typed string) (err error) {
	r.typed = typed
	*r.perSecond, err = parseRate(typed)
	return err
}

// These errors end the sentence "--rate must be …".
var (
	errRateForm = errors.New("a number for each second, minute, hour or other duration, such as 20/s, 600/m or 100/10s, or else unlimited")
	errRateZero = errors.New("above zero, or else unlimited; to stop delivery, use `evtoutbox pause`")
	errRateSlow = errors.New("at least 1/day")
	errRateSign = errors.New("written with no comma, such as 1000/h or 0.5/s")
)

// ratePattern captures the count, and the period in either of its forms.
var ratePattern = regexp.MustCompile(`^(\d{1,9}(?:\.\d+)?|\.\d+) *(?:(?:r|reqs?|requests?|msgs?|messages?)? *(?:/|per ) *([a-z\d.][a-z\d. ]*)|[rqt]p([smhd]))?$`)

// parseRate reads 20/s, 1200 per minute, 100/10s, 20rps and a bare 20, which is for
// each second.
func parseRate(typed string) (perSecond float64, err error) {
	text := strings.ToLower(strings.TrimSpace(typed))
	if slices.Contains([]string{"unlimited", "none", "off", "0"}, text) {
		return 0, nil
	}
	parts := ratePattern.FindStringSubmatch(text)
	switch {
	case parts == nil && ratePattern.MatchString(strings.ReplaceAll(text, ",", "")):
		return 0, errRateSign // 1,000 is one in much of the world.
	case parts == nil:
		return 0, errRateForm
	}
	count, _ := strconv.ParseFloat(parts[1], 64)
	typedPeriod := cmp.Or(parts[2], parts[3], "s")
	if unicode.IsLetter(rune(typedPeriod[0])) {
		typedPeriod = "1" + typedPeriod
	}
	switch period, err := duration.Parse(typedPeriod); {
	case err != nil || period == 0:
		return 0, errRateForm
	case count == 0:
		return 0, errRateZero
	case count*(24*time.Hour).Seconds() < period.Seconds():
		return 0, errRateSlow
	default:
		return count / period.Seconds(), nil
	}
}
