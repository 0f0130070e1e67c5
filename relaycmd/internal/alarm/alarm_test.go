package alarm_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/alarm"
)

func raiser(publish evtoutbox.TransportFunc) *alarm.Raiser {
	return alarm.New(alarm.Config{Outbox: "shop", Transport: publish, Topic: "alarm", Interval: time.Minute, Log: slog.New(slog.DiscardHandler)})
}

func failure(n int) evtoutbox.Failure {
	msg := evtoutbox.Message{ID: fmt.Sprint(n), Topic: fmt.Sprint("topic-", n%500)}
	return evtoutbox.Failure{Message: evtoutbox.ClaimedMessage{Message: msg}, Error: "refused", Abandon: evtoutbox.ReasonPermanent}
}

func TestAbandonedFloodMakesAFewSmallAlarmsThatCountEveryMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			counts []int
			tried  = map[string]bool{}
		)
		r := raiser(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
			if !tried[msg.ID] { // Each gets through only if it is sent again under its ID.
				tried[msg.ID] = true
				return errors.New("not now")
			}
			var body struct{ Count int }
			require.NoError(t, json.Unmarshal(msg.Payload, &body))
			require.Less(t, len(msg.Payload), 4096)
			counts = append(counts, body.Count)
			return nil
		})
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			defer stop()
			for n := range 40_000 {
				if r.Abandoned("", failure(n)); n%1000 == 999 {
					time.Sleep(2100 * time.Millisecond)
				}
			}
		}()
		r.Run(ctx)
		require.Equal(t, []int{1000, 29_000, 10_000}, counts)
	})
}

func TestGracefulStopDoesNotWaitLongForADeadDestination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := raiser(func(ctx context.Context, _ evtoutbox.ClaimedMessage) error {
			<-ctx.Done()
			return ctx.Err()
		})
		r.Abandoned("", failure(1))
		r.Outage(alarm.Trouble{Part: "store", Cause: "down", Since: time.Now()})
		ctx, stop := context.WithCancel(t.Context())
		stop()
		began := time.Now()
		r.Run(ctx)
		require.Equal(t, 3*time.Second, time.Since(began))
	})
}
