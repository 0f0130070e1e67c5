package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"math"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// The settings, which doc.go explains.
var (
	postgresURL = os.Getenv("BENCH_POSTGRES_URL")
	mongoURL    = os.Getenv("BENCH_MONGODB_URL")
	mysqlURL    = os.Getenv("BENCH_MYSQL_URL")
	natsURL     = os.Getenv("BENCH_NATS_URL")
	resultsFile = cmp.Or(os.Getenv("BENCH_RESULTS"), "last-run.json")
	only        = os.Getenv("BENCH_ONLY")
	scale       = positive("BENCH_SCALE", 1)
	fixedRounds = int(math.Ceil(positive("BENCH_ROUNDS", 0)))
)

// interrupted ends on Ctrl-C, so that the turn under way fails and cleans up.
var interrupted context.Context

func TestMain(m *testing.M) {
	if dir := os.Getenv(brokerDirVariable); dir != "" {
		serveBroker(dir)
	}
	var stop context.CancelFunc
	interrupted, stop = signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(interrupted, stop) // A second Ctrl-C kills.
	// Each benchmark has rounds of its own.
	if err := flag.Set("test.benchtime", "1x"); err != nil {
		panic(err)
	}
	testkit.Main(m)
}

func positive(variable string, fallback float64) float64 {
	text := os.Getenv(variable)
	if text == "" {
		return fallback
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || !(value > 0 && value <= 1000) {
		fmt.Fprintf(os.Stderr, "%s is %q; give a number above 0 and up to 1000, or leave it unset\n", variable, text)
		os.Exit(2)
	}
	return value
}

func scaled(messages int) int { return max(int(float64(messages)*scale), 10) }

func scaledTime(d time.Duration) time.Duration {
	return max(time.Duration(float64(d)*scale), 50*time.Millisecond)
}

// scratchName names a schema, database or stream that nobody else has.
func scratchName() string { return "evtoutbox_bench_" + randomWord() }

func randomWord() string { return strings.ToLower(rand.Text()[:8]) }
