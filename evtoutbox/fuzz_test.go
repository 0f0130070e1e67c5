package evtoutbox_test

import (
	"context"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/stores/memory"
)

// FuzzValidate holds the limits to a second statement of them, in patterns.
func FuzzValidate(f *testing.F) {
	f.Add("id", "orders", "", "Name", "value")
	f.Add("注文", "a b", "\u00a0", "!#$%&'*+-.^_`|~", "")
	f.Add(strings.Repeat("é", 128), "t", "k", "N", "v")
	f.Add("id", "t", "k\u0085", "N", "v")
	f.Add("id", "t", "k", "OUTBOX-x", "v")
	f.Add("id", "t", "k", "\u212a", "v")
	f.Add("id", "t", "k", "N", "hunter2\xff ")
	var (
		unclean = regexp.MustCompile(`^ | $|\p{Cc}`)
		token   = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")
		ours    = regexp.MustCompile(`^(?i)outbox-`)
	)
	isText := func(text string, least, most int) bool {
		return string([]rune(text)) == text && !unclean.MatchString(text) && least <= len(text) && len(text) <= most
	}
	f.Fuzz(func(t *testing.T, id, topic, key, name, value string) {
		err := evtoutbox.Message{ID: id, Topic: topic, Key: key, Headers: map[string]string{name: value}}.Validate()
		if isText(id, 1, 255) && isText(topic, 1, 255) && isText(key, 0, 255) &&
			token.MatchString(name) && !ours.MatchString(name) && isText(value, 0, 32<<10-len(name)) {
			require.NoError(t, err)
			return
		}
		require.ErrorIs(t, err, evtoutbox.ErrInvalidMessage)
		assert.Equal(t, evtoutbox.CleanErrorText(err.Error()), err.Error(), "it is safe to print")
	})
}

func FuzzWireHeaders(f *testing.F) {
	f.Add("id", "orders", "k", "Name", "value", int64(1_700_000_000), int64(5000))
	f.Add("é", "t", "", "outbox", "", int64(0), int64(999_999_999))
	f.Add("id", "t", "k", "Outbox-Id", "another", int64(-1), int64(1))
	f.Fuzz(func(t *testing.T, id, topic, key, name, value string, seconds, nanoseconds int64) {
		const centuries = 300 * 365 * 24 * 3600
		sent := evtoutbox.ClaimedMessage{
			Message:   evtoutbox.Message{ID: id, Topic: topic, Key: key, Headers: map[string]string{name: value}, Payload: []byte(value)},
			CreatedAt: time.Unix(seconds%centuries, nanoseconds%1e9).In(time.FixedZone("", 3600)),
		}
		wire := sent.WireHeaders()
		assert.Equal(t, sent.CreatedAt.UTC().Format("2006-01-02T15:04:05.000000Z"), wire[evtoutbox.HeaderCreatedAt])
		assert.Equal(t, id, wire[evtoutbox.HeaderID], "no header of the message's own replaces ours")
		if sent.Validate() != nil {
			return
		}
		assert.Equal(t, sent.Message, evtoutbox.FromWire(wire, sent.Payload))

		for _, respell := range []func(string) string{strings.ToLower, strings.ToUpper, http.CanonicalHeaderKey} {
			respelled, want := map[string]string{}, sent.Message
			for name, value := range wire {
				respelled[respell(name)] = value
			}
			want.Headers = map[string]string{respell(name): value}
			assert.Equal(t, want, evtoutbox.FromWire(respelled, sent.Payload))
		}
	})
}

func FuzzRoutePattern(f *testing.F) {
	for _, seed := range [][2]string{
		{"orders.*", "orders.eu.created"}, {"orders.*", "orders"}, {"a*a", "a"}, {"*ab*b", "ab"}, {"*a*b*", "xbaxb"}, {"a.b", "aXb"}, {"é**", "é"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, topic string) {
		reference, err := regexp.Compile("^(?s)" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
		if err != nil {
			t.Skip("the pattern is not UTF-8")
		}
		store, err := memory.New(memory.Config{})
		require.NoError(t, err)
		routed := false
		relay, setupErr := evtoutbox.NewRelay(store, new(outboxtest.Transport), evtoutbox.Config{Routes: []evtoutbox.Route{{
			Topic:     pattern,
			Transport: evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { routed = true; return nil }),
		}}})
		tx := store.Begin()
		if _, err := store.Enqueue(t.Context(), tx, evtoutbox.Message{Topic: topic}); err != nil || setupErr != nil {
			t.Skip("the topic or the pattern is refused")
		}
		require.NoError(t, tx.Commit())
		outboxtest.Drain(t, relay)
		assert.Equal(t, reference.MatchString(topic), routed)
	})
}
