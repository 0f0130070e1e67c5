package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/bench/internal/figures"
)

func rates(name string, values ...float64) figures.Series {
	series := figures.Series{Name: name}
	for _, value := range values {
		series.Rounds = append(series.Rounds, figures.Sample{figures.Rate: value})
	}
	return series
}

func TestAPartialRunRefreshesOnlyItsOwnRows(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "bench")
	page, run := filepath.Join(dir, pageFile), filepath.Join(dir, lastRunFile)
	require.NoError(t, os.MkdirAll(dir, 0o755))
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, chartFile)), 0o755))
	require.NoError(t, os.WriteFile(page, []byte(
		"Prose.\n<!-- figures: Drain rate rate-ratio -->\n<!-- end -->\nMore.\n<!-- figures: targets -->\n<!-- end -->\n"), 0o644))
	publish := func(results ...figures.Comparison) string {
		require.NoError(t, figures.Results(results).Save(run))
		require.NoError(t, refresh(dir, run))
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		return string(text)
	}

	publish(
		figures.Comparison{Name: "Drain/postgres", Scale: 1, Contenders: []figures.Series{rates(textbook, 1000, 4000, 2000), rates(ours, 900, 2000, 1600)}},
		figures.Comparison{Name: "Drain/mongodb", Scale: 1, Contenders: []figures.Series{rates(textbook, 100), rates(ours, 50)}},
	)
	text := publish(figures.Comparison{Name: "Drain/mongodb", Scale: 0.5, Contenders: []figures.Series{rates(textbook, 100), rates(ours, 150)}})

	assert.Contains(t, text, `Prose.
<!-- figures: Drain rate rate-ratio -->

| | | Messages a second | Ratio |
|---|---|---|---|
| PostgreSQL | textbook loop | 2,000 (1,000–4,000) | |
| | evtoutbox | 1,600 (900–2,000) | 0.80 (0.50–0.90) |
| MongoDB (at scale 0.5) | textbook loop | 100 | |
| | evtoutbox | 150 | 1.50 |

<!-- end -->
More.`)
	assert.Contains(t, text, "| 0.85 or more | 0.80 (0.50–0.90) | **missed** |")
	assert.Contains(t, text, "| 1 or more | 1.50 | met |")
	assert.Contains(t, text, "| 3 or more | | not measured |")

	chart, err := os.ReadFile(filepath.Join(dir, chartFile))
	require.NoError(t, err)
	assert.Contains(t, string(chart), `<rect class="ours" width="192"`, "1,600 on a scale that ends at 4,000")
	assert.Contains(t, string(chart), ">1,600</text>")
}

func TestAGridMarksTheGoalsThatAreMissed(t *testing.T) {
	page, err := fillPage("<!-- figures: history-targets -->\n<!-- end -->", figures.Results{
		{Name: "History/postgres/drain", Scale: 1, Contenders: []figures.Series{rates("none", 100), rates("history", 90)}},
		{Name: "History/mysql/drain", Scale: 1, Contenders: []figures.Series{rates("none", 100), rates("history", 50)}},
	})
	require.NoError(t, err)
	assert.Contains(t, page, "| | Goal | PostgreSQL | MySQL | MongoDB | SQLite |")
	assert.Contains(t, page, "| Drain | 0.8 or more | 0.90 | **0.50** | not measured | not measured |")
}

func TestAnUnknownColumnIsRefused(t *testing.T) {
	_, err := fillPage("<!-- figures: Drain speed -->\n<!-- end -->", nil)
	assert.ErrorContains(t, err, `"speed"`)
}

func TestThePageShowsThePublishedFigures(t *testing.T) {
	published, err := figures.Load(filepath.Join("..", publishedFile))
	require.NoError(t, err)
	page, err := os.ReadFile(filepath.Join("..", pageFile))
	require.NoError(t, err)
	filled, err := fillPage(string(page), published)
	require.NoError(t, err)
	assert.Equal(t, filled, string(page), "run `go run ./report` in bench/")
}
