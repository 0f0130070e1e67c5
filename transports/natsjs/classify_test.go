package natsjs_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func TestClassifiedPermanent(t *testing.T) {
	const maxPayload, maxMsgSize = 200 << 10, 100 << 10
	conn := connect(t, natstest.NewServer(t, func(o *server.Options) { o.MaxPayload = maxPayload }).URL())
	stream := createStream(t, conn, jetstream.StreamConfig{MaxMsgSize: maxMsgSize, AllowRollup: true})
	transport := newTransport(t, conn)

	type headers = map[string]string
	for name, c := range map[string]struct {
		msg    evtoutbox.Message
		reason string
	}{
		"over max_payload with headers": {evtoutbox.Message{Topic: topic, Payload: make([]byte, maxPayload)}, "max_payload of 204800"},
		"over the stream's limit":       {evtoutbox.Message{Topic: topic, Payload: make([]byte, maxMsgSize)}, "10054"},
		"headers over 64 KiB":           {evtoutbox.Message{Topic: topic, Headers: headers{"A": strings.Repeat("a", 1<<16)}}, "10097"},
		"bad header name":               {evtoutbox.Message{Topic: topic, Headers: headers{"a:b": "c"}}, "header's name"},
		"rollup header":                 {evtoutbox.Message{Topic: topic, Headers: headers{"Nats-Rollup": "all"}}, "control the server"},
		"server header in lower case":   {evtoutbox.Message{Topic: topic, Headers: headers{"nats-ttl": "1s"}}, "control the server"},
		"looks like a control message":  {evtoutbox.Message{Topic: topic, Headers: headers{"Status": "404"}}, "empty payload"},
		"empty subject":                 {evtoutbox.Message{}, "empty token"},
		"empty token":                   {evtoutbox.Message{Topic: "orders..placed"}, "empty token"},
		"trailing dot":                  {evtoutbox.Message{Topic: "orders."}, "empty token"},
		"star":                          {evtoutbox.Message{Topic: "orders.*"}, "wildcard"},
		"tail":                          {evtoutbox.Message{Topic: "orders.>"}, "wildcard"},
		"space":                         {evtoutbox.Message{Topic: "orders.a b"}, "white space"},
		"over the protocol line":        {evtoutbox.Message{Topic: "orders." + strings.Repeat("a", 4096)}, "too long"},
		"the server's API":              {evtoutbox.Message{Topic: "$JS.API.STREAM.PURGE.ORDERS"}, `begins with "$"`},
	} {
		t.Run(name, func(t *testing.T) {
			before := stored(t, stream)
			c.msg.ID = name
			err := transporttest.Publish(t, transport, evtoutbox.ClaimedMessage{Message: c.msg})
			transporttest.RequirePermanent(t, err, c.reason)

			require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic)), "the next message")
			assert.Equal(t, before+1, stored(t, stream))
		})
	}
}

func TestClassifiedUnavailableUntilMended(t *testing.T) {
	conn := connect(t, natstest.NewServer(t).URL())
	transport, first, second := newTransport(t, conn), transporttest.Message(topic), transporttest.Message(topic)

	err := transporttest.Publish(t, transport, first)
	transporttest.RequireUnavailable(t, err, `no stream takes the subject "orders.placed"; create one`)
	require.ErrorIs(t, err, jetstream.ErrNoStreamResponse)
	stream := createStream(t, conn, jetstream.StreamConfig{MaxMsgs: 1, Discard: jetstream.DiscardNew})
	require.NoError(t, transporttest.Publish(t, transport, first))

	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, second), "10077")
	require.NoError(t, stream.Purge(t.Context()))
	require.NoError(t, transporttest.Publish(t, transport, second))
	assert.Equal(t, 1, stored(t, stream), "a refused message must not count as a duplicate later")

	createStream(t, conn, jetstream.StreamConfig{Sealed: true})
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, transporttest.Message(topic)), "10109")
}

func TestClassifiedStreamOfCountersIsUnavailable(t *testing.T) {
	conn := connect(t, natstest.NewServer(t).URL())
	createStream(t, conn, jetstream.StreamConfig{AllowMsgCounter: true})
	transporttest.RequireUnavailable(t, transporttest.Publish(t, newTransport(t, conn), transporttest.Message(topic)), "10169")
}

func TestClassifiedForbiddenSubjectNamesThePermission(t *testing.T) {
	broker := natstest.NewServer(t, func(o *server.Options) {
		o.Users = []*server.User{{Username: "relay", Password: "p", Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Deny: []string{topic}},
		}}}
	})
	transport := newTransport(t, connect(t, broker.URL(), nats.UserInfo("relay", "p")))
	transporttest.Eventually(t, func() bool {
		err := transporttest.PublishWithin(t, 100*time.Millisecond, transport, transporttest.Message(topic))
		transporttest.RequireUnavailable(t, err, "no ack")
		return strings.Contains(err.Error(), "grant the NATS user that permission")
	})
}

// A lone server sends some of these only in a cluster or under overload, so a
// subscriber answers in the stream's place, with the server's own errors.
func TestClassifiedReplies(t *testing.T) {
	refusal := func(err *server.ApiError) string {
		reply, marshalErr := json.Marshal(server.JSPubAckResponse{Error: err, PubAck: &server.PubAck{Stream: "ORDERS"}})
		require.NoError(t, marshalErr)
		return string(reply)
	}
	conn := connect(t, natstest.NewServer(t).URL())
	_, err := conn.Subscribe(topic, func(m *nats.Msg) { _ = m.Respond(m.Data) })
	require.NoError(t, err)
	transport := newTransport(t, conn)
	answer := func(reply string) error {
		msg := transporttest.Message(topic)
		msg.Payload = []byte(reply)
		return transporttest.Publish(t, transport, msg)
	}

	transporttest.RequireUnavailable(t, answer(refusal(server.NewJSStreamDuplicateMessageConflictError())), "10158")
	transporttest.RequirePlain(t, answer(refusal(server.NewJSStreamNotMatchError())), "10060")
	transporttest.RequireUnavailable(t, answer(refusal(server.NewJSStreamTooManyRequestsError())), "10167")
	transporttest.RequireUnavailable(t, answer(refusal(server.NewJSAccountResourcesExceededError())), "10002")
	transporttest.RequireUnavailable(t, answer(refusal(server.NewJSInsufficientResourcesError())), "10023")
	transporttest.RequireUnavailable(t, answer(`{"stream":"ORDERS","seq":0,"error":{"code":503}}`), "refused")
	transporttest.RequireUnavailable(t, answer(`{"stream":"ORDERS","seq":0,"duplicate": true}`), "has not stored")
	for _, notAnAck := range []string{"", "ok", "{}", `{"stream":"ORDERS"}`, `{"stream":"ORDERS","seq":0}`} {
		transporttest.RequireUnavailable(t, answer(notAnAck), "other than a stream")
	}
	assert.NoError(t, answer(`{"seq": 1, "stream": "ORDERS"}`))
}
