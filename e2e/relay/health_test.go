//go:build unix

package relay

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// together runs the cases at once, however few the processors, since they mostly wait.
func together[Case any](t *testing.T, cases map[string]Case, test func(*testing.T, Case)) {
	t.Helper()
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}

func TestAnEndpointThatRefusesEverythingMakesTheRelayUnready(t *testing.T) {
	t.Parallel()
	const token = "Tok3n-of-the-partner"
	type refusal struct {
		status, topics int
		scope, cause   string
	}
	together(t, map[string]refusal{
		"400":  {400, 1, "topic", "nothing can go on the topic orders.0: it answers 400 Bad Request"},
		"401":  {401, 3, "route", "nothing can go on any topic: it answers 401 Unauthorized"},
		"404":  {404, 2, "topic", "nothing can go on the topic orders.. and 1 other: it answers 404 Not Found"},
		"415":  {415, 1, "topic", "nothing can go on the topic orders.0: it answers 415 Unsupported Media Type"},
		"hang": {hang, 1, "topic", "nothing can go on the topic orders.0: it does not answer"},
	}, func(t *testing.T, c refusal) {
		box, partner, other, pager := migrated(t, sqliteURL(t)), newEndpoint(t, c.status), newEndpoint(t, 0), newEndpoint(t, 0)
		file := fileOf(t, fmt.Sprintf("routes: [{topic: 'orders.*', transport: %q, bearer-token: %s, backoff-max: 4s}]", partner.URL, token))
		r := box.startRelay(t, other.URL, watchedBy(pager, "--config", file)...)
		box.enqueue(t, "orders.0", "good")
		partner.awaitAccepted(t, 1)
		r.awaitHealth(t)

		for n := range c.topics {
			box.enqueue(t, fmt.Sprint("orders.", n), names(fmt.Sprint("bad-", n, "-"), 4)...)
		}
		began, part := time.Now(), `route "orders.*" `+partner.URL
		box.enqueue(t, "mail", "on another route")
		other.awaitAccepted(t, 1)
		r.awaitPage(t, "readyz", "^503")
		t.Logf("not ready after %v", time.Since(began))
		r.awaitOutage(t, c.scope, regexp.QuoteMeta(part)+": "+c.cause+"\n$", "cannot (be )?deliver")
		assert.NotContains(t, r.page(t, "readyz")+r.page(t, "metrics"), peersWords)
		assert.Equal(t, part, pager.awaitAlarm(t, "outage").Part)
		checked := box.command(t, "", 0, "check", "--config", file)
		assert.Contains(t, checked, "no request was sent")
		if c.status != hang {
			assert.Regexp(t, fmt.Sprintf(`warning +outbox +route "orders\.\*" .* retrying; the commonest error: .* answered %d`, c.status), checked)
		}
		assert.NotContains(t, fmt.Sprint(r.page(t, "readyz"), r.page(t, ""), pager.accepted.all(), r.logged(), checked), token)

		close(partner.mended)
		partner.awaitAccepted(t, 1+4*c.topics)
		r.awaitHealth(t)
		assert.Equal(t, part, pager.awaitAlarm(t, "recovered").Part)
		assert.Len(t, pager.accepted.all(), 2)
		r.stop(t)
	})
}

func TestAnOutageLastsThroughALongBackoffAndEndsWithItsMessages(t *testing.T) {
	t.Parallel()
	box, webhook := migrated(t, sqliteURL(t)), newEndpoint(t, http.StatusUnauthorized)
	r := box.startRelay(t, webhook.URL, "--listen=127.0.0.1:0", "--backoff-min=1h", "--backoff-max=1h")
	box.enqueue(t, topic, "good")
	webhook.awaitAccepted(t, 1)
	box.enqueue(t, topic, names("bad", 5)...)
	r.awaitOutage(t, "topic", "destination .* 401 Unauthorized", "cannot be delivered")
	for end := time.Now().Add(12 * time.Second); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		require.Contains(t, r.page(t, "readyz"), "401 Unauthorized")
	}

	box.command(t, "", 0, "discard", "--status=retrying", "--yes")
	began := time.Now()
	r.awaitHealth(t)
	t.Logf("ready %v after the discard", time.Since(began))
	r.stop(t)
}

