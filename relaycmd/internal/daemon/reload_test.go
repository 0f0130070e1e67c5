package daemon

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const twoOutboxes = listening + migrating + `outboxes:
  mail:
    store: memory://relay:0ld-Secret@mail
    table: mail
    transport: $hook/mail
  shop:
    store: memory://shop
    subscriptions:
      broker:
        topic: "*"
        transport: $hook/broker
      partner:
        topic: "orders.*"
        transport: $hook/partner
`

var withoutPartner, _, _ = strings.Cut(twoOutboxes, "      partner")

func TestAReloadRestartsOnlyWhatChanged(t *testing.T) {
	r := newRig(t)
	file := twoOutboxes
	r.start(file)
	for _, c := range []struct {
		old, new  string
		relays    int
		restarted []string
	}{
		{"$hook/mail", "$hook/post", 4, nil},
		{"outboxes:", "alarm-transport: $hook/alarms\nlog-level: warn\noutboxes:", 4, nil},
		{`"orders.*"`, `"orders*"`, 4, []string{"shop/partner"}},
		{"0ld-Secret", "N3w-Secret", 4, []string{"mail/"}},
		{"      broker:", "      audit: {topic: '*', transport: '$hook/audit'}\n      broker:", 5, []string{"shop/audit"}},
		{"  shop:", "  news: {store: 'memory://shop', table: news, transport: '$hook/post'}\n  shop:", 6, []string{"news/"}},
	} {
		before := r.relays(c.relays - strings.Count(c.new, "{"))
		file = strings.Replace(file, c.old, c.new, 1)
		r.reload(file)
		r.until(func() bool { return len(r.restarted(before, c.relays)) >= len(c.restarted) })
		assert.Equal(t, c.restarted, r.restarted(before, c.relays), c.new)
	}
	r.enqueue("mail", "letter")
	r.enqueue("outbox", "orders2")
	r.gets("/post", "letter")
	r.gets("/partner", "orders2")
	r.gets("/audit", "orders2")

	r.reload(listening + "store: memory://shop\ntable: mail\ntransport: $hook/post\n")
	r.relays(1)
	r.until(func() bool { return r.clients.Load() == 1 })
	r.shows("/", "<html")
}

