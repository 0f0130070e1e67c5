package intake_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/transports/internal/intake"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func TestResilientStoreResumesSoonAfterTheDatabasesLinkHeals(t *testing.T) {
	for _, silence := range []time.Duration{time.Second, 31 * time.Second, 70 * time.Second, 10 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			inbox, healed := transporttest.NewInbox(t), time.Now().Add(silence)
			in, err := intake.New("test", &transporttest.Faulty{Inbox: inbox, Before: func(ctx context.Context, _ int, _ []evtoutbox.Message) error {
				if time.Now().Before(healed) {
					<-ctx.Done()
				}
				return ctx.Err()
			}}, intake.Config{Logger: transporttest.Quiet})
			require.NoError(t, err)

			require.NoError(t, in.Store(t.Context(), t.Context(), []evtoutbox.Message{{ID: "1", Topic: "orders"}}))
			assert.Less(t, time.Since(healed), 5*time.Second, "after %s", silence)
			inbox.Await(t, 1)
		})
	}
}

func TestStoreSendsLessAtOnceOverASlowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inbox, perMessage, largest := transporttest.NewInbox(t), time.Second, 0
		in, err := intake.New("test", &transporttest.Faulty{Inbox: inbox, Before: func(ctx context.Context, _ int, msgs []evtoutbox.Message) error {
			if perMessage == 0 {
				largest = max(largest, len(msgs))
			}
			sleep.For(ctx, time.Duration(len(msgs))*perMessage)
			return ctx.Err()
		}}, intake.Config{Logger: transporttest.Quiet})
		require.NoError(t, err)
		msgs := make([]evtoutbox.Message, 200)
		for i := range msgs {
			msgs[i] = evtoutbox.Message{ID: fmt.Sprintf("%03d", i), Topic: "orders"}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()

		require.NoError(t, in.Store(ctx, ctx, msgs))
		inbox.Await(t, len(msgs))

		perMessage = 0
		for range 3 {
			require.NoError(t, in.Store(ctx, ctx, msgs))
		}
		assert.Equal(t, len(msgs), largest, "calls grow again once the link is fast")
	})
}
