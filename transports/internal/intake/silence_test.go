package intake_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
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
