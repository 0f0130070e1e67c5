package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"html/template"
	"slices"

	"github.com/evtoutbox/outbox/bench/internal/figures"
)

// The chart is a template, since chart libraries place text by the widths of a font
// that the reader's browser may not have.
//
//go:embed chart.svg.tmpl
var chartTemplate string

const (
	headHeight = 64
	rowHeight  = 26
	groupGap   = 12
	longestBar = 480
)

type bar struct {
	Label, Value string
	Ours         bool
	// The rest are in pixels.
	Top, Median, Lowest, Highest int
}

type group struct {
	Label string
	Top   int
	Bars  []bar
}

// drawChart shows each store's contenders in a drain, fastest first.
func drawChart(results figures.Results) ([]byte, error) {
	drains := under("Drain", results)
	if len(drains) == 0 {
		return nil, errors.New("the chart needs figures; run `make bench BENCH=Drain` first")
	}
	var fastest float64
	for _, c := range drains {
		for _, series := range c.Contenders {
			fastest = max(fastest, slices.Max(append(series.Of(figures.Rate), 1)))
		}
	}
	pixels := func(rate float64) int { return max(int(rate/fastest*longestBar), 1) }
	var groups []group
	top := headHeight
	for _, c := range drains {
		g := group{Label: caption(c), Top: top}
		for _, series := range slices.SortedFunc(slices.Values(c.Contenders), fastestFirst) {
			rates := series.Of(figures.Rate)
			top += rowHeight
			g.Bars = append(g.Bars, bar{
				Label: series.Name, Value: figures.Number(rates.Median()), Ours: series.Name == ours,
				Top: top, Median: pixels(rates.Median()), Lowest: pixels(slices.Min(rates)), Highest: pixels(slices.Max(rates)),
			})
		}
		groups, top = append(groups, g), top+rowHeight+groupGap
	}
	var chart bytes.Buffer
	err := template.Must(template.New("chart").Parse(chartTemplate)).Execute(&chart, map[string]any{"Groups": groups, "Height": top})
	return chart.Bytes(), err
}

func fastestFirst(a, b figures.Series) int {
	return cmp.Compare(b.Of(figures.Rate).Median(), a.Of(figures.Rate).Median())
}
