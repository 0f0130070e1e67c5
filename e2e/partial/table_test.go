//go:build unix

package partial

import (
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var (
	rowsFlag    = flag.String("rows", "", "run only the rows whose names match this regular expression")
	storeFlag   = flag.String("store", "", "run only on postgres, mongodb, mysql or sqlite")
	releaseFlag = flag.Bool("release", false, "run the last release's binary in place of today's")
)

const (
	postgres = "postgres"
	mongodb  = "mongodb"
	mysql    = "mysql"
	sqlite   = "sqlite"
)

var (
	everyStore = []string{postgres, mongodb, mysql, sqlite}
	onServers  = []string{postgres, mongodb, mysql}
	inRelease  = []string{postgres, mongodb, sqlite}
)

type row struct {
	name   string
	stores []string
	run    func(*trial)
}

// waitingRows spend most of their time on a lease, an outage or a slow peer. They
// begin in this order.
var waitingRows = []row{
	{"NoStandby", onServers, noStandby},
	{"Poison", everyStore, poison},
	{"TwoKills", everyStore, twoKills},
	{"BrokerDown", everyStore, brokerDown},
	{"SlowStoreLink", onServers, slowStoreLink},
	{"SlowWebhookLink", everyStore, slowWebhookLink},
	{"RetryAfterOneKey", everyStore, retryAfter(1)},
	{"RetryAfter500Keys", everyStore, retryAfter(500)},
	{"AllGet400", everyStore, allRefused(http.StatusBadRequest)},
	{"AllGet401", everyStore, allRefused(http.StatusUnauthorized)},
	{"AllGet404", everyStore, allRefused(http.StatusNotFound)},
	{"AllGet415", everyStore, allRefused(http.StatusUnsupportedMediaType)},
	{"Sigterm", everyStore, sigterm},
	{"OutageSeenByThree", everyStore, outageSeenByThree},
	{"HangingKeys", everyStore, hangingKeys},
}

// busyRows need the machine to themselves.
var busyRows = []row{
	{"RejectionsAfterOutage", everyStore, rejectionsAfterOutage},
	{"DeadRoute20Topics", everyStore, deadRoute(20)},
	{"DeadRoute10000Topics", everyStore, deadRoute(10_000)},
	{"PausedBacklog", everyStore, pausedBacklog},
	{"BlockedBacklogOneKey", everyStore, blockedBacklog(1)},
	{"BlockedBacklog1000Keys", everyStore, blockedBacklog(1000)},
	{"HealthyToNATS", inRelease, againstRelease(toNATS)},
	{"HealthyToWebhook", inRelease, againstRelease(toWebhook)},
}

const binaryPackage = "github.com/evtoutbox/outbox/cmd/evtoutbox"

var releasedBinary string // It is built once.

func buildRelease(t testing.TB) string {
	t.Helper()
	if releasedBinary == "" {
		releasedBinary = testkit.BuildReleased(t, binaryPackage)
	}
	return releasedBinary
}

// chosenTrials returns a trial for each row and store that the flags allow.
func chosenTrials(b *testing.B, rows []row) (trials []*trial) {
	b.Helper()
	pattern, err := regexp.Compile(*rowsFlag)
	require.NoError(b, err, "-rows")
	require.Contains(b, append([]string{""}, everyStore...), *storeFlag, "-store")
	matches := func(r row) bool { return pattern.MatchString(r.name) }
	require.True(b, slices.ContainsFunc(slices.Concat(waitingRows, busyRows), matches), "-rows matches no row")

	turn := make(chan struct{}, 1)
	for _, r := range rows {
		for _, store := range r.stores {
			if !matches(r) || *storeFlag != "" && *storeFlag != store || *releaseFlag && !slices.Contains(inRelease, store) {
				continue
			}
			t := &trial{TB: b, row: r, store: store, turn: turn}
			if *releaseFlag {
				t.binary = buildRelease(b)
			} else {
				t.binary = testkit.BuildBinary(b, binaryPackage)
			}
			trials = append(trials, t)
		}
	}
	if len(trials) == 0 {
		b.Skip("none of its rows is chosen")
	}
	return trials
}

// BenchmarkSideBySide starts all its rows at once, since benchmarks cannot run in
// parallel. Each sub-benchmark then waits for one, and reports it.
func BenchmarkSideBySide(b *testing.B) {
	trials := chosenTrials(b, waitingRows)
	for _, t := range trials {
		t.start()
	}
	report(b, trials)
}

func BenchmarkAlone(b *testing.B) { report(b, chosenTrials(b, busyRows)) }

func report(b *testing.B, trials []*trial) {
	b.Helper()
	for _, t := range trials {
		b.Run(t.Name(), func(b *testing.B) {
			t.start()
			t.handOver(b)
			b.ReportMetric(0, "ns/op") // This hides it.
			for _, f := range t.figures {
				b.ReportMetric(f.value, f.unit)
			}
		})
	}
	var table strings.Builder
	table.WriteString("\n| Row | Store | Figures | Verdict |\n|---|---|---|---|\n")
	for _, t := range trials {
		if t.done != nil {
			<-t.done
			fmt.Fprintf(&table, "| %s | %s | %s | %s |\n", t.row.name, t.store, joinFigures(t.figures), t.verdict())
		}
	}
	fmt.Println(table.String())
}

// TestEveryRowRuns checks loss and order, and no bound. The rows are on SQLite where
// they can be, but for the one that measures each store in its own way. With -store,
// they are on that store.
func TestEveryRowRuns(t *testing.T) {
	binary := testkit.BuildBinary(t, binaryPackage)
	turn := make(chan struct{}, 4)
	var trials []*trial
	for _, r := range slices.Concat(waitingRows, busyRows) {
		stores := []string{sqlite}
		switch {
		case *storeFlag != "":
			stores = slices.DeleteFunc(slices.Clone(r.stores), func(store string) bool { return store != *storeFlag })
		case r.name == "BrokerDown":
			stores = r.stores
		case !slices.Contains(r.stores, sqlite):
			stores = r.stores[:1]
		}
		for _, store := range stores {
			tiny := &trial{TB: t, row: r, store: store, turn: turn, binary: binary, tiny: true}
			tiny.start()
			trials = append(trials, tiny)
		}
	}
	for _, tiny := range trials {
		t.Run(tiny.Name(), func(t *testing.T) {
			tiny.handOver(t)
			assert.NotEmpty(t, tiny.figures)
		})
		<-tiny.done // Also if -run has left it out.
	}
}
