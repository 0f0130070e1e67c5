package main

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/bench/internal/figures"
)

// A block of the page lies between "<!-- figures: WHAT -->" and "<!-- end -->". WHAT
// is "machine", "targets", one of targetGrids, or a benchmark's name and some of the columns below.
var block = regexp.MustCompile(`(?s)<!-- figures: (\S[^\n]*?) -->\n.*?<!-- end -->`)

func fillPage(page string, results figures.Results) (string, error) {
	var errs []error
	page = block.ReplaceAllStringFunc(page, func(old string) string {
		what := block.FindStringSubmatch(old)[1]
		content, err := render(strings.Fields(what), results)
		errs = append(errs, err)
		return fmt.Sprintf("<!-- figures: %s -->\n\n%s\n<!-- end -->", what, content)
	})
	return page, errors.Join(errs...)
}

func render(what []string, results figures.Results) (string, error) {
	switch what[0] {
	case "machine":
		return describeMachines(results), nil
	case "targets":
		return targetsTable(results), nil
	}
	if grid, is := targetGrids[what[0]]; is {
		return gridTable(grid.cases, grid.targets, results), nil
	}
	return comparisonsTable(under(what[0], results), what[1:])
}

func under(benchmark string, results figures.Results) figures.Results {
	return slices.DeleteFunc(slices.Clone(results), func(c figures.Comparison) bool {
		// An asterisk stands for any store.
		pattern := strings.ReplaceAll(regexp.QuoteMeta(benchmark), `\*`, `[^/]+`)
		return !regexp.MustCompile("^" + pattern + "(/|$)").MatchString(c.Name)
	})
}

func describeMachines(results figures.Results) string {
	var machines, servers []string
	for _, c := range results {
		machines, servers = append(machines, c.Machine), append(servers, c.Servers...)
	}
	return fmt.Sprintf("- Machine: %s.\n- Servers: %s.\n", strings.Join(distinct(machines), "; "), strings.Join(distinct(servers), ", "))
}

func distinct(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }

type column struct {
	heading string
	metric  figures.Metric
	style   style
}

type style int

const (
	medianOnly style = iota
	withSpread
	againstBaseline
)

var columns = map[string]column{
	"rate":          {"Messages a second", figures.Rate, withSpread},
	"rate-ratio":    {"Ratio", figures.Rate, againstBaseline},
	"p50":           {"p50, ms", figures.P50, withSpread},
	"p50-ratio":     {"Ratio", figures.P50, againstBaseline},
	"p99":           {"p99, ms", figures.P99, withSpread},
	"p99-ratio":     {"Ratio", figures.P99, againstBaseline},
	"first":         {"First message, ms", figures.First, medianOnly},
	"elapsed":       {"Milliseconds", figures.Elapsed, withSpread},
	"elapsed-ratio": {"Ratio", figures.Elapsed, againstBaseline},
	"db-cpu":        {"Database CPU, µs", figures.DatabaseCPU, medianOnly},
	"go-cpu":        {"Go CPU, µs", figures.GoCPU, medianOnly},
	"allocs":        {"Allocations", figures.Allocations, medianOnly},
	"trips":         {"Database round trips", figures.RoundTrips, medianOnly},
	"heap":          {"Peak live heap, MiB", figures.Heap, medianOnly},
	"resident":      {"Peak resident, MiB", figures.Resident, medianOnly},
}

func (c column) cell(series, baseline figures.Series) string {
	values := series.Of(c.metric)
	switch {
	case len(values) == 0, c.style == againstBaseline && series.Name == baseline.Name:
		return ""
	case c.style == againstBaseline:
		return series.Against(baseline, c.metric).String()
	case c.style == withSpread:
		return values.String()
	}
	return figures.Number(values.Median())
}

func comparisonsTable(comparisons figures.Results, columnNames []string) (string, error) {
	rows := [][]string{{"", ""}}
	for _, name := range columnNames {
		if _, known := columns[name]; !known {
			return "", fmt.Errorf("the page asks for a column %q, which report/page.go does not have", name)
		}
		rows[0] = append(rows[0], columns[name].heading)
	}
	if len(comparisons) == 0 {
		return "Not measured.\n", nil
	}
	for _, c := range comparisons {
		label := caption(c)
		for _, series := range c.Contenders {
			row := []string{label, series.Name}
			for _, name := range columnNames {
				row = append(row, columns[name].cell(series, c.Contenders[0]))
			}
			rows, label = append(rows, row), ""
		}
	}
	return markdownTable(rows), nil
}

var captions = map[string]string{
	"postgres": "PostgreSQL", "mongodb": "MongoDB", "mysql": "MySQL", "sqlite": "SQLite",
	"1ms": "1 ms", "5ms": "5 ms", "2ms-flush": "2 ms flush", "disk": "local disk",
	"many-keys": "many keys", "few-keys": "four keys",
}

// caption names a comparison by the parts of its name that tell it from its siblings.
func caption(c figures.Comparison) string {
	var words []string
	for part := range strings.SplitSeq(c.Name, "/") {
		if word, known := captions[part]; known {
			words = append(words, word)
		}
	}
	return cmp.Or(strings.Join(words, ", "), c.Name) + scaleNote(c)
}

// scaleNote keeps a quick run from passing for a full one.
func scaleNote(c figures.Comparison) string {
	if c.Scale == 1 || c.Name == "" {
		return ""
	}
	return fmt.Sprintf(" (at scale %g)", c.Scale)
}

func markdownTable(rows [][]string) string {
	var table strings.Builder
	for i, row := range rows {
		table.WriteString(strings.ReplaceAll("| "+strings.Join(row, " | ")+" |\n", "  ", " "))
		if i == 0 {
			table.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return table.String()
}