func TestOneBadMessageAmongGoodOnesLeavesTheRelayReady(t *testing.T) {
	t.Parallel()
	together(t, map[string]int{"400": 400, "429": 429, "500": 500, "503": 503, "hang": hang}, func(t *testing.T, status int) {
		box, webhook, pager := migrated(t, sqliteURL(t)), newEndpoint(t, status), newEndpoint(t, 0)
		r := box.startRelay(t, webhook.URL, watchedBy(pager, "--shutdown-timeout=10ms")...)
		r.awaitHealth(t)
		box.enqueue(t, topic, "first", "bad", "second")
		box.command(t, `{"id":"last","topic":"orders","payload":{},"deliver_after":"2s"}`, 0, "enqueue")

		// The good ones end early, and the bad one then fails by itself for longer than any threshold.
		for end := time.Now().Add(13 * time.Second); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
			require.Equal(t, "200 ready\n", r.page(t, "readyz"))
		}
		webhook.awaitAccepted(t, 3)
		assert.Positive(t, webhook.refused.Load())
		r.stop(t)
		assert.NotContains(t, r.logged(), "outage")
		assert.Empty(t, pager.accepted.all())
	})
}

func TestAnOutageEndsForRelaysThatDidNotSendTheLastMessage(t *testing.T) {
	t.Parallel()
	type outage struct{ status, messages int }
	together(t, map[string]outage{"503": {503, 1}, "401": {401, 3}}, func(t *testing.T, c outage) {
		box, webhook := migrated(t, pgtest.Database(t)), newEndpoint(t, c.status)
		var relays []*relay
		var pagers []*endpoint
		box.enqueue(t, topic, names("bad", c.messages)...)
		// Each has the outbox to itself until it has seen the outage.
		for n := range 3 {
			pagers = append(pagers, newEndpoint(t, 0))
			relays = append(relays, box.startRelay(t, webhook.URL, watchedBy(pagers[n], "--backoff-min=200ms", "--backoff-max=200ms", "--max-failures=10000")...))
			relays[n].awaitOutage(t, "topic", "destination .* nothing can go on the topic orders", "cannot be delivered")
			pagers[n].awaitAlarm(t, "outage")
			await(t, "it is frozen with no claim in hand", func() bool {
				if relays[n].Signal(syscall.SIGSTOP); strings.Contains(box.command(t, "", 0, "status", "--json"), `"processing":0`) {
					return true
				}
				relays[n].Signal(syscall.SIGCONT)
				return false
			})
		}

		close(webhook.mended)
		for n, r := range relays {
			r.Signal(syscall.SIGCONT) // The first leaves nothing for the others.
			began := time.Now()
			r.awaitHealth(t)
			t.Logf("relay %d is ready after %v", n, time.Since(began))
			pagers[n].awaitAlarm(t, "recovered")
			r.stop(t)
		}
		assert.Len(t, webhook.accepted.all(), c.messages)
	})
}

func TestRetryAfterIsExplainedAndRetryEndsTheWait(t *testing.T) {
	t.Parallel()
	stores := map[string]func(testing.TB) string{"sqlite": sqliteURL, "postgres": pgtest.Database, "mongodb": mongotest.Database}
	together(t, stores, func(t *testing.T, newStore func(testing.TB) string) {
		box, webhook := migrated(t, newStore(t)), newEndpoint(t, http.StatusTooManyRequests)
		r := box.startRelay(t, webhook.URL, "--listen=127.0.0.1:0")
		box.enqueue(t, topic, "bad")
		box.command(t, `{"id":"behind","key":"bad","topic":"orders","payload":{}}`, 0, "enqueue")
		await(t, "the wait is stored", func() bool { return strings.Contains(box.command(t, "", 0, "status", "--json"), `"retrying":1`) })
		box.enqueue(t, topic, "on another key")
		webhook.awaitAccepted(t, 1)

		for _, args := range [][]string{{"status"}, {"show", "bad"}, {"show", "behind"}} {
			output := box.command(t, "", 0, args...)
			assert.Regexp(t, `answered 429 .*Retry-After`, output, args)
			assert.Regexp(t, `in (5\dm|1h)`, output, args)
			assert.Contains(t, output, "evtoutbox retry", args)
		}
		r.awaitPage(t, "", `(?s)answered 429 .*Retry-After.*next attempt is due <time[^>]*>in 5\d min`)
		assert.EqualValues(t, 1, webhook.refused.Load(), "it is not sent again early")

		close(webhook.mended)
		box.command(t, "", 0, "retry", "bad")
		began := time.Now()
		webhook.awaitAccepted(t, 3)
		t.Logf("delivered %v after the retry", time.Since(began))
		r.awaitHealth(t)
		r.stop(t)
	})
}
