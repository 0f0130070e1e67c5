package storekit_test

import (
	"bytes"
	"encoding/json"
	"math/big"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

func TestHeadersThatJSONWouldAlterAreRefused(t *testing.T) {
	for column, fault := range map[string]string{
		`{"a":"\ud800"}`:          "surrogate",
		`{"\uDC00":""}`:           "surrogate",
		`{"a":"\ud83d\u0041"}`:    "surrogate",
		`{"a":"\ud83d\\ude42"}`:   "surrogate",
		"{\"a\":\"\xff\"}":        "UTF-8",
		`{"a":"1","\u0061":"2"}`:  "twice",
		`{"a":[1],"a":"2"}`:       "twice",
		`{"a":1,"a":1,"a":"\""}`:  "twice",
		`{"a":"\ud83d\ude42\"é"}`: "",
		`{"a":"\\ud800\ufffd\\"}`: "",
	} {
		if _, err := storekit.DecodeHeaders([]byte(column)); fault == "" {
			assert.NoError(t, err, column)
		} else {
			assert.ErrorContains(t, err, fault, column)
		}
	}
}

func FuzzStoredHeaders(f *testing.F) {
	for _, seed := range []string{`{"a":"b","c":""}`, `{}`, `null`, `{"a":null}`, `{"a":1}`, `["a"]`, `{"é":"\u0000<\ud83d\ude42"}`, `{"a":"b"}x`, `{"a":"\ud800"}`, `{"a":"","a":""}`} {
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
		if !bytes.Contains(bytes.ToLower(column), []byte("fffd")) && !bytes.ContainsRune(column, utf8.RuneError) {
			assert.NotContains(t, *encoded, string(utf8.RuneError), "no character is replaced")
		}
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
