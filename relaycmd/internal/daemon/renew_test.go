package daemon

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// twoRoutes abandons a message at its first counted failure. The first route's token is in a file.
const twoRoutes = listening + `store: memory://shop
max-failures: 1
routes: [{topic: a, transport: "$hook/a", bearer-token-file: "$dir/token"}]
transport: $hook/rest
`

func startTwoRoutes(t *testing.T) (r *rig, first, rest *destination) {
	r = newRig(t)
	r.write("token", "t0ken")
	r.start(twoRoutes)
	r.isReady()
	targets := r.applied.Load().plans[0].targets
	return r, targets[0].destination, targets[1].destination
}

func (r *rig) is(id string, status evtoutbox.Status) {
	r.t.Helper()
	r.until(func() bool {
		records, err := r.table("outbox").Lookup(r.t.Context(), id)
		return err == nil && len(records) == 1 && records[0].Status == status
	})
}

var errGone = evtoutbox.ClientUnusable(errors.New("closed for good"))

func TestAnUnusableClientIsReplacedAndStopsNoOtherRoute(t *testing.T) {
	r, first, rest := startTwoRoutes(t)
	var closed atomic.Bool
	broken, other := first.link.Load(), rest.link.Load()
	broken.Close = func() { closed.Store(true) }
	broken.publisher = evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return errGone })
	require.NoError(t, os.Remove(filepath.Join(r.dir, "token"))) // So no new client can be made yet.
	r.enqueue("outbox", "a")
	r.until(broken.unusable.Load)
	assert.Regexp(t, `^not ready\noutbox outbox: route "a" [^\n]*\n$`, r.page("/readyz"))
	r.enqueue("outbox", "b")
	r.gets("/rest", "b")

	r.write("token", "t0ken")
	r.gets("/a", "a")
	r.isReady()
	r.until(closed.Load)
	assert.Same(t, other, rest.link.Load())
}

func TestATokenThatStaysRefusedIsNoLongerTakenForARotation(t *testing.T) {
	r, first, _ := startTwoRoutes(t)
	r.answer("/a", http.StatusUnauthorized)
	r.enqueue("outbox", "a")
	r.is("a", evtoutbox.StatusRetrying)
	first.link.Load().firstRefusal.Store(new(time.Now().Add(-time.Hour)))
	r.is("a", evtoutbox.StatusAbandoned)
}

func TestAStoresUnusableClientIsReplaced(t *testing.T) {
	t.Parallel()
	for _, call := range []string{"claim", "check"} {
		t.Run(call, func(t *testing.T) {
			r, _, _ := startTwoRoutes(t)
			fails := map[string]*atomic.Pointer[error]{"claim": &r.table("outbox").claimError, "check": &r.table("outbox").checkError}[call]
			fails.Store(&errGone)
			r.until(func() bool { return r.closed.Load() >= 4 })
			assert.Contains(t, r.page("/readyz"), "store: its client has failed")
			r.enqueue("outbox", "b")
			fails.Store(nil)
			r.gets("/rest", "b")
			r.isReady()
			assert.Equal(t, r.opened.Load(), r.closed.Load()+1)
		})
	}
}

func TestAPublishDoesNotWaitForTheFirstCheck(t *testing.T) {
	r := newRig(t)
	r.write("token", "t0ken")
	d := newDaemon(r.config(twoRoutes))
	defer d.closeDestinations()
	settings, err := d.newDraft(d.Settings)
	require.NoError(t, err)
	err = settings.plans[0].targets[0].destination.publish(t.Context(), evtoutbox.ClaimedMessage{}, nil)
	require.ErrorIs(t, err, evtoutbox.ErrUnavailable)
	assert.ErrorIs(t, err, errUnchecked)
}

func TestANewClientWithTheSameLimitsKeepsTheRelay(t *testing.T) {
	r, first, _ := startTwoRoutes(t)
	before, link := r.relays(1), first.link.Load()
	r.write("token", "an0ther")
	r.until(func() bool { return first.link.Load() != link })
	r.enqueue("outbox", "a")
	r.gets("/a", "a")
	assert.Empty(t, r.restarted(before, 1))
	assert.Equal(t, 64, first.currentLimits().soft)
}
