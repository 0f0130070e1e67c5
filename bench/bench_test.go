package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	topic        = "bench.orders"
	payloadBytes = 256
	// rounds is odd, so that the median is one of them.
	rounds = 5
)

// database is one kind of store. Each method replaces whatever the last one made.
type database interface {
	fillOutbox(b *testing.B, size backlog) evtoutbox.Store
	// fillTextbook returns one turn of the loop that a team would write by hand.
	fillTextbook(b *testing.B) (drainBatch func(context.Context, publishBatch) (int, error))
	newConsumer(b *testing.B) consumer
	// flags point the binary at the outbox.
	flags() []string
}

// backlog is written by plain inserts, with the keys taking turns.
type backlog struct{ messages, keys, payloadBytes int }

func onEachDatabase(b *testing.B, run func(b *testing.B, db database)) {
	b.Helper()
	b.Run("postgres", func(b *testing.B) { run(b, openPostgres(b)) })
	b.Run("mongodb", func(b *testing.B) { run(b, openMongoDB(b)) })
}

// contender's rate makes a fresh start, and returns messages a second.
type contender struct {
	name string
	rate func() float64
}

// compare lets two contenders take turns to go first, and reports their median
// rates, and the median and spread of the ratio within a round.
func compare(b *testing.B, ours, baseline contender) {
	b.Helper()
	var rates [2][]float64
	var ratios []float64
	for round := range rounds {
		for _, i := range []int{round % 2, 1 - round%2} {
			rates[i] = append(rates[i], []contender{ours, baseline}[i].rate())
		}
		ratios = append(ratios, rates[0][round]/rates[1][round])
		fmt.Fprintf(os.Stderr, "%s, round %d of %d: %s %.0f/s, %s %.0f/s\n",
			b.Name(), round+1, rounds, ours.name, rates[0][round], baseline.name, rates[1][round])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(rates[0]), ours.name+"-msgs/s")
	b.ReportMetric(median(rates[1]), baseline.name+"-msgs/s")
	b.ReportMetric(median(ratios), "ratio")
	b.ReportMetric(slices.Min(ratios), "ratio-lowest")
	b.ReportMetric(slices.Max(ratios), "ratio-highest")
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// payload is random, so that no database can compress it within a row.
func payload(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func binary(b *testing.B) string {
	b.Helper()
	return testkit.BuildBinary(b, "github.com/evtoutbox/outbox/cmd/evtoutbox")
}
