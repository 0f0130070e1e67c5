//go:build unix

package relay

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRateHoldsBackOnlyItsRouteAndCostsNoAttempt(t *testing.T) {
	t.Parallel()
	box, limited, free := migrated(t, sqliteURL(t)), newEndpoint(t, 0), newEndpoint(t, 0)
	box.enqueue(t, topic, names("limited-", 41)...)
	box.enqueue(t, "hourly", names("hourly-", 5)...)
	box.enqueue(t, "free", names("free-", 200)...)
	file := fileOf(t, fmt.Sprintf("rate: 1200/min\nroutes: [{topic: hourly, transport: %q, rate: 1/h}, {topic: free, transport: %[1]q, rate: unlimited}]", free.URL))
	binary(t)
	began := time.Now()
	r := box.startRelay(t, limited.URL, "--config", file, "--retention=1h")
	limited.awaitAccepted(t, 41)
	assert.GreaterOrEqual(t, time.Since(began), 2*time.Second)
	free.awaitAccepted(t, 201)
	r.stop(t)
	assert.Len(t, free.accepted.all(), 201)
	assert.Equal(t, 41, strings.Count(box.command(t, "", 0, "list", "--json", "--topic", topic), `"attempts":{"started":1,"finished":1,"failed":0}`))
	assert.Equal(t, 4, strings.Count(box.command(t, "", 0, "list", "--json", "--topic=hourly"), `"status":"pending"`))
}

// A stop shows where messages wait: those that queue in a transport still go, or fail.
func TestMessagesWaitForAWebhookInTheRelay(t *testing.T) {
	t.Parallel()
	type limit struct {
		keys      string
		opensLate bool
		want      int
	}
	together(t, map[string]limit{
		"by default":        {"", false, 64},
		"opened late":       {"", true, 64},
		"lower":             {", concurrency: 3", false, 3},
		"above the default": {", concurrency: 100", false, 100},
	}, func(t *testing.T, c limit) {
		box, webhook, address := migrated(t, sqliteURL(t)), newEndpoint(t, hang), filepath.Join(t.TempDir(), "url")
		writeAddress := func() { require.NoError(t, os.WriteFile(address, []byte(webhook.URL), 0o600)) }
		if !c.opensLate {
			writeAddress()
		}
		file := fileOf(t, fmt.Sprintf("routes: [{topic: orders, transport-file: %q%s}]", address, c.keys))
		r := box.startRelay(t, "stdout:", "--config", file, "--poll=100ms", "--listen=127.0.0.1:0", "--shutdown-timeout=1m")
		if r.awaitLog(t, "relay starting"); c.opensLate {
			writeAddress()
		}
		r.awaitHealth(t)
		box.enqueue(t, topic, names("bad-", 300)...)
		await(t, "the limit is reached", func() bool { return int(webhook.open.Load()) >= c.want })
		r.Signal(os.Interrupt)
		r.awaitLog(t, "relay stopping")
		await(t, "the rest are given back", func() bool {
			return strings.Contains(box.command(t, "", 0, "status", "--json"), fmt.Sprintf(`"processing":%d,`, webhook.open.Load()))
		})
		open := int(webhook.open.Load())
		close(webhook.mended)
		require.NoError(t, r.Wait())
		assert.Len(t, webhook.accepted.all(), open)
		if c.keys == "" {
			assert.InDelta(t, c.want, open, 10, "the default lets a few past, to see whether all hang")
		} else {
			assert.Equal(t, c.want, open)
		}
		assert.Contains(t, box.command(t, "", 0, "status", "--json"), fmt.Sprintf(`"pending":%d,`, 300-open))
	})
}
