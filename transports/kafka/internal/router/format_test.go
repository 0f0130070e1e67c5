package router

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The fixture is a stored message with a column of each kind. It never changes.
func TestAStoredRowOfEveryKindGivesTheSameRecord(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1.json")
	require.NoError(t, err)
	var stored struct {
		Headers map[string]string `json:"headers"`
		Payload string            `json:"payload"`
		Value   string            `json:"value"`
	}
	require.NoError(t, json.Unmarshal(text, &stored))

	record, err := Convert(stored.Headers, []byte(stored.Payload))
	require.NoError(t, err)
	assert.Equal(t, &Record{
		Topic: "outbox.event.order", Key: []byte("order"), Value: []byte(stored.Value), Partition: -1,
		Headers: []Header{{"id", []byte("0192f1c0-0000-7000-8000-00000000000a")}},
	}, record)
}
