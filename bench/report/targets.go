package main

import (
	"fmt"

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

const ours, textbook = "evtoutbox", "textbook loop"

func targets() []target {
	all := []target{
		{"PostgreSQL drain, against the textbook loop", "Drain/postgres", ours, textbook, figures.Rate, 0.85},
		{"PostgreSQL drain, against River", "Drain/postgres", ours, "River", figures.Rate, 3.5},
		{"MongoDB drain, against the textbook loop", "Drain/mongodb", ours, textbook, figures.Rate, 1.3},
		{"MySQL drain, against the textbook loop", "Drain/mysql", ours, textbook, figures.Rate, 0.7},
		{"MySQL drain, against Watermill", "Drain/mysql", ours, "Watermill", figures.Rate, 3},
		{"MySQL drain of a million, against 100,000", "Backlog/mysql", "a million", "100,000", figures.Rate, 0.8},
		{"MySQL commit to broker, p50, against PostgreSQL", "Latency/mysql", ours, "evtoutbox on PostgreSQL", figures.P50, 10},
		{"Commit to broker, p50, against River", "Latency/postgres", ours, "River", figures.P50, 0.5},
		{"Commit to broker, p99, against River", "Latency/postgres", ours, "River", figures.P99, 0.5},
		{"Producer commits, against a bare table", "Producer/postgres/disk", ours, "bare table", figures.Rate, 0.85},
		{"The same with a 2 ms flush", "Producer/postgres/2ms-flush", ours, "bare table", figures.Rate, 0.85},
		{"Drain of a million, against 100,000", "Backlog/postgres", "a million", "100,000", figures.Rate, 0.8},
		{"Drain under an open snapshot, against none", "Snapshot/postgres", "snapshot held", "no snapshot", figures.Rate, 0.6},
	}
	for _, stuck := range []target{{subject: "blocked key", bound: 3}, {subject: "dead topic", bound: 10}} {
		for _, store := range []string{"postgres", "mongodb"} {
			for _, metric := range []figures.Metric{figures.P50, figures.P99} {
				work := fmt.Sprintf("%s latency behind a %s, %.3s, against a clean outbox", captions[store], stuck.subject, metric)
				all = append(all, target{work, "Stuck/" + store, stuck.subject, "clean outbox", metric, stuck.bound})
			}
		}
	}
	return all
}

func targetsTable(results figures.Results) string {
	rows := [][]string{{"Work", "Goal", "Ratio", ""}}
	for _, t := range targets() {
		c := results.Find(t.comparison)
		ratios := c.Contender(t.subject).Against(c.Contender(t.baseline), t.metric)
		goal := fmt.Sprintf("%g or less", t.bound)
		if t.metric == figures.Rate {
			goal = fmt.Sprintf("%g or more", t.bound)
		}
		rows = append(rows, []string{t.work + scaleNote(c), goal, ratios.String(), t.verdict(ratios)})
	}
	return markdownTable(rows)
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
