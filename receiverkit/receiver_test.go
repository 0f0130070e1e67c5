package receiverkit_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

func TestNewRefusesBadSetup(t *testing.T) {
	_, err := receiverkit.New("test", nil, receiverkit.Config{})
	require.ErrorIs(t, err, evtoutbox.ErrSetup)
	for field, cfg := range map[string]receiverkit.Config{"BatchSize": {BatchSize: -1}, "ShutdownTimeout": {ShutdownTimeout: -1}} {
		_, err := receiverkit.New("test", newInbox(t, nil), cfg)
		var bad *evtoutbox.SettingError
		require.ErrorAs(t, err, &bad)
		assert.Equal(t, field, bad.Field)
	}
}

func TestRunBacksOffAndStartsOverAfterASessionThatLasted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		receiver, err := receiverkit.New("acme", newInbox(t, nil), receiverkit.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.NoError(t, err)
		var pauses []int64
		ended := time.Now()
		err = receiver.Run(t.Context(), func(context.Context, *receiverkit.Session) error {
			pauses = append(pauses, time.Since(ended).Milliseconds())
			defer func() { ended = time.Now() }()
			switch len(pauses) {
			case 2:
				return nil // Run goes on even so.
			case 9:
				time.Sleep(time.Minute)
			case 11:
				return errNoTable
			}
			return errDown
		})
		require.ErrorIs(t, err, errNoTable)
		assert.Regexp(t, "^acme: ", err)
		assert.Equal(t, []int64{0, 50, 100, 200, 400, 800, 1600, 2000, 2000, 50, 100}, pauses)
		assert.Equal(t, 9, strings.Count(log.String(), `receiver=acme error="the server is down"`))
	})
}

func TestRunStartsUnlessTheInboxIsSetUpWrongly(t *testing.T) {
	inbox := newInbox(t, nil)
	inbox.checkErr = errDown
	err := once(t.Context(), newReceiver(t, inbox), func(ctx context.Context, s *receiverkit.Session) error { return s.CheckInbox(ctx) })
	assert.Equal(t, errDown, err)

	inbox.checkErr = errNoTable
	require.ErrorIs(t, store(t.Context(), newReceiver(t, inbox), messages("a")), errNoTable)
	assert.Empty(t, inbox.stored())
}

func TestStartedLastsThroughReconnectionsButNotIntoTheNextRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		receiver := newReceiver(t, newInbox(t, nil))
		for range 2 {
			var started []bool
			err := receiver.Run(t.Context(), func(_ context.Context, s *receiverkit.Session) error {
				switch started = append(started, s.Started()); len(started) {
				case 2:
					s.MarkStarted()
				case 3:
					return errNoTable
				}
				return errDown
			})
			require.ErrorIs(t, err, errNoTable)
			assert.Equal(t, []bool{false, false, true}, started)
		}
	})
}

func TestGracefulStopGivesTheBatchInHandTheShutdownTimeout(t *testing.T) {
	for commitTakes, want := range map[time.Duration]struct {
		acked bool
		stop  time.Duration
	}{9 * time.Second: {true, 9 * time.Second}, time.Hour: {false, 10 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			inbox := newInbox(t, func(ctx context.Context, _ []evtoutbox.Message) error {
				stop()
				receiverkit.Sleep(ctx, commitTakes)
				return ctx.Err()
			})
			began, acked := time.Now(), false
			var finish context.Context
			require.NoError(t, newReceiver(t, inbox).Run(ctx, func(ctx context.Context, s *receiverkit.Session) error {
				finish = s.FinishContext()
				return s.Store(ctx, messages("a"), func(ctx context.Context) error {
					acked = ctx.Err() == nil
					return nil
				})
			}))
			assert.Equal(t, want.acked, acked)
			assert.Equal(t, want.stop, time.Since(began))
			assert.Error(t, finish.Err(), "what is tied to it ends with Run")
		})
	}
}
