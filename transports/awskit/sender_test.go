package awskit

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// A rig is a sender whose requests wait for the test to answer them. It runs in a bubble, so
// time passes only when the test sleeps.
type rig struct {
	*Sender
	requests chan *request
}

type request struct {
	ctx    context.Context
	ids    []string
	answer chan error
}

func newRig() rig {
	r := rig{requests: make(chan *request, 100)}
	r.Sender = NewSender(NewLink(aws.Config{}), Destination{BatchBytes: 10_000, Send: func(ctx context.Context, entries []Entry) ([]Result, error) {
		req, results := &request{ctx: ctx, answer: make(chan error, 1)}, make([]Result, len(entries))
		for i, e := range entries {
			req.ids, results[i].ID = append(req.ids, e.Attributes[evtoutbox.HeaderID]), &e.ID
		}
		r.requests <- req
		select {
		case err := <-req.answer:
			return results, err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}})
	return r
}

func (r rig) start(ctx context.Context, id string, size int) <-chan error {
	outcome, msg := make(chan error, 1), message(id)
	msg.Payload = []byte(strings.Repeat("a", size))
	go func() { outcome <- r.Publish(ctx, msg) }()
	synctest.Wait()
	return outcome
}

// next returns a request that has been made by now.
func (r rig) next(t *testing.T, ids ...string) *request {
	t.Helper()
	synctest.Wait()
	require.NotEmpty(t, r.requests)
	req := <-r.requests
	require.Equal(t, ids, req.ids)
	return req
}

func TestBatching(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ten := newRig(), strings.Fields("0 1 2 3 4 5 6 7 8 9")
		r.start(t.Context(), "idle", 1)
		first := r.next(t, "idle")
		for _, id := range ten {
			r.start(t.Context(), id, 1)
		}
		r.next(t, ten...).answer <- nil

		r.start(t.Context(), "half", 4950)
		r.start(t.Context(), "over with its attributes", 4950)
		r.next(t, "half").answer <- nil
		time.Sleep(batchLinger)
		r.next(t, "over with its attributes").answer <- nil

		last := r.start(t.Context(), "last", 1)
		require.Empty(t, r.requests)
		first.answer <- nil
		r.next(t, "last").answer <- nil
		require.NoError(t, <-last)
	})
}

func TestACancelledCallerFailsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		early, cancelEarly := context.WithCancel(t.Context())
		late, cancelLate := context.WithCancel(t.Context())
		r.start(late, "alone", 1)
		alone := r.next(t, "alone")
		before, during, stays := r.start(early, "before", 1), r.start(late, "during", 1), r.start(t.Context(), "stays", 1)
		cancelEarly()
		require.ErrorIs(t, <-before, evtoutbox.ErrUnavailable)
		time.Sleep(batchLinger)
		shared := r.next(t, "during", "stays")
		cancelLate()
		require.ErrorIs(t, <-during, evtoutbox.ErrUnavailable)
		synctest.Wait()
		require.Error(t, alone.ctx.Err(), "nobody waits for it")
		require.NoError(t, shared.ctx.Err())
		shared.answer <- nil
		require.NoError(t, <-stays)
	})
}

func TestARefusedBatchIsTriedAgainOneByOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, tooLong := newRig(), &smithy.GenericAPIError{Code: "BatchRequestTooLong"}
		r.start(t.Context(), "busy", 1)
		r.next(t, "busy")
		good, bad := r.start(t.Context(), "good", 1), r.start(t.Context(), "bad", 3000)
		time.Sleep(batchLinger)
		r.next(t, "good", "bad").answer <- tooLong
		for range 2 {
			req := <-r.requests
			req.answer <- map[string]error{"bad": tooLong}[strings.Join(req.ids, " ")]
		}
		require.NoError(t, <-good)
		require.ErrorIs(t, <-bad, evtoutbox.ErrPermanent)

		r.start(t.Context(), "one", 1000)
		r.start(t.Context(), "two", 1000)
		r.next(t, "one") // The limit has been learnt.
		time.Sleep(batchLinger)
		r.next(t, "two")
	})
}

func TestAMessageOverEveryLimitIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		require.ErrorIs(t, <-r.start(t.Context(), "1", maxMessageBytes-10), evtoutbox.ErrPermanent)
		assert.Empty(t, r.requests)
	})
}
