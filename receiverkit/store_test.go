package receiverkit_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

func store(ctx context.Context, receiver *receiverkit.Receiver, msgs []evtoutbox.Message) error {
	return once(ctx, receiver, func(ctx context.Context, s *receiverkit.Session) error {
		return s.Store(ctx, msgs, func(context.Context) error { return nil })
	})
}

func TestStoreAcknowledgesOnceAllIsCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up, lost := time.Now().Add(time.Minute), errors.New("the ack was lost")
		inbox := newInbox(t, func(context.Context, []evtoutbox.Message) error {
			if time.Now().Before(up) {
				return errDown
			}
			return nil
		})
		var storedAtAck [][]string
		ack := func(context.Context) error {
			storedAtAck = append(storedAtAck, inbox.stored())
			return lost
		}
		err := once(t.Context(), newReceiver(t, inbox), func(ctx context.Context, s *receiverkit.Session) error {
			assert.NoError(t, s.Store(ctx, nil, ack))
			return s.Store(ctx, messages("a", "b"), ack)
		})
		assert.Equal(t, lost, err)
		assert.Equal(t, [][]string{{"a", "b"}}, storedAtAck)
	})
}

func TestStoreAcknowledgesNothingThatItGaveUp(t *testing.T) {
	for _, failure := range []error{errDown, errNoTable} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			inbox := newInbox(t, func(context.Context, []evtoutbox.Message) error { return failure })
			err := once(ctx, newReceiver(t, inbox), func(ctx context.Context, s *receiverkit.Session) error {
				return s.Store(ctx, messages("a"), func(context.Context) error { return errors.New("it was acknowledged") })
			})
			assert.Equal(t, failure, err)
			assert.Equal(t, errors.Is(failure, evtoutbox.ErrSetup), ctx.Err() == nil, "only a mistake in set-up ends the retries early")
		})
	}
}

func TestBoundedLargeMessagesGoInSeveralCalls(t *testing.T) {
	var calls []string
	inbox := newInbox(t, func(_ context.Context, msgs []evtoutbox.Message) error {
		if calls = append(calls, strings.Join(ids(msgs), "")); len(calls) == 2 {
			return errDown
		}
		return nil
	})
	sized := func(id string, mebibytes int) evtoutbox.Message {
		return evtoutbox.Message{ID: id, Topic: "t", Payload: make([]byte, mebibytes<<20)}
	}
	require.NoError(t, store(t.Context(), newReceiver(t, inbox), []evtoutbox.Message{sized("a", 3), sized("b", 3), sized("c", 9), sized("d", 0)}))
	assert.Equal(t, []string{"ab", "c", "c", "d"}, calls)
	require.Len(t, inbox.stored(), 4)
	assert.Regexp(t, "^set-aside-", inbox.stored()[2], "no inbox takes 9 MiB")
}

func TestResilientStoreResumesSoonAfterTheDatabasesLinkHeals(t *testing.T) {
	for _, silence := range []time.Duration{time.Second, 31 * time.Second, 70 * time.Second, 10 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			healed := time.Now().Add(silence)
			inbox := newInbox(t, func(ctx context.Context, _ []evtoutbox.Message) error {
				if time.Now().Before(healed) {
					<-ctx.Done()
				}
				return ctx.Err()
			})

			require.NoError(t, store(t.Context(), newReceiver(t, inbox), messages("1")))
			assert.Less(t, time.Since(healed), 5*time.Second, "after %s", silence)
			assert.Equal(t, []string{"1"}, inbox.stored())
		})
	}
}

func TestStoreSendsLessAtOnceOverASlowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		perMessage, largest := time.Second, 0
		inbox := newInbox(t, func(ctx context.Context, msgs []evtoutbox.Message) error {
			if perMessage == 0 {
				largest = max(largest, len(msgs))
			}
			receiverkit.Sleep(ctx, time.Duration(len(msgs))*perMessage)
			return ctx.Err()
		})
		msgs := make([]evtoutbox.Message, 200)
		for i := range msgs {
			msgs[i] = evtoutbox.Message{ID: fmt.Sprintf("%03d", i), Topic: "orders"}
		}
		receiver := newReceiver(t, inbox)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()

		require.NoError(t, store(ctx, receiver, msgs))
		assert.Len(t, inbox.stored(), len(msgs))

		perMessage = 0
		for range 3 {
			require.NoError(t, store(ctx, receiver, msgs))
		}
		assert.Equal(t, len(msgs), largest, "calls grow again once the link is fast")
	})
}
