package daemon

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

const tenants = listening + "store: memory://shop\ntable: t_*\ntransport: $hook/all\n"

func TestTenantsComeAndGo(t *testing.T) {
	r := newRig(t)
	r.start(tenants)
	r.isReady()
	const odd = "t_<b> é"
	r.enqueue("t_1", "a")
	r.enqueue(odd, "b")
	r.gets("/all", "a", "b")
	assert.EqualValues(t, 1, r.clients.Load())
	assert.Nil(t, r.outbox("outbox:t_1").pages.hooks.Load(), "a tenant has no pages until someone looks")
	r.shows("/", `href="./outboxes/outbox:t_~3cb~3e~20~c3~a9/"`)
	r.shows("/outboxes/outbox:t_1/", "<html")
	r.shows("/metrics", `evtoutbox_outcomes_total{outbox="outbox:t_1",outcome="published",topic="a"} 1`)

	r.drop("t_1")
	r.until(func() bool { return r.opened.Load() == r.closed.Load()+1 })
	r.logs("count=1")
	assert.NotContains(t, r.page("/metrics"), "outbox:t_1")
	r.isReady()
	r.enqueue("t_1", "c")
	r.gets("/all", "a", "b", "c")
	assert.NotContains(t, r.logText(), "no such table")
}

func TestATableIsMadeOnlyWithMigrateAndOnlyOnce(t *testing.T) {
	r := newRig(t)
	r.table("t_1").missing.Store(true)
	r.enqueue("t_1", "a")
	r.start(tenants)
	r.logs("without_table=1")
	assert.Empty(t, r.served(nil))

	r.reload(migrating + tenants)
	r.gets("/all", "a")
	r.logs("without_table=0")
	r.table("t_1").missing.Store(true)
	r.logs("a tenant's table is gone")
	r.reload(migrating + "lease: 20s\n" + tenants)
	assert.Empty(t, r.served(nil))
	r.table("t_1").missing.Store(false)
	r.enqueue("t_1", "b")
	r.gets("/all", "a", "b")
}

func TestSomeTenantsOutagesMakeOneAlarmAndLeaveTheProcessReady(t *testing.T) {
	r := newRig(t)
	fail := func(name string) { r.table(name).checkError.Store(new(errors.New("locked"))) }
	for i := range 30 {
		fail(fmt.Sprint("t_", i))
	}
	r.enqueue("t_well", "a")
	r.start("alarm-transport: $hook/alarms\nalarm-outage-after: 500ms\n" + tenants)
	r.gets("/all", "a")
	r.until(func() bool { return len(r.received("/alarms")) > 0 })
	r.logs("more tenants logged the same")
	assert.Regexp(t, `^ready\n(outbox outbox:t_\d+: store: .*\n){10}outbox outbox: and 20 more`, r.page("/readyz"))
	assert.Regexp(t, `(?s)ready\{outbox="outbox"\} 1.*ready\{outbox="outbox:t_0"\} 0.*ready\{outbox="outbox:t_well"\} 1`, r.page("/metrics"))

	fail("t_well")
	r.shows("/readyz", "not ready")
	require.Len(t, r.received("/alarms"), 1)
	assert.Contains(t, r.received("/alarms")[0], `"tenants":["outbox:t_`)
	assert.Less(t, strings.Count(r.logText(), "error=locked"), 15)
}

const overlapping = `outboxes:
  first: {store: "memory://shop", table: "t_a*", transport: "$hook/first"}
  rest: {store: "memory://shop", table: "t_*", transport: "$hook/rest"}
  own: {store: "memory://shop", table: t_a0, transport: "$hook/rest"}
`

func TestATableThatIsNamedTwiceIsServedOnce(t *testing.T) {
	r := newRig(t)
	r.enqueue("t_a0", "own")
	r.start(overlapping)
	var ids []string
	for i := 1; i <= 5; i++ {
		ids = append(ids, fmt.Sprint("t_a", i))
		r.enqueue(ids[i-1], ids[i-1])
		r.gets("/first", ids...)
	}
	r.enqueue("t_b", "b")
	r.gets("/rest", "own", "b")
	assert.Contains(t, r.relays(7), "own/")
	assert.Contains(t, r.check(overlapping), "ok rest tenants: the pattern finds 1 tenant, with nothing to report of 1; it leaves 6 more")
	users := r.applied.Load().users()
	assert.Len(t, users, 2, "equal destinations are one")
}

func TestTwoEntriesForOneTableAreRefused(t *testing.T) {
	r := newRig(t)
	err := Run(t.Context(), r.config("outboxes:\n  a: &a {store: 'memory://shop', transport: 'stdout:'}\n  b: *a"))
	require.ErrorIs(t, err, connect.ErrMisuse)
	assert.ErrorContains(t, err, "line 3: the outbox b names the same table as a")
}

func TestTenantsGetANewClientWithANewSecret(t *testing.T) {
	r := newRig(t)
	r.table("t_1")
	r.start(`outboxes:
  late: {store-file: "$dir/url", table: "t_*", transport: "$hook/all"}
  other: {store: "memory://other", transport: "$hook/all"}`)
	r.write("url", "memory://relay:0ld-Secret@shop")
	before := r.relays(2)
	r.write("url", "memory://relay:wrong@shop")
	r.logs(refusedText)
	assert.Empty(t, r.restarted(before, 2))
	r.write("url", "memory://relay:N3w-Secret@shop")
	r.until(func() bool { return r.relays(2)["late:t_1/"] != before["late:t_1/"] })
	assert.Equal(t, []string{"late:t_1/"}, r.restarted(before, 2))
	assert.EqualValues(t, 2, r.clients.Load())
}

func TestCheckListsOnlyTheTenantsThatLackSomething(t *testing.T) {
	r := newRig(t)
	r.subscribe("t_ready", "all", "*")
	r.table("t_bare")
	r.table("t_empty").missing.Store(true)
	lines := r.check("store: memory://shop\ntable: t_*\nsubscriptions: {all: {topic: '*', transport: '$hook/all'}}")
	assert.Contains(t, lines, "ok outbox tenants: the pattern finds 3 tenants, with nothing to report of 1")
	assert.Contains(t, lines, "failed outbox:t_bare subscription all")
	assert.Contains(t, lines, "warning outbox:t_empty store: it has no outbox")
	assert.NotContains(t, lines, "t_ready")
}
