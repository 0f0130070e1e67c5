package intake_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/intake"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func TestBoundedLargeMessagesGoInSeveralCalls(t *testing.T) {
	var calls []string
	inbox := transporttest.NewInbox(t)
	in, err := intake.New("test", &transporttest.Faulty{Inbox: inbox, Before: func(_ context.Context, call int, msgs []evtoutbox.Message) error {
		var ids []byte
		for _, msg := range msgs {
			ids = append(ids, msg.ID...)
		}
		if calls = append(calls, string(ids)); call == 2 {
			return transporttest.ErrDatabaseDown
		}
		return nil
	}}, intake.Config{Logger: transporttest.Quiet})
	require.NoError(t, err)

	sized := func(id string, mebibytes int) evtoutbox.Message {
		return evtoutbox.Message{ID: id, Topic: "t", Payload: make([]byte, mebibytes<<20)}
	}
	require.NoError(t, in.Store(t.Context(), t.Context(), []evtoutbox.Message{sized("a", 3), sized("b", 3), sized("c", 9), sized("d", 0)}))
	assert.Equal(t, []string{"ab", "c", "c", "d"}, calls)
	assert.Equal(t, evtoutbox.ReasonInvalid, inbox.Await(t, 4)[2].Reason, "no inbox takes 9 MiB")
}
