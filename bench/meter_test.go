package bench

import (
	"fmt"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/evtoutbox/outbox/bench/internal/figures"
)

// metered times some work, which returns its number of messages, and works out what
// each cost.
func (s site) metered(t testing.TB, work func() int) figures.Sample {
	t.Helper()
	if scale >= 1 {
		// Or the disk would still be busy with the backlog's own writing. Windows has no sync.
		_ = exec.CommandContext(t.Context(), "sync").Run()
	}
	runtime.GC()
	before, peakHeap := s.totals(t), watchHeap()
	defer peakHeap()
	began := time.Now()
	messages := float64(work())
	sample := figures.Sample{figures.Rate: messages / time.Since(began).Seconds(), figures.Heap: peakHeap()}
	for metric, total := range s.totals(t) {
		sample[metric] = (total - before[metric]) / messages
	}
	return sample
}

func (s site) totals(t testing.TB) figures.Sample {
	totals := figures.Sample{figures.Allocations: runtimeMetric("/gc/heap/allocs:objects") + runtimeMetric("/gc/heap/tiny/allocs:objects")}
	if trips := s.trips.Load(); trips > 0 {
		totals[figures.RoundTrips] = float64(trips)
	}
	if self, err := procfs.Self(); err == nil {
		if stat, err := self.Stat(); err == nil {
			totals[figures.GoCPU] = stat.CPUTime() * 1e6
		}
	}
	if used, known := s.db.cpu(t); known {
		totals[figures.DatabaseCPU] = float64(used.Microseconds())
	}
	return totals
}

func runtimeMetric(name string) float64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// watchHeap follows the live heap until it is asked for the peak, in MiB.
func watchHeap() func() float64 {
	stop, peak := make(chan struct{}), make(chan float64)
	go func() {
		var most float64
		for tick := time.Tick(20 * time.Millisecond); ; {
			most = max(most, runtimeMetric("/gc/heap/live:bytes"))
			select {
			case <-tick:
			case <-stop:
				peak <- most / (1 << 20)
				return
			}
		}
	}()
	return sync.OnceValue(func() float64 {
		close(stop)
		return <-peak
	})
}

// familyCPU is the time used by a process and its children, ended ones included.
func familyCPU(pid int) (time.Duration, bool) {
	const tick = 10 * time.Millisecond // Linux's USER_HZ
	processes, err := procfs.AllProcs()
	if err != nil {
		return 0, false
	}
	var used time.Duration
	for _, process := range processes {
		stat, err := process.Stat()
		if err != nil || stat.PID != pid && stat.PPID != pid {
			continue
		}
		own := time.Duration(stat.UTime+stat.STime) * tick
		// Whole ticks would lose much of what a pool of backends does.
		if exact, err := process.Schedstat(); err == nil {
			own = max(own, time.Duration(exact.RunningNanoseconds))
		}
		used += own + time.Duration(stat.CUTime+stat.CSTime)*tick
	}
	return used, true
}

func machine() string {
	model := runtime.GOARCH
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
			model = cpus[0].ModelName
		}
	}
	return fmt.Sprintf("%d cores of %s, %s, %s", runtime.NumCPU(), model, runtime.GOOS, runtime.Version())
}
