package driver_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
	"github.com/evtoutbox/outbox/stores/sqlite/driver"
)

// Run each in a process of its own, since they report what the whole process holds.

func BenchmarkIdleFiles(b *testing.B) {
	dir := b.TempDir()
	migrated(b, request(b, filepath.Join(dir, "template"), "outbox", nil)).Close()
	template, err := os.ReadFile(filepath.Join(dir, "template"))
	require.NoError(b, err)
	for i := range idleTenants() {
		require.NoError(b, os.WriteFile(filepath.Join(dir, fmt.Sprintf("tenant_%d.db", i)), template, 0o600))
	}
	measureIdle(b, filepath.Join(dir, "tenant_*.db"), "outbox")
}

// It copies one table's schema, since each migration would parse all the tables before it again.
func BenchmarkIdleTables(b *testing.B) {
	path := filepath.Join(b.TempDir(), "app.db")
	migrated(b, request(b, path, "template", nil)).Close()
	db, err := sqlite.Open(path)
	require.NoError(b, err)
	var schema string
	require.NoError(b, db.QueryRowContext(b.Context(), "SELECT group_concat(sql, ';' ORDER BY rowid) FROM sqlite_master WHERE name GLOB 'template*'").Scan(&schema))
	schema += "; INSERT INTO template_format SELECT * FROM TEMPLATE_format"
	for i := range idleTenants() {
		_, err := db.ExecContext(b.Context(), strings.ReplaceAll(schema, "template", fmt.Sprint("tenant_", i)))
		require.NoError(b, err)
	}
	require.NoError(b, db.Close())
	measureIdle(b, path, "tenant_*")
}

func idleTenants() int {
	if testing.Short() {
		return 30
	}
	return 500
}

// measureIdle relays for all that the pattern finds. An iteration is three seconds, and one search.
func measureIdle(b *testing.B, path, table string) {
	finder, err := driver.Driver().NewFinder(request(b, path, table, nil))
	require.NoError(b, err)
	began := processorTime(b)
	tenants, err := finder.Find(b.Context())
	require.NoError(b, err)
	require.Len(b, tenants, idleTenants())
	group, err := evtoutbox.NewRelayGroup(evtoutbox.RelayGroupConfig{})
	require.NoError(b, err)

	var (
		running, delivered sync.WaitGroup
		clients            driverkit.Clients
	)
	ctx, stop := context.WithCancel(b.Context())
	defer running.Wait()
	defer stop()
	for _, tenant := range tenants {
		store, err := driver.Driver().OpenStore(request(b, strings.TrimPrefix(tenant.URL, "sqlite:"), tenant.Table, &clients))
		require.NoError(b, err)
		b.Cleanup(store.Close)
		require.NoError(b, store.Transact(ctx, func(enqueue driverkit.Enqueue) error {
			_, err := enqueue(ctx, evtoutbox.Message{Topic: "t"})
			return err
		}))
		delivered.Add(1)
		done := sync.OnceFunc(delivered.Done)
		transport := evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { done(); return nil })
		relay, err := evtoutbox.NewRelay(store.Store, transport, evtoutbox.Config{Group: group, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(b, err)
		running.Go(func() {
			defer done()
			assert.NoError(b, relay.Run(ctx))
		})
	}
	delivered.Wait()
	start := processorTime(b) - began
	idle := func() {
		time.Sleep(3 * time.Second)
		_, err := finder.Find(ctx)
		require.NoError(b, err)
	}
	for range idleTenants() / 50 { // Polls slow down, and spare connections close.
		idle()
	}

	began = processorTime(b)
	for b.Loop() {
		idle()
	}
	b.ReportMetric(100*(processorTime(b)-began).Seconds()/b.Elapsed().Seconds(), "%core")
	b.ReportMetric(start.Seconds(), "start-cpu-s")
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(b, err)
	b.ReportMetric(float64(len(descriptors)), "descriptors")
	memory, err := os.ReadFile("/proc/self/statm")
	require.NoError(b, err)
	var resident int
	_, err = fmt.Sscan(string(memory), new(int), &resident)
	require.NoError(b, err)
	b.ReportMetric(float64(resident*os.Getpagesize())/(1<<20), "MiB")
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
