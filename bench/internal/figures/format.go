package figures

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Number keeps three significant digits, or two below one.
func Number(value float64) string {
	digits := 3
	if value < 1 {
		digits = 2
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', digits, 64), 64)
	if rounded >= 100 || rounded == 0 {
		return humanize.Commaf(rounded)
	}
	if rounded >= 1 {
		digits = 3
	}
	return strconv.FormatFloat(rounded, 'f', digits-1-int(math.Floor(math.Log10(rounded))), 64)
}

// String gives the median, and the lowest and highest.
func (v Values) String() string {
	switch len(v) {
	case 0:
		return ""
	case 1:
		return Number(v[0])
	}
	return fmt.Sprintf("%s (%s–%s)", Number(v.Median()), Number(slices.Min(v)), Number(slices.Max(v)))
}

func (s Sample) String() string {
	var parts []string
	for _, metric := range slices.Sorted(maps.Keys(s)) {
		parts = append(parts, Number(s[metric])+" "+string(metric))
	}
	return strings.Join(parts, ", ")
}
