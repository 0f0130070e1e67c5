package storekit_test

import (
	"encoding/json"
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/storekit"
)

func FuzzStoredHeaders(f *testing.F) {
	for _, seed := range []string{`{"a":"b","c":""}`, `{}`, `null`, `{"a":null}`, `{"a":1}`, `["a"]`, `{"é":"\u0000<\ud83d\ude42"}`, `{"a":"b"}x`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, column []byte) {
		headers, err := storekit.DecodeHeaders(column)
		if err != nil {
			require.ErrorIs(t, err, evtoutbox.ErrInvalidMessage)
			assert.Equal(t, evtoutbox.CleanErrorText(err.Error()), err.Error(), "it is safe to print")
			return
		}
		if len(headers) == 0 {
			assert.Nil(t, storekit.EncodeHeaders(headers))
			return
		}
		encoded := storekit.EncodeHeaders(headers)
		assert.JSONEq(t, string(column), *encoded, "nothing is dropped or changed")
		var strict map[string]string
		require.NoError(t, json.Unmarshal([]byte(*encoded), &strict))
		assert.Equal(t, headers, strict)
	})
}

func FuzzPosition(f *testing.F) {
	for _, seed := range []string{"1", "9223372036854775807", "9223372036854775808", "0x10", "1 OR 1", "\x1b[2J"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, after string) {
		seq, err := storekit.SeqAfter(evtoutbox.ListRequest{After: after})
		if want, isNumber := new(big.Int).SetString(after, 10); isNumber && want.IsInt64() {
			require.NoError(t, err)
			assert.Equal(t, want.Int64(), seq)
			next := storekit.PageBySeq(make([]evtoutbox.Record, 2), []int64{seq, 0}, 1).Next
			assert.Equal(t, want.String(), next)
		} else if after != "" {
			require.ErrorIs(t, err, evtoutbox.ErrInvalidRequest)
			assert.Equal(t, evtoutbox.CleanErrorText(err.Error()), err.Error(), "it is safe to print")
		}
	})
}
