package outboxtest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
)

func payloadFailure(t *testing.T, got, want string) string {
	return failureOf(t, func(tb testing.TB) {
		outboxtest.AssertMessages(tb, []message{{Payload: []byte(got)}}, message{Payload: []byte(want)})
	})
}

func TestJSONPayloadsAreComparedByValue(t *testing.T) {
	for _, same := range [][2]string{
		{`{"a":1,"b":[true,null,{"c":"d"}]}`, " {\"b\": [true, null, {\"c\": \"d\"}],\n\t\"a\": 1}\n"},
		{`["\u003cé"]`, `["<\u00e9"]`},
		{`[100, 0.5]`, `[1e2, 0.50]`},
		{`[1e999999999]`, `[ 1e999999999 ]`},
	} {
		assert.Empty(t, payloadFailure(t, same[0], same[1]))
	}
	for _, different := range [][2]string{
		{`{"id":9007199254740993}`, `{"id":9007199254740992}`},
		{`{"a":1}`, `{"a":"1"}`},
		{`{"a":null}`, `{}`},
		{`{"a":null}`, `{"b":null}`},
		{`{"a":null}`, `{"a":{}}`},
		{`[1,2]`, `[2,1]`},
		{`[]`, `{}`},
		{`{}`, ``},
		{`{"a":1}`, `{"a":1} {}`},
		{`{"a":1`, `{"a": 1`},
		{"[\"\xfe\"]", "[\"\xff\"]"},
		{`[1e999999999]`, `[2e999999999]`},
		{`1.10`, `1.1`},
	} {
		assert.NotEmpty(t, payloadFailure(t, different[0], different[1]), different)
		assert.NotEmpty(t, payloadFailure(t, different[1], different[0]), different)
	}
}

func TestAFailureShowsJSONWithoutEscapes(t *testing.T) {
	failure := payloadFailure(t, `{"item":"tea"}`, "{\n\t\"item\": \"milk\"\n}")
	assert.Contains(t, failure, "Payload: `{\"item\":\"tea\"}`")
	assert.Contains(t, failure, "Payload: `{\"item\":\"milk\"}`")
}
