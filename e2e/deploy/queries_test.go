//go:build linux

package deploy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// query is a panel's or a variable's.
type query struct {
	name, expr, legend string
	isVariable         bool
}

// dashboardQueries returns them all, named "Title/A" or "$variable".
func dashboardQueries(t *testing.T) (all []query) {
	t.Helper()
	text, err := os.ReadFile(chart + "/grafana.json")
	require.NoError(t, err)
	var board struct {
		Templating struct {
			List []struct{ Type, Name, Query, AllValue string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ RefID, Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal(text, &board))
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			all = append(all, query{name: panel.Title + "/" + target.RefID, expr: target.Expr, legend: target.LegendFormat})
		}
	}
	require.Len(t, all, strings.Count(string(text), `"expr"`), "a query is where this test does not look")
	for _, variable := range board.Templating.List {
		if variable.Type == "query" {
			require.Equal(t, ".*", variable.AllValue, "All must match a series that lacks the label")
			all = append(all, query{name: "$" + variable.Name, expr: variable.Query, isVariable: true})
		}
	}
	return all
}

// choice has the values picked for the variables. One that it lacks is All.
type choice map[string]string

// fill leaves an unknown variable in, which then matches nothing.
func (c choice) fill(expr string) string {
	pairs := []string{"$__rate_interval", "5m"}
	for _, name := range []string{"job", "outbox", "subscription", "topic"} {
		pairs = append(pairs, "$"+name+`"`, cmp.Or(strings.ReplaceAll(regexp.QuoteMeta(c[name]), `\`, `\\`), ".*")+`"`)
	}
	return strings.NewReplacer(pairs...).Replace(expr)
}

// prometheus is the server's address.
type prometheus string

func (p prometheus) ask(path string, params url.Values, data any) error {
	status, body := get("http://" + string(p) + "/api/v1/" + path + "?" + params.Encode())
	if status != http.StatusOK {
		return fmt.Errorf("status %d: %s", status, body)
	}
	return json.Unmarshal([]byte(body), &struct{ Data any }{data})
}

type sample struct {
	Metric map[string]string
	Value  [2]any
}

func (p prometheus) samples(expr string) ([]sample, error) {
	var data struct{ Result []sample }
	err := p.ask("query", url.Values{"query": {expr}}, &data)
	return data.Result, err
}

var (
	labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	legendLabel = regexp.MustCompile(`\{\{(\w+)\}\}`)
)

// shown returns what Grafana would: each line's value by its legend, or a variable's options.
func (p prometheus) shown(q query, picked choice) (map[string]float64, error) {
	lines := map[string]float64{}
	if q.isVariable {
		parts := labelValues.FindStringSubmatch(picked.fill(q.expr))
		if parts == nil {
			return nil, errors.New("it is not label_values(SELECTOR, LABEL)")
		}
		var options []string
		err := p.ask("label/"+parts[2]+"/values", url.Values{"match[]": {parts[1]}}, &options)
		for _, option := range options {
			lines[option] = 1
		}
		return lines, err
	}
	samples, err := p.samples(picked.fill(q.expr))
	for _, s := range samples {
		legend := legendLabel.ReplaceAllStringFunc(q.legend, func(use string) string { return s.Metric[strings.Trim(use, "{}")] })
		legend = strings.Join(strings.Fields(legend), " ")
		if _, taken := lines[legend]; taken {
			return nil, fmt.Errorf("two lines have the legend %q", legend)
		}
		if value, _ := strconv.ParseFloat(fmt.Sprint(s.Value[1]), 64); !math.IsNaN(value) {
			lines[legend] = value
		}
	}
	return lines, err
}

var (
	selectorPattern = regexp.MustCompile(`(\w*)\{([^}]*)\}`)
	matcherPattern  = regexp.MustCompile(`(\w+)(=~|!=|=)"([^"]*)"`)
	groupingPattern = regexp.MustCompile(`\b(?:by|on) \(([^)]*)\)`)
)

// check requires data of the query. That is not enough, since a misspelt label matches ".*" and
// groups everything as one. So each name and value that it uses must also be on a real series.
func (p prometheus) check(q query) error {
	lines, err := p.shown(q, nil)
	if err != nil || len(lines) == 0 {
		return cmp.Or(err, errors.New("it returns no data"))
	}
	expr, known := choice(nil).fill(q.expr), map[string]bool{}
	for _, selector := range selectorPattern.FindAllStringSubmatch(expr, -1) {
		labels, err := p.checkSelector(selector[1], selector[2])
		if err != nil {
			return err
		}
		maps.Copy(known, labels)
	}
	for _, grouping := range groupingPattern.FindAllStringSubmatch(expr, -1) {
		for label := range strings.SplitSeq(grouping[1], ", ") {
			if !known[label] {
				return fmt.Errorf("it groups by %s, which no series has", label)
			}
		}
	}
	for _, use := range legendLabel.FindAllStringSubmatch(q.legend, -1) {
		samples, err := p.samples(expr)
		// Only a subscription's series have that label, so it is enough that the query keeps it.
		kept := use[1] == "subscription" && strings.Contains(expr, "by (job, outbox, subscription")
		if !kept && !slices.ContainsFunc(samples, func(s sample) bool { return s.Metric[use[1]] != "" }) {
			return cmp.Or(err, fmt.Errorf("its legend has %s, which no result has", use[1]))
		}
	}
	return nil
}

// checkSelector returns the labels of the series that it picks.
func (p prometheus) checkSelector(metric, matchers string) (labels map[string]bool, err error) {
	var series []map[string]string
	if err := p.ask("series", url.Values{"match[]": {cmp.Or(metric, "{"+matchers+"}")}}, &series); err != nil {
		return nil, err
	}
	labels, pairs := map[string]bool{}, map[[2]string]bool{}
	for _, s := range series {
		for label, value := range s {
			labels[label], pairs[[2]string{label, value}] = true, true
		}
	}
	for _, matcher := range matcherPattern.FindAllStringSubmatch(matchers, -1) {
		for value := range strings.SplitSeq(matcher[3], "|") {
			if !labels[matcher[1]] || value != ".*" && !pairs[[2]string{matcher[1], value}] {
				return nil, fmt.Errorf("no series of %s has %s=%q", metric, matcher[1], value)
			}
		}
	}
	return labels, nil
}

// misspellings returns the query with a letter added to one word, for each of its words.
func (q query) misspellings() (all []query) {
	for _, word := range regexp.MustCompile(`\b[a-zA-Z_]\w+`).FindAllStringIndex(q.expr, -1) {
		wrong := q
		wrong.expr = q.expr[:word[1]] + "x" + q.expr[word[1]:]
		all = append(all, wrong)
	}
	for _, use := range legendLabel.FindAllStringSubmatchIndex(q.legend, -1) {
		wrong := q
		wrong.legend = q.legend[:use[3]] + "x" + q.legend[use[3]:]
		all = append(all, wrong)
	}
	return all
}
