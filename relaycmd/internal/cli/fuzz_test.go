package cli

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// What enqueue accepts, list prints in a form that enqueue reads the same.
func FuzzJSONLineSurvivesListAndEnqueue(f *testing.F) {
	for _, seed := range []string{
		`{"id":"a","topic":"t","payload":{"n":9223372036854775807, "s":"\u0000"}}`,
		`{"ID":1,"Topic":"t","ordering_key":true,"priority":"7.0","headers":{"a":"é","b":2},"payload_base64":"AP8="}`,
		`{"id":"a","topic":"t","payload":"","deliver_after":"2030-01-02 03:04:05.6+0545","status":"abandoned"}`,
		`{"id":"a","topic":"t","payload":"\ud800"}`, `{"payload":1,"payload_base64":""}`, `{"headers":{"\u001b":[]}}`, `[]`, "{\"\x1b",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		msg, err := parseLine(line)
		if err != nil {
			assert.Equal(t, display.Text(err.Error()), err.Error(), "it is safe to print")
			return
		}
		require.True(t, json.Valid(line))
		if msg.Validate() != nil {
			return
		}
		listed := jsonOf("", evtoutbox.Record{Message: msg})
		listed.Payload = display.PayloadOf(msg.Payload)
		printed, err := display.JSONLine(listed)
		require.NoError(t, err)
		in, err := readLines(bytes.NewReader(printed), func(msg evtoutbox.Message) (evtoutbox.Message, error) { return msg, nil })
		require.NoError(t, err)
		require.Len(t, in.messages, 1)

		if msg.DeliverAfter = msg.DeliverAfter.UTC(); len(msg.Headers) == 0 {
			msg.Headers = nil
		}
		assert.Equal(t, msg, in.messages[0])
	})
}

func FuzzTimeIsReadInEachOfItsForms(f *testing.F) {
	f.Add(uint32(1_767_605_400), int16(0))
	f.Add(uint32(0), int16(345))
	f.Add(uint32(4_000_000_000), int16(-570))
	f.Fuzz(func(t *testing.T, seconds uint32, zoneMinutes int16) {
		at := time.Unix(int64(seconds), 0).In(time.FixedZone("", int(zoneMinutes)%(15*60)*60))
		for _, layout := range []string{time.RFC3339, "2006-01-02 15:04:05-07:00", "2006-01-02t15:04:05-0700"} {
			read, err := parseTime("--since", at.Format(layout), past)
			require.NoError(t, err)
			assert.True(t, at.Equal(read), "%s was read as %s", at.Format(layout), read)
		}
		_, err := parseTime("--since", at.Format(time.DateTime), past)
		require.Error(t, err, "it has no zone")
	})
}
