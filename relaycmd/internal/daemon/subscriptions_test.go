package daemon

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const twoSubscriptions = listening + `store: memory://shop
subscriptions:
  broker: {topic: "*", transport: "$hook/broker"}
  partner: {topic: "orders.*", transport: "$hook/partner"}
`

const migrating = "migrate: true\n"

func (r *rig) subscribe(table, name, topic string) {
	require.NoError(r.t, r.table(table).Subscribe(r.t.Context(), evtoutbox.Subscription{Name: name, Topic: topic}))
}

func TestASubscriptionThatIsDownHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	ids := []string{"orders.1", "orders.2", "orders.3", "orders.4"}
	r.enqueue("outbox", ids...)
	r.answer("/partner", http.StatusServiceUnavailable)
	r.start(migrating + "alarm-transport: $hook/alarms\nalarm-outage-after: 50ms\n" + twoSubscriptions)
	r.enqueue("outbox", "news")
	r.gets("/broker", append(ids, "news")...)
	r.shows("/readyz", "not ready\noutbox outbox: subscription partner "+r.hook+": nothing can go")
	r.shows("/metrics", `evtoutbox_outages{outbox="outbox",scope="route",subscription="partner"} 1`)
	r.until(func() bool { return strings.Contains(fmt.Sprint(r.received("/alarms")), `"subscription":"partner"`) })

	r.shows("/subscription=partner/messages", "orders.1")

	r.answer("/partner", 0)
	r.gets("/partner", ids...)
	r.isReady()
}

func TestNothingIsCopiedUntilEverySubscriptionIsStored(t *testing.T) {
	r := newRig(t)
	r.subscribe("outbox", "broker", "*")
	r.enqueue("outbox", "orders.1")
	require.ErrorContains(t, Run(t.Context(), r.config(twoSubscriptions)), "the subscription partner is not stored")
	require.ErrorContains(t, Run(t.Context(), r.config("store: memory://shop\ntransport: $hook/plain")), "the outbox has subscriptions")
	r.is("orders.1", evtoutbox.StatusPending)
}

func TestARemovedSubscriptionIsNotStoredAgain(t *testing.T) {
	r := newRig(t)
	r.start(migrating + twoSubscriptions)
	r.relays(3)
	require.NoError(t, r.table("outbox").Unsubscribe(t.Context(), "partner", false))
	r.shows("/readyz", "the subscription partner is not stored")
	r.reload(migrating + "lease: 20s\n" + twoSubscriptions)
	r.enqueue("outbox", "orders.1")
	r.gets("/broker", "orders.1")
	r.shows("/readyz", "the subscription partner is not stored")
}

func TestASubscriptionThatNobodyServesIsVisible(t *testing.T) {
	r := newRig(t)
	r.start(migrating + twoSubscriptions)
	r.isReady()
	r.subscribe("outbox", "forgotten", "*")
	r.enqueue("outbox", "news")
	r.gets("/broker", "news")
	r.logs("subscription=forgotten")
	assert.Regexp(t, `(?s)backlog\{outbox="outbox",subscription="forgotten",topic="news"\} 1.*served\{outbox="outbox",subscription="broker"\} 1.*served\{outbox="outbox",subscription="forgotten"\} 0`, r.page("/metrics"))
}

func (r *rig) check(file string) (lines string) {
	findings, err := Check(r.t.Context(), r.config(file))
	require.NoError(r.t, err)
	for _, f := range findings {
		lines += fmt.Sprintln(f.Verdict, f.Outbox, f.Part+":", f.Detail)
	}
	return lines
}

func TestCheckHoldsTheFileAgainstWhatIsStored(t *testing.T) {
	r := newRig(t)
	r.subscribe("outbox", "partner", "*")
	r.subscribe("outbox", "forgotten", "*")
	lines := r.check(twoSubscriptions)
	assert.Regexp(t, "failed outbox subscription broker: .*not stored.*evtoutbox migrate", lines)
	assert.Contains(t, lines, "warning outbox subscription partner: it is stored with the wider topic")
	assert.Contains(t, lines, "warning outbox subscription forgotten: it is stored, and not in these settings")
	assert.Contains(t, r.check(migrating+twoSubscriptions), "skipped outbox subscription broker")
	assert.Contains(t, r.check("store: memory://shop\ntransport: $hook/plain"), "failed outbox subscriptions")
	stored, err := r.table("outbox").Subscriptions(t.Context())
	require.NoError(t, err)
	assert.Len(t, stored, 2)
}
