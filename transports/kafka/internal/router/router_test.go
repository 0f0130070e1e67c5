package router

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// e2e/debezium holds the converter to real Debezium. These are quick samples of that, and
// the cases that would stop it.

// usual has the payload, and one text column that is the ID, the key and the route.
func usual(change func(*Settings)) *Settings {
	s := &Settings{Columns: []Column{{Optional: true}, {Optional: true}}, ID: 1, Key: 1, Route: 1, Template: "${1}", ValueConverter: Schemaless, Expand: true}
	change(s)
	return s
}

func convert(s *Settings, payload string) (*Record, error) {
	return Convert(map[string]string{SettingsHeader: s.Encode(), ColumnsHeader: "+,eA=="}, []byte(payload))
}

func TestExpansion(t *testing.T) {
	for payload, want := range map[string]string{
		`{"z": 1, "gone": null, "none": [], "a": {}, "z": 2}`: `{"z":2,"a":{}}`,
		`{"n": [1.0, 19.90, 1e3, 1e7, 0.0001, -0.0]}`:         `{"n":[1.0,19.9,1000.0,1.0E7,1.0E-4,-0.0]}`,
		`{"s": "\/\u00e9😀\u001f\ud83d<"}`:                     `{"s":"/é\uD83D\uDE00\u001F\uD83D<"}`,
		`{"a": [{"b": 1}, {"b": 2, "c": {"d": 3}}]}`:          `{"a":[{"b":1,"c":null},{"b":2,"c":{"d":3}}]}`,
		`{"a": [{"b": {"c": 1}}, {"b": {"d": 2}}]}`:           `{"a":[{"b":{"c":1,"d":null}},{"b":{"c":null,"d":2}}]}`,
		`{"mixed": [1, 2.5]}`:                                 `"{\"mixed\": [1, 2.5]}"`,
		`{"a":[{"b":1},{"b":1.5}]}`:                           `"{\"a\":[{\"b\":1},{\"b\":1.5}]}"`,
		`[1]`:                                                 `"[1]"`,
		`{"cut":`:                                             `"{\"cut\":"`,
	} {
		record, err := convert(usual(func(*Settings) {}), payload)
		require.NoError(t, err, payload)
		assert.Equal(t, want, string(record.Value))
	}
}

func TestExpansionIsBounded(t *testing.T) {
	var objects strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&objects, `{"%0100d":1},`, i)
	}
	_, err := convert(usual(func(*Settings) {}), `{"a":[`+objects.String()+`{}]}`)
	assert.ErrorIs(t, err, errTooLarge)

	nested := strings.Repeat(`{"`+strings.Repeat("n", 1000)+`":`, 900) + "1" + strings.Repeat("}", 900)
	_, err = convert(usual(func(s *Settings) { s.ValueConverter = WithSchemas }), nested)
	assert.ErrorIs(t, err, errTooLarge)
}

func TestMySQLsJSONIsRewritten(t *testing.T) {
	text, err := binlogJSON([]byte(`{"a b": [1, 1.5, 19.90, 1e21, 0.00048828125, true], "c": "\u001f, 😀"}`))
	require.NoError(t, err)
	assert.Equal(t, `{"a b":[1,1.5,19.90,1000000000000000000000,0.00048828125,true],"c":"\u001F, 😀"}`, text) //nolint:testifylint // The bytes matter.
}

