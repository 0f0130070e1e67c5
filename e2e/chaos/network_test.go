//go:build unix

package chaos

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// A link is one relay's way to all the servers of its database, or of its broker.
type link struct {
	proxies []*toxiproxy.Proxy
	weather weather
	// awsEndpoint is the proxy's URL, for a destination whose own URL does not say where to connect.
	awsEndpoint string
	// flags are what the binary needs beside the URL.
	flags []string
}

// newLink puts a proxy before each of the addresses, and returns the URL by way of them.
// The proxies listen at the fronts, or else anywhere.
func newLink(t *testing.T, url string, addrs []string, fronts ...string) (*link, string) {
	t.Helper()
	for len(fronts) < len(addrs) {
		fronts = append(fronts, testkit.FreeAddr(t))
	}
	l := new(link)
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	for i, addr := range addrs {
		proxy := toxiproxy.NewProxy(server, addr, fronts[i], addr)
		for _, direction := range []string{"upstream", "downstream"} {
			toxic, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "weather", "stream": "` + direction + `"}`))
			require.NoError(t, err)
			toxic.Toxic.(*weatherToxic).weather = &l.weather
		}
		require.NoError(t, listen(proxy))
		t.Cleanup(proxy.Stop)
		l.proxies, url = append(l.proxies, proxy), strings.Replace(url, addr, proxy.Listen, 1)
	}
	return l, url
}

// listen waits for the port. A process that is being forked holds a copy of each
// listener until it execs, even of one that has just been closed.
func listen(proxy *toxiproxy.Proxy) error {
	return await("the proxy listens", func(context.Context) error { return proxy.Start() })
}

// cut closes every connection, and refuses new ones for a while.
func (l *link) cut(hold time.Duration) (err error) {
	for _, proxy := range l.proxies {
		proxy.Stop()
	}
	time.Sleep(hold)
	for _, proxy := range l.proxies {
		err = errors.Join(err, listen(proxy))
	}
	return err
}

const latency = 150 * time.Millisecond

// delay adds the latency, each way, for a while.
func (l *link) delay(hold time.Duration) error {
	l.weather.delayed.Store(true)
	time.Sleep(hold)
	l.weather.delayed.Store(false)
	return nil
}

// swallow silences for good the connections that exist or are made for a while, like
// a firewall that has lost its state. Neither end is told.
func (l *link) swallow(hold time.Duration) error {
	l.weather.deadBefore.Store(new(time.Now().Add(hold)))
	time.Sleep(hold)
	return nil
}

type weather struct {
	delayed    atomic.Bool
	deadBefore atomic.Pointer[time.Time]
}

// weatherToxic stays on each connection and follows the weather. Toxiproxy's own
// timeout toxic would not do, since its removal closes what it swallowed.
type weatherToxic struct{ weather *weather }

func init() { toxics.Register("weather", new(weatherToxic)) }

func (*weatherToxic) GetBufferSize() int { return 1024 }

func (w *weatherToxic) Pipe(stub *toxics.ToxicStub) {
	defer stub.Close()
	opened := time.Now()
	dead := func() bool {
		before := w.weather.deadBefore.Load()
		return before != nil && opened.Before(*before)
	}
	for chunk := range stub.Input {
		if w.weather.delayed.Load() {
			time.Sleep(latency - time.Since(chunk.Timestamp))
		}
		if !dead() && stub.WriteOutput(chunk, time.Minute) != nil {
			return
		}
	}
	if dead() {
		time.Sleep(20 * time.Second) // The other end hears of the close late, as by a keep-alive.
	}
}
