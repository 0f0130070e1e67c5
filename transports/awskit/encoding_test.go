package awskit

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func message(id string) evtoutbox.ClaimedMessage {
	return evtoutbox.ClaimedMessage{
		Message:   evtoutbox.Message{ID: id, Topic: "orders", Key: "k", Payload: []byte(`{"total":12}`)},
		CreatedAt: time.Unix(1_700_000_000, 0),
	}
}

func mustEncode(t *testing.T, msg evtoutbox.ClaimedMessage) Entry {
	e, err := encode(msg, true)
	require.NoError(t, err)
	return e
}

func TestOrdinaryJSONTravelsAsItIs(t *testing.T) {
	msg := message("1")
	msg.Headers = map[string]string{"a": "é", "b.c": "2", "C": "3", "d_": "4", "awsome": "5", "traceparent": "6"}
	e, err := encode(msg, false)
	require.NoError(t, err)
	assert.Equal(t, Entry{Body: `{"total":12}`, Attributes: msg.WireHeaders()}, e)

	msg.Headers["z"] = "7"
	assert.JSONEq(t, `{"traceparent":"6","z":"7"}`, mustEncode(t, msg).Attributes[AttributeHeaders])
}

func TestAnEventKeepsItsRequiredAttributes(t *testing.T) {
	msg := message("1")
	msg.Payload, msg.Headers = []byte{0}, map[string]string{}
	for name := range strings.FieldsSeq("A ce_id ce_source ce_specversion ce_type ce_time ce_partitionkey content-type") {
		msg.Headers[name] = "v"
	}
	assert.ElementsMatch(t,
		strings.Fields("Outbox-Id Outbox-Topic Outbox-Key Outbox-Created-At Outbox-Encoding Outbox-Headers ce_id ce_source ce_specversion ce_type"),
		slices.Collect(maps.Keys(mustEncode(t, msg).Attributes)))
}

// These are AWS's rules, as its SDK documents them. The emulator enforces few of them.
var (
	legalText = regexp.MustCompile(`^[\t\n\r\x20-\x{D7FF}\x{E000}-\x{FFFD}\x{10000}-\x{10FFFF}]+$`)
	legalName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	legalID   = regexp.MustCompile(`^[!-~]{1,128}$`)
)

func FuzzEveryValidMessageIsLegalAndComesBack(f *testing.F) {
	for i, name := range []string{"a", "AWS.x", "amazon.x", ".a", "a.", "a..b", "a$", strings.Repeat("n", 257)} {
		f.Add("1", "k", name, "v", uint8(i), []byte("{}"))
	}
	for i, text := range []string{"", " ", "\x00", "\xff", "\uFFFE", "\uFFFF<&>\"\\", "é x", "\xed\xa0\x80", strings.Repeat("a", 129)} {
		f.Add("1"+text, text, "a", text, uint8(0), []byte("{}"))
		f.Add("1", "k", "a", "v", uint8(i), []byte(text))
	}
	f.Fuzz(func(t *testing.T, id, key, name, value string, more uint8, payload []byte) {
		msg := message(id)
		msg.Key, msg.Payload, msg.Headers = key, payload, map[string]string{name: value}
		for i := range int(more) {
			msg.Headers["H"+strconv.Itoa(i)] = "v"
		}
		if msg.Validate() != nil {
			return
		}
		e := mustEncode(t, msg)
		require.Regexp(t, legalText, e.Body)
		require.Equal(t, strings.ToValidUTF8(e.Body, ""), e.Body)
		require.Regexp(t, legalID, *e.GroupID)
		require.Regexp(t, legalID, *e.DeduplicationID)
		require.LessOrEqual(t, len(e.Attributes), 10)
		for name, value := range e.Attributes {
			require.Regexp(t, legalName, name)
			require.NotRegexp(t, `(?i)^(aws|amazon)\.|.{257}`, name)
			require.Regexp(t, legalText, value)
		}
		headers, decoded, err := Decode(e.Body, e.Attributes)
		require.NoError(t, err)
		require.Equal(t, msg.WireHeaders(), headers)
		require.Equal(t, string(payload), string(decoded))
	})
}

func TestOnlyARetrySharesADeduplicationID(t *testing.T) {
	first := *mustEncode(t, message("1")).DeduplicationID
	assert.Regexp(t, `^1~[0-9a-f]{32}$`, first)
	for name, change := range map[string]func(*evtoutbox.ClaimedMessage){
		"replay":       func(m *evtoutbox.ClaimedMessage) { m.Replays = 1 },
		"subscription": func(m *evtoutbox.ClaimedMessage) { m.Subscription = "audit" },
		"time":         func(m *evtoutbox.ClaimedMessage) { m.CreatedAt = m.CreatedAt.Add(time.Microsecond) },
		"topic":        func(m *evtoutbox.ClaimedMessage) { m.Topic, m.Key = "order", "sk" },
		"key":          func(m *evtoutbox.ClaimedMessage) { m.Key = "" },
		"payload":      func(m *evtoutbox.ClaimedMessage) { m.Payload = nil },
		"header":       func(m *evtoutbox.ClaimedMessage) { m.Headers = map[string]string{"a": ""} },
	} {
		other := message("1")
		change(&other)
		assert.NotEqual(t, first, *mustEncode(t, other).DeduplicationID, name)
	}
	retry := message("1")
	retry.Attempts.Started, retry.Headers, retry.CreatedAt = 2, map[string]string{"Traceparent": "new"}, retry.CreatedAt.In(time.FixedZone("", 3600))
	assert.Equal(t, first, *mustEncode(t, retry).DeduplicationID)
}

func TestKeylessMessagesShareNoGroup(t *testing.T) {
	one, two := message("1"), message("2")
	one.Key, two.Key = "", ""
	assert.NotEqual(t, *mustEncode(t, one).GroupID, *mustEncode(t, two).GroupID)
}

func TestDecodeRefuses(t *testing.T) {
	for _, c := range [][2]string{{attributeEncoding, "gzip"}, {attributeEncoding, "base64"}, {AttributeHeaders, "null"}, {AttributeHeaders, `{"a":1}`}} {
		_, _, err := Decode("?", map[string]string{c[0]: c[1]})
		assert.ErrorContains(t, err, c[0])
	}
}