func TestARowThatCannotBeCarriedSaysWhy(t *testing.T) {
	plain := usual(func(*Settings) {}).Encode()
	numbered := usual(func(s *Settings) { s.Columns, s.Partition = append(s.Columns, Column{Kind: Int32}), 2 }).Encode()
	dated := usual(func(s *Settings) { s.Columns, s.Timestamp = append(s.Columns, Column{Kind: Micros}), 2 }).Encode()
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for _, c := range []struct{ settings, columns, payload, want string }{
		{plain, "+,-", "", "topic is NULL"},
		{numbered, "+,eA==," + encode("-1"), "", "partition is -1"},
		{dated, "+,eA==," + encode("-1000"), "", "before 1970"},
		{dated, "+,eA==," + encode("infinity"), "", "centuries ahead"},
		{plain, "+", "", "1 entries, not 2"},
		{plain, "+,?", "", "entry 2"},
		{"2" + plain[1:], "+,eA==", "", "later version"},
		{"1." + base64.RawURLEncoding.EncodeToString([]byte(`{"c":[{}],"new":1}`)), "+", "", "later version"},
		{usual(func(s *Settings) { s.Key = 2 }).Encode(), "+,eA==", "", "a column that it lacks"},
	} {
		_, err := Convert(map[string]string{SettingsHeader: c.settings, ColumnsHeader: c.columns}, []byte(c.payload))
		assert.ErrorContains(t, err, c.want)
	}
}

// Triggers that were made long ago still write these names.
func TestStoredSettingsKeepTheirMeaning(t *testing.T) {
	const stored = `{"c":[{"k":"json","o":true,"d":"{}"},{"k":"zoned","f":3},{"k":"ms","y":true},{"k":"i32"}],"i":1,"k":2,"r":3,"ts":2,"p":3,"tr":1,"sv":3,` +
		`"h":[{"c":1,"n":"a"}],"e":[{"c":2,"n":"b"}],"ev":true,"re":"x","t":"y","kc":1,"vc":2,"hc":3,"d":true,"x":true,"xn":true,"xa":true,"sp":"s","ln":"l","pl":"p"}`
	r, err := decode("1." + base64.RawURLEncoding.EncodeToString([]byte(stored)))
	require.NoError(t, err)
	assert.Equal(t, Settings{
		Columns: []Column{{Kind: JSON, Optional: true, Default: new("{}")}, {Kind: Zoned, Digits: 3}, {Kind: Millis, TwoDigitYears: true}, {Kind: Int32}},
		ID:      1, Key: 2, Route: 3, Timestamp: 2, Partition: 3, Trace: 1, Version: 3,
		Headers: []Placement{{1, "a"}}, Envelope: []Placement{{2, "b"}}, Enveloped: true, Regex: "x", Template: "y",
		KeyConverter: Schemaless, ValueConverter: WithSchemas, HeaderConverter: RawBytes,
		Tombstones: true, Expand: true, KeepNulls: true, KeepEmptyArrays: true, SchemaPrefix: "s", LogicalName: "l", Plugin: "p",
	}, r.Settings)
}

func FuzzJSONStaysValid(f *testing.F) {
	for _, seed := range []string{`{"a":[{"b":null},{"b":[1e9]}],"c":"\ud83d\ude00\n"}`, `[]`, `{"a":[[],[{}]]} x`, "\"\xed\xa0\"", `{"":-0}`} {
		f.Add(seed, true, true)
		f.Add(seed, false, false)
	}
	f.Fuzz(func(t *testing.T, payload string, keep, mysql bool) {
		s := usual(func(s *Settings) { s.KeepNulls, s.KeepEmptyArrays, s.ValueConverter = keep, keep, WithSchemas })
		if mysql {
			s.Columns[0].Kind = MySQLJSON
		}
		if record, err := convert(s, payload); err == nil {
			assert.True(t, json.Valid(record.Value), "%s", record.Value)
		}
	})
}

func BenchmarkConvert(b *testing.B) {
	headers := map[string]string{SettingsHeader: usual(func(s *Settings) { s.Plugin = "postgresql" }).Encode(), ColumnsHeader: "+,T3JkZXI="}
	payload := []byte(`{"note": "Leave it with the neighbour", "lines": [{"sku": "A-100", "count": 2, "price": 19.95}, {"sku": "B-200", "count": 1, "price": 5.25}], "total": 45.15, "customer": {"id": 81234}}`)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Convert(headers, payload); err != nil {
			b.Fatal(err)
		}
	}
}
