// Package figures holds what the benchmarks measure, stores it, and lays it out.
package figures

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
)

// Metric names a measurement by its unit.
type Metric string

// The metrics. Those that a turn cannot measure are missing from its sample.
const (
	Rate        Metric = "msgs/s"
	DatabaseCPU Metric = "db-µs/msg"
	GoCPU       Metric = "go-µs/msg"
	Allocations Metric = "allocs/msg"
	RoundTrips  Metric = "trips/msg"
	Heap        Metric = "heap-MiB"
	Resident    Metric = "resident-MiB"
	P50         Metric = "p50-ms"
	P99         Metric = "p99-ms"
	First       Metric = "first-ms"
	Elapsed     Metric = "ms"
)

// Sample is what one contender measured in one round.
type Sample map[Metric]float64

// Series is one contender's samples, by round.
type Series struct {
	Name   string   `json:"name"`
	Rounds []Sample `json:"rounds"`
}

// Comparison is one benchmark's outcome. Its first contender is the baseline.
type Comparison struct {
	// Name is the benchmark's, such as "Drain/postgres".
	Name       string   `json:"name"`
	Machine    string   `json:"machine"`
	Servers    []string `json:"servers"`
	Scale      float64  `json:"scale"`
	Contenders []Series `json:"contenders"`
}

// Contender returns the series of that name, which is empty if there is none.
func (c Comparison) Contender(name string) Series {
	for _, series := range c.Contenders {
		if series.Name == name {
			return series
		}
	}
	return Series{}
}

// Values is one figure for each round.
type Values []float64

// Of returns a metric's values, from the rounds that have it.
func (s Series) Of(metric Metric) (values Values) {
	for _, sample := range s.Rounds {
		if value, ok := sample[metric]; ok {
			values = append(values, value)
		}
	}
	return values
}

// Against divides by another series within each round, so that a slow spell of the
// machine cancels out.
func (s Series) Against(baseline Series, metric Metric) (ratios Values) {
	for round := range min(len(s.Rounds), len(baseline.Rounds)) {
		if value, ok := s.Rounds[round][metric]; ok && baseline.Rounds[round][metric] > 0 {
			ratios = append(ratios, value/baseline.Rounds[round][metric])
		}
	}
	return ratios
}

// Median needs at least one value.
func (v Values) Median() float64 {
	sorted := slices.Sorted(slices.Values(v))
	return (sorted[(len(v)-1)/2] + sorted[len(v)/2]) / 2
}

// Results is the content of a results file.
type Results []Comparison

// Find returns the comparison of that name, which is empty if there is none.
func (r Results) Find(name string) Comparison {
	if i := r.index(name); i >= 0 {
		return r[i]
	}
	return Comparison{}
}

func (r Results) index(name string) int {
	return slices.IndexFunc(r, func(c Comparison) bool { return c.Name == name })
}

// With replaces the comparisons of the same names, and adds the others.
func (r Results) With(newer ...Comparison) Results {
	r = slices.Clone(r)
	for _, c := range newer {
		if i := r.index(c.Name); i >= 0 {
			r[i] = c
		} else {
			r = append(r, c)
		}
	}
	return r
}

// Load reads a results file.
func Load(path string) (results Results, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &results); err != nil {
		return nil, fmt.Errorf("%s is not a results file: %w", path, err)
	}
	return results, nil
}

// Save writes a results file, with a line for each comparison.
func (r Results) Save(path string) error {
	data := []byte("[")
	for i, c := range r {
		line, err := json.Marshal(c)
		if err != nil {
			return err
		}
		if i > 0 {
			data = append(data, ',')
		}
		data = append(append(data, '\n'), line...)
	}
	return os.WriteFile(path, append(data, "\n]\n"...), 0o644)
}