func TestAReloadLetsAPublishFinishAndRepeatsNothing(t *testing.T) {
	r := newRig(t)
	var requests atomic.Int32
	finish := make(chan struct{})
	slow := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		requests.Add(1)
		select {
		case <-finish:
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(slow.Close)
	r.enqueue("outbox", "slow")
	r.start("store: memory://shop\ntransport: " + slow.URL)
	r.until(func() bool { return requests.Load() == 1 })
	r.reload("store: memory://shop\nlease: 20s\ntransport: $hook/new")
	r.enqueue("outbox", "next")
	close(finish)
	r.until(func() bool { return strings.Count(r.logText(), "relay starting") == 2 })
	r.gets("/new", "next")
	records, err := r.table("outbox").Lookup(t.Context(), "slow")
	require.NoError(t, err)
	assert.Empty(t, records)
	assert.EqualValues(t, 1, requests.Load())
}

func TestABadFileChangesNothing(t *testing.T) {
	r := newRig(t)
	r.start(twoOutboxes)
	before := r.relays(4)
	for _, c := range [][2]string{
		{"", "has no settings"},
		{twoOutboxes + "  - [", "not valid YAML"},
		{withoutPartner, "may be half written"},
		{"lease: 1ms\n" + twoOutboxes, "give at least 100ms"},
		{strings.Replace(twoOutboxes, "$hook/mail", "htp://mail", 1), "not a kind of URL"},
		{strings.Replace(twoOutboxes, "0ld-Secret", "wrong", 1), "the login was refused"},
		{twoOutboxes + "        bearer-token-file: $dir/none\n", "subscription partner: bad set-up"},
	} {
		r.write("relay.yaml", c[0])
		r.logs(c[1])
		assert.Contains(t, r.page("/metrics"), "evtoutbox_config_in_use 0")
		assert.Empty(t, r.restarted(before, 4), c[1])
	}
	r.isReady()
	r.enqueue("outbox", "orders.1")
	r.gets("/partner", "orders.1")
	r.replace(twoOutboxes)
	r.shows("/metrics", "evtoutbox_config_in_use 1")
}

func TestASignalVouchesForAShorterFile(t *testing.T) {
	r := newRig(t)
	r.start(twoOutboxes)
	r.relays(4)
	r.write("relay.yaml", withoutPartner)
	r.hangUp <- syscall.SIGHUP
	assert.NotContains(t, r.relays(3), "shop/partner")
	r.logs("a stored subscription is not in this relay's settings")
}

func TestAStoreThatCannotBeUsedKeepsItsOwnDestinations(t *testing.T) {
	r := newRig(t)
	r.table("moved").missing.Store(true)
	r.start(listening + "outboxes: {shop: {store: 'memory://shop', transport: '$hook/old'}}")
	r.isReady()
	const moved = listening + "outboxes: {shop: {store: 'memory://shop', table: moved, transport: '$hook/new'}}"
	r.replace(moved)
	r.logs(refusedText)
	r.enqueue("outbox", "a")
	r.gets("/old", "a")
	r.reload(migrating + moved)
	r.enqueue("moved", "b")
	r.gets("/new", "b")
}

func TestTheListenerComesMovesAndStays(t *testing.T) {
	r := newRig(t)
	const file = "store: memory://shop\ntransport: $hook/all\n"
	r.start(file)
	r.reload(listening + file)
	first := regexp.MustCompile(`url=http://(\S+)/`).FindStringSubmatch(r.logText())[1]
	r.shows("/metrics", "evtoutbox_store_up")
	isOpen := func(address string) bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		return err == nil && conn.Close() == nil
	}
	r.replace(fmt.Sprintf("listen: %s\n%s", strings.TrimPrefix(r.hook, "http://"), file))
	r.logs("give another address")
	assert.True(t, isOpen(first))
	r.isReady()
	r.reload(file)
	assert.False(t, isOpen(first))
}

func TestAChangeToOrFromSubscriptionsWaitsForTheStore(t *testing.T) {
	r := newRig(t)
	const plain = listening + "store: memory://shop\ntransport: $hook/plain\n"
	r.start(plain)
	r.isReady()
	r.replace(twoSubscriptions)
	r.logs("is not stored")
	r.enqueue("outbox", "orders.1")
	r.gets("/plain", "orders.1")
	r.subscribe("outbox", "broker", "*")
	r.subscribe("outbox", "partner", "orders.*")
	r.hangUp <- syscall.SIGHUP
	r.relays(3)

	r.replace(plain)
	r.shows("/metrics", "evtoutbox_config_in_use 0")
	r.enqueue("outbox", "orders.2")
	r.gets("/partner", "orders.2")
}

func TestATopicThatOnlyMigrateCanChangeStaysUntilThen(t *testing.T) {
	r := newRig(t)
	r.start(twoOutboxes)
	r.relays(4)
	r.replace(strings.Replace(twoOutboxes, "orders.*", "users.*", 1))
	r.logs(refusedText)
	r.enqueue("outbox", "orders.1")
	r.gets("/partner", "orders.1")
}

func TestASubscriptionThatReturnsToTheFileIsStoredAgain(t *testing.T) {
	r := newRig(t)
	const common = listening + migrating + "store: memory://shop\n"
	const subscribed = common + "subscriptions: {broker: {topic: '*', transport: '$hook/broker'}}\n"
	r.start(subscribed)
	r.relays(2)
	require.NoError(t, r.table("outbox").Unsubscribe(t.Context(), "broker", false))
	r.reload(common + "transport: $hook/plain\n")
	r.enqueue("outbox", "a")
	r.gets("/plain", "a")
	r.reload(subscribed)
	r.relays(2)
	r.enqueue("outbox", "b")
	r.gets("/broker", "b")
}
