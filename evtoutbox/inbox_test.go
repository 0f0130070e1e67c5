package evtoutbox_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// table is the database's part of an inbox.
type table struct {
	t    *testing.T
	rows map[string]evtoutbox.Record
}

func (tb table) receive(msgs ...message) []evtoutbox.Arrival {
	arrivals, err := evtoutbox.ReceiveWith(tb.t.Context(), msgs, func(_ context.Context, intakes []evtoutbox.Intake) ([]evtoutbox.Record, error) {
		var stored []evtoutbox.Record
		for _, intake := range intakes {
			require.NoError(tb.t, intake.Validate())
			require.NotNil(tb.t, intake.Payload)
			if row, ok := tb.rows[intake.ID]; ok {
				stored = append(stored, row)
			} else {
				tb.rows[intake.ID] = evtoutbox.Record{Message: intake.Message, Status: evtoutbox.StatusPending, LastError: intake.SetAside}
			}
		}
		return stored, nil
	})
	require.NoError(tb.t, err)
	return arrivals
}

func TestReceiveTellsCopiesApart(t *testing.T) {
	inbox := table{t, map[string]evtoutbox.Record{
		"done":  {Message: message{ID: "done", Topic: "t"}, Status: evtoutbox.StatusPublished},
		"seen":  {Message: message{ID: "seen", Topic: evtoutbox.SeenTopic}, Status: evtoutbox.StatusPublished},
		"given": {Message: message{ID: "given", Topic: "t"}, Status: evtoutbox.StatusAbandoned},
	}}
	var states []evtoutbox.ArrivalState
	arrivals := inbox.receive(
		message{ID: "1", Topic: "t"}, message{ID: "1", Topic: "t"}, message{ID: "done", Topic: "t"}, message{ID: "seen", Topic: "t"},
		message{ID: "given", Topic: "t"}, message{ID: "1", Topic: "t", Key: "other", Payload: []byte("kept")},
	)
	for _, arrival := range arrivals {
		states = append(states, arrival.State)
	}
	assert.Equal(t, []evtoutbox.ArrivalState{"new", "waiting", "processed", "processed", "abandoned", "set_aside"}, states)
	aside := inbox.rows[arrivals[5].ID]
	assert.Equal(t, "kept", string(aside.Payload))
	assert.Contains(t, aside.LastError, `arrived with the ID "1": message ID conflict`)
}

func TestReceiveSetsAsideAllThatCanBeKeptOnce(t *testing.T) {
	for want, msg := range map[string]message{
		"ID is required":                   {Topic: "t", Key: "k", Payload: []byte("body")},
		`could not keep the topic "\xff"`:  {ID: "1", Topic: "\xff", Key: "k", Payload: []byte("body")},
		`could not keep the header "a b"`:  {ID: "1", Topic: "t", Key: "k", Payload: []byte("body"), Headers: map[string]string{"a b": "", "fine": ""}},
		"could not keep 72 headers":        {ID: "1", Topic: "t", Key: "k", Payload: []byte("body"), Headers: manyHeaders(200)},
		"could not keep the payload past ": {ID: "1", Topic: "t", Key: "k", Payload: []byte(strings.Repeat("body", 3<<20))},
	} {
		inbox := table{t, map[string]evtoutbox.Record{}}
		first := inbox.receive(msg)
		assert.Equal(t, first, inbox.receive(msg))
		assert.Equal(t, evtoutbox.ArrivalSetAside, first[0].State)
		require.Len(t, inbox.rows, 1)
		row := inbox.rows[first[0].ID]
		assert.Contains(t, row.LastError, want)
		assert.Equal(t, "k", row.Key)
		assert.Equal(t, "body", string(row.Payload[:4]))
		assert.Equal(t, len(msg.Headers) > 0, len(row.Headers) > 0)
	}
}
