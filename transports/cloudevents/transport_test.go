package cloudevents_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

// Each transport's own tests run the conformance suite through this wrapper too.

type headers = map[string]string

type recorder struct {
	got headers
	err error
}

func (r *recorder) Publish(_ context.Context, msg evtoutbox.ClaimedMessage) error {
	r.got = msg.Headers
	return r.err
}

func wrap(t *testing.T, binding cloudevents.Binding) (*cloudevents.Transport, *recorder) {
	next := &recorder{}
	transport, err := cloudevents.New(next, cloudevents.Config{Binding: binding, Source: "/shop", TypePrefix: "com.example."})
	require.NoError(t, err)
	return transport, next
}

func TestBindings(t *testing.T) {
	const key, encodedKey = `é "1" 5%`, "%C3%A9%20%221%22%205%25"
	msg := transporttest.Message("placed")
	msg.ID, msg.Key = "7", key
	msg.CreatedAt = time.Date(2024, 3, 1, 1, 0, 0, 5000, time.FixedZone("", 3600))
	msg.Headers = headers{"CONTENT-type": "text/plain; charset=utf-8", "Ce-Subject": "s", "Tenant": "a b"}

	for binding, c := range map[cloudevents.Binding]struct{ prefix, key, typeHeader, contentType string }{
		cloudevents.HTTP:  {"ce-", encodedKey, "Content-Type", "text/plain; charset=utf-8"},
		cloudevents.NATS:  {"ce-", encodedKey, "ce-datacontenttype", "text/plain;%20charset=utf-8"},
		cloudevents.Kafka: {"ce_", key, "content-type", "text/plain; charset=utf-8"},
		cloudevents.AMQP:  {"cloudEvents_", key, "Content-Type", "text/plain; charset=utf-8"},
	} {
		transport, next := wrap(t, binding)
		require.NoError(t, transporttest.Publish(t, transport, msg))
		assert.Equal(t, headers{
			c.prefix + "specversion": "1.0", c.prefix + "id": "7", c.prefix + "source": "/shop",
			c.prefix + "type": "com.example.placed", c.prefix + "time": "2024-03-01T00:00:00.000005Z",
			c.prefix + "partitionkey": c.key, c.prefix + "subject": "s", c.typeHeader: c.contentType, "Tenant": "a b",
		}, next.got, binding)
	}
}

func TestOwnTypeAndDefaults(t *testing.T) {
	transport, next := wrap(t, cloudevents.Kafka)
	msg := transporttest.Message("orders")
	msg.Key, msg.Headers = "", headers{"ce_type": "placed"}
	require.NoError(t, transporttest.Publish(t, transport, msg))
	assert.Equal(t, "placed", next.got["ce_type"])
	assert.Equal(t, "application/json", next.got["content-type"])
	assert.NotContains(t, next.got, "ce_partitionkey")
}

func TestClassifiedInvalidEventIsPermanent(t *testing.T) {
	transport, next := wrap(t, cloudevents.Kafka)
	for says, bad := range map[string]headers{
		"comes from the message": {"ce-id": "other"},
		"is empty":               {"ce-type": ""},
		"absolute URI":           {"ce-dataschema": "schema.json"},
		"letters and digits":     {"ce-my-extension": "1"},
		"two headers":            {"ce-subject": "a", "ce_subject": "b"},
		"not of an envelope":     {"Content-Type": "application/cloudevents+json"},
	} {
		msg := transporttest.Message("orders")
		msg.Headers = bad
		transporttest.RequirePermanent(t, transporttest.Publish(t, transport, msg), says)
	}
	assert.Nil(t, next.got)
}

func TestWrapperIsTransparent(t *testing.T) {
	transport, next := wrap(t, cloudevents.HTTP)
	next.err = evtoutbox.Unavailable(nil)
	assert.Equal(t, next.err, transporttest.Publish(t, transport, transporttest.Message("orders")))
	found, _ := evtoutbox.As[*recorder](transport)
	assert.Same(t, next, found)
}

func TestNewRefusesBadSetup(t *testing.T) {
	for says, cfg := range map[string]cloudevents.Config{
		"Binding":         {Source: "/shop"},
		`Source is ""`:    {Binding: cloudevents.HTTP},
		`Source is "a b"`: {Binding: cloudevents.HTTP, Source: "a b"},
		"TypePrefix":      {Binding: cloudevents.HTTP, Source: "/shop", TypePrefix: "a\n"},
		"ContentType":     {Binding: cloudevents.HTTP, Source: "/shop", ContentType: "a b"},
	} {
		_, err := cloudevents.New(&recorder{}, cfg)
		transporttest.RequireBadSetting(t, err, strings.Fields(says)[0], says)
	}
	_, err := cloudevents.New(nil, cloudevents.Config{Binding: cloudevents.HTTP, Source: "/shop"})
	transporttest.RequireSetup(t, err, "nil")
}
