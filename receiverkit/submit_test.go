package receiverkit_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestSubmitSharesCommitsAndTellsEachCallerItsOwnOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls []string
		inbox := newInbox(t, func(_ context.Context, msgs []evtoutbox.Message) error {
			time.Sleep(time.Second)
			if calls = append(calls, strings.Join(ids(msgs), "")); msgs[0].ID == "e" {
				return errDown
			}
			return nil
		})
		receiver, outcomes := newReceiver(t, inbox), map[string]chan error{}
		for _, msg := range messages("a", "b", "c", "d", "e", "f") {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if msg.ID == "d" || msg.ID == "e" { // They do not fit one call, so their group fails part of the way.
				msg.Payload = make([]byte, 5<<20)
			}
			outcome := make(chan error, 1)
			outcomes[msg.ID] = outcome
			go func() { outcome <- receiver.Submit(ctx, msg) }()
			if synctest.Wait(); msg.ID == "c" {
				cancel()
			}
		}
		for id, want := range map[string]error{"a": nil, "b": nil, "c": context.Canceled, "d": nil, "e": errDown, "f": nil} {
			assert.Equal(t, want, <-outcomes[id], id)
		}
		assert.Equal(t, []string{"a", "bd", "e", "f"}, calls)
		assert.Equal(t, []string{"a", "b", "d", "f"}, inbox.stored())
	})
}
