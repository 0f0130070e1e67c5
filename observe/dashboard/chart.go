package dashboard

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// The units of a chart's viewBox. The browser stretches it to fit.
const chartWidth, chartHeight = 600, 100

// longestGap is the most time that a line bridges. Past it, nothing is known.
const longestGap = 90 * time.Second

type point struct {
	at    time.Time
	value float64
}

// series is one line of a chart. Class picks its colour.
type series struct {
	Name, Class string
	points      []point

	Line, Area, Latest string
}

// chart is some series, laid out for the template.
type chart struct {
	ID, Title string
	// Value is the figure that heads the chart, and Note says what it covers.
	Value, Unit, Note string

	Series    []series
	Top, Span string
	Marks     []mark
}

// mark is a strip of the chart that shows a point's value when it is pointed at.
type mark struct {
	X, Width int
	Text     string
}

// axis lays series out over a span of time that ends now.
type axis struct {
	now    time.Time
	window time.Duration
}

// newAxis picks the shortest span that reaches back to the earliest data.
func newAxis(now time.Time, earliest ...time.Time) axis {
	const step = 10 * time.Second
	a := axis{now: now, window: time.Minute}
	for _, at := range earliest {
		if !at.IsZero() {
			a.window = max(a.window, min(now.Sub(at).Truncate(step)+step, chartWindow))
		}
	}
	return a
}

func (a axis) x(at time.Time) float64 {
	return chartWidth * (1 - a.now.Sub(at).Seconds()/a.window.Seconds())
}

// plot draws the series into the chart, from zero to the top that roundUp picks.
func (a axis) plot(c chart, roundUp func(float64) float64, format func(float64) string, all ...series) chart {
	highest := 0.0
	for _, s := range all {
		for _, p := range s.points {
			highest = max(highest, p.value)
		}
	}
	top := roundUp(highest)
	c.Top, c.Span = format(top), duration(a.window)
	for _, s := range all {
		if len(s.points) > 0 {
			s.Line, s.Area = a.paths(s.points, top)
			s.Latest, _ = a.paths(s.points[len(s.points)-1:], top)
			c.Series = append(c.Series, s)
		}
	}
	left := 0
	for _, p := range all[0].points {
		if right := int(a.x(p.at)); right >= left+5 {
			left = max(left, right-chartWidth/20)
			c.Marks = append(c.Marks, mark{X: left, Width: right - left, Text: format(p.value) + " at " + p.at.UTC().Format("15:04:05 UTC")})
			left = right
		}
	}
	return c
}

func (a axis) paths(points []point, top float64) (line, area string) {
	var lines, areas strings.Builder
	for len(points) > 0 {
		n := 1
		for n < len(points) && points[n].at.Sub(points[n-1].at) <= longestGap {
			n++
		}
		var run strings.Builder
		for _, p := range points[:n] {
			fmt.Fprintf(&run, "%.1f,%.1f ", a.x(p.at), chartHeight*(1-p.value/top))
		}
		fmt.Fprintf(&lines, "M%sh0", run.String()) // With round caps, a lone point is a dot.
		fmt.Fprintf(&areas, "M%sV%dH%.1fZ", run.String(), chartHeight, a.x(points[0].at))
		points = points[n:]
	}
	return lines.String(), areas.String()
}

// roundCount returns 1, 2 or 5 times a power of ten, at least n.
func roundCount(n float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(max(n, 1))))
	for _, factor := range [...]float64{1, 2, 5} {
		if factor*power >= n {
			return factor * power
		}
	}
	return 10 * power
}

// roundSeconds returns a round number of milliseconds, seconds, minutes, hours or days,
// at least n seconds.
func roundSeconds(n float64) float64 {
	for _, unit := range [...]float64{86400, 3600, 60, 1} {
		if n > 0.8*unit {
			return unit * roundCount(n/unit)
		}
	}
	return roundCount(max(n*1000, 100)) / 1000
}
