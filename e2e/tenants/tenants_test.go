//go:build linux

package tenants

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTenantsShareAPoolAndComeAndGo(t *testing.T) {
	t.Parallel()
	const tenants = 30
	r := newRig(t, tenants)
	r.configure(toStdout)
	r.start("--config", r.file)
	r.awaitServing(tenants)
	for n := range tenants {
		r.enqueue(n, fmt.Sprint("first-", n))
	}
	for n := range tenants {
		r.arrived(fmt.Sprint("first-", n), 1)
	}
	assert.LessOrEqual(t, len(r.backends()), 20)

	r.addTenant(tenants)
	r.enqueue(tenants, "new")
	r.arrived("new", 1)

	r.exec("DROP SCHEMA " + schema(0) + " CASCADE")
	r.awaitServing(tenants)
	assert.NotContains(t, r.get("/metrics"), schema(0)+`"`)
	assert.NotRegexp(t, `(?m)level=(WARN|ERROR).*`+schema(0)+`\b`, r.logged())

	r.configure("migrate: true\nsubscriptions: {one: {topic: '*', " + toStdout + "}, two: {topic: orders, " + toStdout + "}}")
	r.await("every tenant has its subscriptions", 100*time.Millisecond, func() bool {
		var queues int
		require.NoError(t, r.pool.QueryRow(t.Context(), "SELECT count(*) FROM pg_tables WHERE tablename = 'outbox_to_two'").Scan(&queues))
		return queues == tenants
	})
	r.exec("CREATE SCHEMA " + schema(0))
	r.awaitServing(tenants + 1)
	for n := range tenants {
		r.enqueue(n, fmt.Sprint("copied-", n))
	}
	for n := range tenants {
		r.arrived(fmt.Sprint("copied-", n), 2)
	}
	assert.LessOrEqual(t, len(r.backends()), 20)

	r.relay.Signal(syscall.SIGTERM)
	require.NoError(t, r.relay.Wait())
	for n := range tenants {
		assert.Len(t, r.arrived(fmt.Sprint("first-", n), 1), 1)
		assert.Len(t, r.arrived(fmt.Sprint("copied-", n), 2), 2)
	}
}

func TestAPatternInFlagsWaitsForItsFirstTenantAndOutlivesSIGHUP(t *testing.T) {
	t.Parallel()
	r := newRig(t, 0)
	r.start("--store", r.url, "--schema", "tenant_*", "--transport", "stdout:")
	r.awaitLog("found tenants")
	r.relay.Signal(syscall.SIGHUP)
	r.awaitLog("there is no file")
	r.addTenant(0)
	r.enqueue(0, "first")
	r.arrived("first", 1)
	assert.Equal(t, 1, strings.Count(r.logged(), "there is no file"))
}
