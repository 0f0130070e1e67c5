package spec

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestTheRelaysRecordIsWhatTheLibraryStores(t *testing.T) {
	example := captures("(?s)```json\n(.*?)```", section(t, "### recorded"))
	require.Len(t, example, 1)
	var record evtoutbox.RelayRecord
	require.NoError(t, json.NewDecoder(strings.NewReader(example[0])).Decode(&record))
	stored, err := json.Marshal(record)
	require.NoError(t, err)
	assert.JSONEq(t, example[0], string(stored))

	for _, part := range []any{record, record.Routes[0], record.Outages[0]} {
		for field, value := range reflect.ValueOf(part).Fields() {
			// An outage in a record is open, and has only its error's text.
			if field.IsExported() && field.Name != "Ended" && field.Name != "Err" {
				assert.False(t, value.IsZero(), "the example lacks %s", field.Name)
			}
		}
	}
}
