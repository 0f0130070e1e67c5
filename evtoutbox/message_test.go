package evtoutbox_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func manyHeaders(n int) map[string]string {
	headers := map[string]string{}
	for i := range n {
		headers[fmt.Sprint("h", i)] = ""
	}
	return headers
}

func TestBoundedNamesTheField(t *testing.T) {
	header := func(name, value string) message { return message{Topic: "t", Headers: map[string]string{name: value}} }
	for want, msg := range map[string]message{
		"Topic is required":                   {},
		"ID is 256 bytes":                     {ID: strings.Repeat("é", 128), Topic: "t"},
		"Topic begins or ends with a space":   {Topic: "t "},
		"Key contains a control character":    {Topic: "t", Key: "a\u0085b"},
		"Key is not valid UTF-8":              {Topic: "t", Key: "\xff"},
		"Priority is 32768":                   {Topic: "t", Priority: 32768},
		"Priority is -32769":                  {Topic: "t", Priority: -32769},
		"DeliverAfter is in the year 10000":   {Topic: "t", DeliverAfter: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)},
		"Headers has 129 entries":             {Topic: "t", Headers: manyHeaders(129)},
		"Headers holds 32769 bytes":           header("h", strings.Repeat("x", 32<<10)),
		`Headers has the name "a b"`:          header("a b", ""),
		`Headers has the name ""`:             header("", ""),
		`"Outbox-" are reserved`:              header("OUTBOX-id", ""),
		`value for "h" that contains`:         header("h", "secret\n"),
		"must differ by more than case":       {Topic: "t", Headers: map[string]string{"a": "", "A": ""}},
		"Payload makes the message 983041 by": {ID: "i", Topic: "t", Payload: make([]byte, 960<<10-1)},
	} {
		_, err := evtoutbox.EnqueueConfig{}.Prepare(t.Context(), []message{{Topic: "fine"}, msg})
		require.ErrorIs(t, err, evtoutbox.ErrInvalidMessage, want)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "message 2 of 2")
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestBoundedAllowsTheLimitsThemselves(t *testing.T) {
	long := strings.Repeat("x", 255)
	cfg := evtoutbox.EnqueueConfig{MaxMessageBytes: 8 << 20}
	require.NoError(t, cfg.Validate())
	_, err := cfg.Prepare(t.Context(), []message{
		{ID: long, Topic: long, Key: long, Priority: -32768, Headers: manyHeaders(128)},
		{ID: "i", Topic: "t", Priority: 32767, Payload: make([]byte, 8<<20-2)},
	})
	require.NoError(t, err)
	require.ErrorIs(t, evtoutbox.EnqueueConfig{MaxMessageBytes: 8<<20 + 1}.Validate(), evtoutbox.ErrSetup)
}

func TestFaithfulPrepareWorksOnCopies(t *testing.T) {
	due := time.Date(2030, 1, 1, 0, 0, 0, 1, time.UTC)
	given := []message{{Topic: "t", Headers: map[string]string{"mine": "1"}, DeliverAfter: due}}
	prepared, err := evtoutbox.EnqueueConfig{Hook: func(_ context.Context, msg *message) error {
		msg.Headers["id"] = msg.ID
		return nil
	}}.Prepare(t.Context(), given)
	require.NoError(t, err)
	assert.Equal(t, uuid.Version(7), uuid.MustParse(prepared[0].ID).Version())
	assert.Equal(t, map[string]string{"mine": "1", "id": prepared[0].ID}, prepared[0].Headers)
	assert.Equal(t, due.Add(time.Millisecond-1), prepared[0].DeliverAfter, "rounded up, so never early")
	assert.Equal(t, []message{{Topic: "t", Headers: map[string]string{"mine": "1"}, DeliverAfter: due}}, given)
}

func TestFaithfulOnTheWire(t *testing.T) {
	msg := claimed{
		Message:   message{ID: "1", Topic: "t", Key: "k", Payload: []byte{0, 255}, Headers: map[string]string{"mine": "é"}},
		CreatedAt: time.Date(2030, 1, 2, 4, 4, 5, 6000, time.FixedZone("", 3600)),
	}
	assert.Equal(t, map[string]string{
		"mine": "é", "Outbox-Id": "1", "Outbox-Topic": "t", "Outbox-Key": "k", "Outbox-Created-At": "2030-01-02T03:04:05.000006Z",
	}, msg.WireHeaders())
	assert.Equal(t, msg.Message, evtoutbox.FromWire(msg.WireHeaders(), msg.Payload))
	assert.Equal(t, message{ID: "1"}, evtoutbox.FromWire(map[string]string{"outbox-id": "1", "outbox-future": "x"}, nil))
	assert.NotContains(t, claimed{}.WireHeaders(), "Outbox-Key")

	assert.Equal(t, "1", msg.DeduplicationID())
	msg.Replays = 2
	assert.Equal(t, "1~replay-2", msg.DeduplicationID())
}

func FuzzCleanErrorText(f *testing.F) {
	for _, seed := range []string{"plain", "a\x00b\xff\x1b[31m\r\n\u202e", strings.Repeat("€", 2000), strings.Repeat("\xff", 4096)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		clean := evtoutbox.CleanErrorText(text)
		assert.True(t, utf8.ValidString(clean))
		assert.LessOrEqual(t, len(clean), 4096)
		assert.False(t, strings.ContainsFunc(clean, unicode.IsControl))
		assert.Equal(t, clean, evtoutbox.CleanErrorText(clean))
	})
}
