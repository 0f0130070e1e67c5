package evtoutbox_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var errClosedClient = evtoutbox.ClientUnusable(errors.New("the client is closed; make another"))

func TestRunFailsWhenATransportsClientIsUnusable(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(series(3, "orders", "key")...)
		r.onPublish(when("orders-1", fails(errClosedClient)))

		err := r.relay(config{}).Run(t.Context())
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
		require.ErrorContains(t, err, "make another")
		assert.Zero(t, r.record("orders-1").Attempts.Failed, "the message paid for its client")

		r.onPublish(nil)
		r.run(config{})
		pass(5 * time.Second)
		assert.Equal(t, []string{"orders-0", "orders-1", "orders-2"}, r.published())
	})
}

func TestRunFailsWhenTheStoresClientIsUnusable(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onStoreCall(func(_ context.Context, op string, call func() error) error {
			if op == "Claim" {
				return errClosedClient
			}
			return call()
		})
		require.ErrorIs(t, r.relay(config{}).Run(t.Context()), evtoutbox.ErrClientUnusable)
	})
}

func TestOnlyAFirstAttemptIsReportedAsADuplicate(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(message{ID: "reused", Topic: "orders"}, message{ID: "resent", Topic: "orders"})
		r.crash(1, "resent")
		r.onPublish(func(ctx context.Context, msg claimed) error {
			evtoutbox.ReportDuplicate(ctx, msg)
			return nil
		})
		var duplicates events[claimed]
		r.run(config{Hooks: evtoutbox.Hooks{OnDuplicate: duplicates.add}})
		pass(time.Second)

		assert.Len(t, r.published(), 2)
		require.Len(t, duplicates.all(), 1)
		assert.Equal(t, "reused", duplicates.all()[0].ID)
		assert.Regexp(t, "duplicate.* id=reused", r.logged())
	})
}

type weakTransport struct{ evtoutbox.Transport }

func (weakTransport) Warnings(context.Context) []string { return []string{"it is kept in memory"} }

func TestWarningsAreLoggedAndStopNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(series(1, "orders", "")...)
		relay, err := evtoutbox.NewRelay(rigStore{r}, weakTransport{r}, config{Logger: r.logger()})
		require.NoError(t, err)
		r.start(relay)
		pass(time.Minute)

		assert.Equal(t, 1, strings.Count(r.logged(), "it is kept in memory"))
		assert.Equal(t, []string{"orders-0"}, r.published())
	})
}
