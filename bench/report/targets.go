package main

import (
	"fmt"
	"strings"

	"github.com/evtoutbox/outbox/bench/internal/figures"
)

// target bounds the ratio of one contender to another: a rate from below, and any
// other metric from above.
type target struct {
	work                          string
	comparison, subject, baseline string
	metric                        figures.Metric
	bound                         float64
}

const ours, textbook, bare = "evtoutbox", "textbook loop", "bare table"

func targets() []target {
	return []target{
		{"PostgreSQL drain, against the textbook loop", "Drain/postgres", ours, textbook, figures.Rate, 0.85},
		{"PostgreSQL drain, against River", "Drain/postgres", ours, "River", figures.Rate, 3},
		{"PostgreSQL commit to broker, p50, against River", "Latency/postgres", ours, "River", figures.P50, 0.7},
		{"PostgreSQL commit to broker, p99, against River", "Latency/postgres", ours, "River", figures.P99, 0.5},
		{"PostgreSQL CPU at 200 a second, against River", "Latency/postgres", ours, "River", figures.DatabaseCPU, 1},
		{"PostgreSQL producers and relay flat out, against the textbook loop", "Steady/postgres", ours, textbook, figures.Rate, 0.8},
		{"MongoDB drain, against the textbook loop", "Drain/mongodb", ours, textbook, figures.Rate, 1},
		{"MongoDB commit to broker, p50, against River", "Latency/mongodb", ours, "River on PostgreSQL", figures.P50, 4},
		{"Four MongoDB relays, against one", "Relays/mongodb", "four relays", "one relay", figures.Rate, 0.95},
		{"MySQL drain, against the textbook loop", "Drain/mysql", ours, textbook, figures.Rate, 0.7},
		{"MySQL drain, against Watermill", "Drain/mysql", ours, "Watermill", figures.Rate, 3},
		{"MySQL commit to broker, p50, against PostgreSQL", "Latency/mysql", ours, "evtoutbox on PostgreSQL", figures.P50, 10},
		{"PostgreSQL producers in Go, against a bare table", "Producer/postgres/disk", "Go", bare, figures.Rate, 0.85},
		{"The same with a 2 ms flush", "Producer/postgres/2ms-flush", "Go", bare, figures.Rate, 0.85},
		{"PostgreSQL plain inserts, against a bare table", "Producer/postgres/disk", "plain insert", bare, figures.Rate, 0.85},
		{"MySQL producers in Go, against a bare table", "Producer/mysql", "Go", bare, figures.Rate, 0.85},
		{"MySQL plain inserts, against a bare table", "Producer/mysql", "plain insert", bare, figures.Rate, 0.85},
		{"MongoDB producers in Go, against a bare table", "Producer/mongodb", "Go", bare, figures.Rate, 0.85},
	}
}

func targetsTable(results figures.Results) string {
	rows := [][]string{{"Work", "Goal", "Ratio", ""}}
	for _, t := range targets() {
		ratios := t.ratios(results)
		rows = append(rows, []string{t.work + scaleNote(results.Find(t.comparison)), t.goal(), ratios.String(), t.verdict(ratios)})
	}
	return markdownTable(rows)
}

// targetGrids have the same goals for several cases, each of which is a column. A case takes the
// place of the asterisk in a comparison's name.
var targetGrids = map[string]struct {
	cases   []string
	targets []target
}{
	"endurance-targets": {[]string{"postgres/many-keys", "postgres/few-keys", "mysql/many-keys", "mysql/few-keys"}, []target{
		{"Messages a second", "Endurance/*", "last minute", "first minute", figures.Rate, 0.95},
		{"Commit to broker, p50", "Endurance/*", "last minute", "first minute", figures.P50, 3},
	}},
	"history-targets": {[]string{"postgres", "mysql", "mongodb", "sqlite"}, []target{
		{"Drain", "History/*/drain", "history", "none", figures.Rate, 0.8},
		{"Commit to broker, p50", "History/*/latency", "history", "none", figures.P50, 1.25},
		{"A purge step", "History/*/purge", "history", "none", figures.Elapsed, 2},
		{"`evtoutbox status`", "History/*/status", "history", "none", figures.Elapsed, 2},
		{"`/metrics`", "History/*/metrics", "history", "none", figures.Elapsed, 2},
	}},
}

// gridTable gives the median of each ratio, in bold if it misses its goal.
func gridTable(cases []string, targets []target, results figures.Results) string {
	rows := [][]string{{"", "Goal"}}
	for _, name := range cases {
		rows[0] = append(rows[0], caption(figures.Comparison{Name: name, Scale: 1}))
	}
	for _, t := range targets {
		row, pattern := []string{t.work, t.goal()}, t.comparison
		for _, name := range cases {
			t.comparison = strings.Replace(pattern, "*", name, 1)
			ratios := t.ratios(results)
			cell := t.verdict(ratios)
			if len(ratios) > 0 {
				cell = strings.NewReplacer("met", figures.Number(ratios.Median()), "missed", figures.Number(ratios.Median())).Replace(cell)
			}
			row = append(row, cell+scaleNote(results.Find(t.comparison)))
		}
		rows = append(rows, row)
	}
	return markdownTable(rows)
}

func (t target) ratios(results figures.Results) figures.Values {
	c := results.Find(t.comparison)
	return c.Contender(t.subject).Against(c.Contender(t.baseline), t.metric)
}

func (t target) goal() string {
	if t.metric == figures.Rate {
		return fmt.Sprintf("%g or more", t.bound)
	}
	return fmt.Sprintf("%g or less", t.bound)
}

func (t target) verdict(ratios figures.Values) string {
	switch {
	case len(ratios) == 0:
		return "not measured"
	case t.metric == figures.Rate && ratios.Median() >= t.bound, t.metric != figures.Rate && ratios.Median() <= t.bound:
		return "met"
	}
	return "**missed**"
}
