package receiverkit_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/receiverkit"
)

func TestHedgeGivesASlowCallAllItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused := errors.New("refused")
		_, err := receiverkit.Hedge(t.Context(), func(ctx context.Context) (int, error) {
			if receiverkit.Sleep(ctx, 9*time.Second) {
				return 0, refused
			}
			return 0, ctx.Err()
		}, nil)
		assert.Equal(t, refused, err)
	})
}

func TestHedgeDiscardsASpareResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		var spare int32
		result, err := receiverkit.Hedge(t.Context(), func(ctx context.Context) (int32, error) {
			call := calls.Add(1)
			if call == 1 {
				<-ctx.Done()
			}
			return call, nil
		}, func(result int32) { spare = result })
		require.NoError(t, err)
		assert.Equal(t, []int32{1, 2}, []int32{result, spare})
	})
}

func TestAwaitLeavesACallThatIgnoresItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, errDown, receiverkit.Await(ctx, func() error { return errDown }))

		stuck := make(chan error)
		defer close(stuck)
		assert.ErrorIs(t, receiverkit.Await(ctx, func() error { return <-stuck }), context.DeadlineExceeded)
	})
}
