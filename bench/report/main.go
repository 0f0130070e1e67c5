// Report puts the last run's figures into docs/performance.md and its chart.
//
// It merges last-run.json into published.json, so that a partial run changes only
// its own rows, and draws everything from that. Run it in bench/:
//
//	go run ./report [RESULTS FILE…]
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/evtoutbox/outbox/bench/internal/figures"
)

const (
	lastRunFile   = "last-run.json"
	publishedFile = "published.json"
	pageFile      = "../docs/performance.md"
	chartFile     = "../docs/images/drain.svg"
)

func main() {
	runs := os.Args[1:]
	if _, err := os.Stat(lastRunFile); err == nil && len(runs) == 0 {
		runs = []string{lastRunFile}
	}
	if err := refresh(".", runs...); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

// refresh writes nothing unless it can write everything. Dir is bench/.
func refresh(dir string, runs ...string) error {
	page, err := os.ReadFile(filepath.Join(dir, pageFile))
	if err != nil {
		return fmt.Errorf("run this in bench/: %w", err)
	}
	published, err := figures.Load(filepath.Join(dir, publishedFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, path := range runs {
		run, err := figures.Load(path)
		if err != nil {
			return err
		}
		published = published.With(run...)
		fmt.Printf("%s: %d comparisons\n", path, len(run))
	}
	filled, err := fillPage(string(page), published)
	if err != nil {
		return err
	}
	chart, err := drawChart(published)
	if err != nil {
		return err
	}
	return errors.Join(
		published.Save(filepath.Join(dir, publishedFile)),
		os.WriteFile(filepath.Join(dir, pageFile), []byte(filled), 0o644),
		os.WriteFile(filepath.Join(dir, chartFile), chart, 0o644),
	)
}
