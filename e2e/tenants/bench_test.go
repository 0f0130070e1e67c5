//go:build linux

package tenants

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	size    = flag.Int("tenants", 500, "how many schemas the benchmark has")
	backlog = flag.Int("backlog", 100_000, "how many messages its busy tenant drains")
	window  = flag.Duration("idle", 2*time.Minute, "how long it measures the idle relay")
)

const (
	scrapeInterval = 15 * time.Second
	probeInterval  = 25 * time.Millisecond
)

// BenchmarkTenants is one long measurement; run it with -benchtime=1x. The relay has its default
// settings, and its metrics are scraped throughout.
func BenchmarkTenants(b *testing.B) {
	r := newRig(b, *size)
	r.configure(toStdout)
	r.start("--config", r.file)
	began := time.Now()
	r.awaitServing(*size)
	b.ReportMetric(time.Since(began).Seconds(), "start-s")
	stopScraping := r.keepScraping()
	defer stopScraping()

	time.Sleep(*window / 4) // The start's work reaches the server's statistics late.
	r.measureIdle(b)

	r.addTenant(*size)
	r.enqueue(*size, "new")
	added := time.Now()
	b.ReportMetric(r.arrived("new", 1)[0].Sub(added).Seconds(), "new-tenant-s")

	r.measureFairness(b)
	b.ReportMetric(r.peakMiB(), "busy-peak-MiB")
	b.ReportMetric(0, "ns/op")
}

func (r *rig) keepScraping() (stop func()) {
	stopped, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for {
			r.get("/metrics")
			select {
			case <-stopped:
				return
			case <-time.After(scrapeInterval):
			}
		}
	}()
	return func() {
		close(stopped)
		<-ended
	}
}

// measureIdle counts the CPU time of the relay's own backends, which must be on this machine.
func (r *rig) measureIdle(b *testing.B) {
	b.Helper()
	transactions := func() (count float64) {
		require.NoError(b, r.pool.QueryRow(b.Context(), "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()").Scan(&count))
		return count
	}
	atStart := map[int]time.Duration{}
	for _, pid := range r.backends() {
		atStart[pid] = cpuTime(pid)
	}
	var (
		connections, samples int
		used                 = map[int]time.Duration{}
	)
	began, before, relayBefore := time.Now(), transactions(), cpuTime(r.relay.PID())
	for ; time.Since(began) < *window; samples++ {
		time.Sleep(time.Second)
		pids := r.backends()
		connections = max(connections, len(pids))
		for _, pid := range pids {
			used[pid] = max(used[pid], cpuTime(pid)-atStart[pid])
		}
	}
	var total time.Duration
	for _, spent := range used {
		total += spent
	}
	seconds := time.Since(began).Seconds()
	b.ReportMetric(float64(connections), "idle-connections")
	b.ReportMetric(r.peakMiB(), "idle-peak-MiB")
	b.ReportMetric((transactions()-before-float64(samples))/seconds, "idle-db-xacts/s")
	b.ReportMetric(1000*total.Seconds()/seconds, "idle-db-cpu-ms/s")
	b.ReportMetric(1000*(cpuTime(r.relay.PID())-relayBefore).Seconds()/seconds, "idle-relay-cpu-ms/s")
}

// cpuTime is zero for a process that has ended.
func cpuTime(pid int) time.Duration {
	const tick = 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0
	}
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	user, _ := strconv.Atoi(fields[11])
	system, _ := strconv.Atoi(fields[12])
	return time.Duration(user+system) * tick
}

// measureFairness times one tenant's messages from the start of their insert, first alone and then beside another's backlog.
func (r *rig) measureFairness(b *testing.B) {
	b.Helper()
	const quiet, busy, idleProbes = 0, 1, 200
	probe := func(name string, more func(sent int) bool) (median time.Duration, count int) {
		var sent []time.Time
		for ; len(sent) == 0 || more(len(sent)); time.Sleep(probeInterval) {
			sent = append(sent, time.Now())
			r.enqueue(quiet, fmt.Sprint(name, len(sent)-1))
		}
		delays := make([]time.Duration, len(sent))
		for i, at := range sent {
			delays[i] = r.arrived(fmt.Sprint(name, i), 1)[0].Sub(at)
		}
		slices.Sort(delays)
		return delays[len(delays)/2], len(delays)
	}
	alone, _ := probe("alone-", func(sent int) bool { return sent < idleProbes })

	arrived := func() int {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.bulk
	}
	r.exec("INSERT INTO "+schema(busy)+`.outbox (id, topic, ordering_key, payload)
		SELECT 'bulk-' || n, 'orders', 'key-' || n % 1000, convert_to(repeat('x', 256), 'UTF8') FROM generate_series(1, $1::int) AS n`, *backlog)
	began := time.Now()
	beside, probes := probe("beside-", func(int) bool { return arrived() < *backlog && time.Since(began) < patience })
	b.ReportMetric(float64(*backlog)/time.Since(began).Seconds(), "drained/s")
	r.arrived(fmt.Sprint("bulk-", *backlog), 1)
	b.ReportMetric(1000*alone.Seconds(), "idle-median-ms")
	b.ReportMetric(1000*beside.Seconds(), "busy-median-ms")
	b.ReportMetric(float64(beside)/float64(alone), "busy/idle")
	b.ReportMetric(float64(probes), "busy-probes")
}
