package inspect_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/stores/memory"
)

// onInbox has the rig read an inbox. Receive numbers the messages as enqueue does.
func onInbox(t *testing.T, test func(t *testing.T, r *rig, inbox *memory.Inbox, receive func(int, evtoutbox.Message))) {
	t.Helper()
	inBubble(t, func(t *testing.T, r *rig) {
		inbox, err := memory.NewInbox(memory.InboxConfig{})
		require.NoError(t, err)
		r.options.Inbox = true
		r.admin, err = evtoutbox.NewAdmin(inbox, evtoutbox.AdminConfig{Logger: quiet})
		require.NoError(t, err)
		test(t, r, inbox, func(n int, msg evtoutbox.Message) {
			for range n {
				r.sent++
				msg.ID = fmt.Sprint("m", r.sent)
				_, err := inbox.Receive(t.Context(), msg)
				require.NoError(t, err)
			}
		})
	})
}

func TestAnInboxsFindingsSpeakOfItsService(t *testing.T) {
	for want, stage := range map[string]struct {
		handler  evtoutbox.Transport
		cfg      config
		commands string
	}{
		"critical no-relay":         {commands: "status --min-relays 1"},
		"critical destination-down": {handler: answers(errDown), commands: "retry --status retrying --topic orders"},
		"critical no-route":         {cfg: config{Routes: []route{{Topic: "mail", Transport: accepts}}}, commands: "retry --topic orders"},
		"critical abandoned":        {handler: refuses("m1", errTooLarge, 0), commands: "retry m1; discard m1"},
		"warning retrying":          {handler: refuses("m1", errors.New("no such customer"), 0), commands: "retry --status retrying --topic orders"},
		"warning rate-limited":      {handler: accepts, cfg: config{Rate: 1}, commands: "status --max-age 30s"},
		"warning behind":            {handler: refuses("", nil, time.Second), cfg: config{Concurrency: 1}, commands: "status --max-age 30s"},
	} {
		t.Run(want, func(t *testing.T) {
			onInbox(t, func(t *testing.T, r *rig, inbox *memory.Inbox, receive func(int, evtoutbox.Message)) {
				if stage.handler != nil || stage.cfg.Routes != nil {
					r.runOn(inbox, stage.handler, stage.cfg)
				}
				receive(200, order)
				pass(time.Minute)
				f := r.finds(want)
				assert.Equal(t, stage.commands, commands(f))
				assert.NotRegexp(t, "destination|file|--", f.Summary+f.Advice, "an inbox has none of these")
			})
		})
	}
}

func TestAHealthyInboxHasNoFinding(t *testing.T) {
	onInbox(t, func(_ *testing.T, r *rig, inbox *memory.Inbox, receive func(int, evtoutbox.Message)) {
		r.runOn(inbox, nil, config{Routes: []route{{Topic: "orders", Transport: accepts}}})
		receive(5, ofAda)
		pass(time.Hour)
		r.finds()
	})
}

func TestWhatAnInboxSetAsideLacksNoHandler(t *testing.T) {
	onInbox(t, func(t *testing.T, r *rig, inbox *memory.Inbox, receive func(int, evtoutbox.Message)) {
		r.runOn(inbox, nil, config{Routes: []route{{Topic: "orders", Transport: accepts}}})
		receive(1, evtoutbox.Message{Key: "ada"})
		receive(2, ofAda)
		pass(time.Minute)
		f := r.finds("critical blocked-key")
		assert.Regexp(t, "^discard set-aside-[0-9a-f]+$", commands(f))
		assert.Contains(t, f.Advice, "The inbox set it aside")
		assert.Equal(t, inspect.KeyBlocked, r.why("", "m3").Cause)

		_, err := r.admin.Repair(t.Context(), evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, Filter: evtoutbox.Filter{IDs: []string{f.ID}}})
		require.NoError(t, err)
		pass(time.Minute)
		r.finds()
	})
}
