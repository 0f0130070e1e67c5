package cloudevents_test

import (
	"context"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
)

func FuzzAttributesReadBack(f *testing.F) {
	f.Add("id", "k", "Ce-Subject", "a b")
	f.Add(`é "100%"`, "+%41", "ce_tenant", "注文")
	f.Add("id", "k", "CE-ID", "another")
	f.Add("id", "k", "cloudevents_source", "/another")
	f.Add("id", "k", "content-type", "application/cloudevents+json")
	f.Fuzz(func(t *testing.T, id, key, name, value string) {
		msg := evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: id, Topic: "t", Key: key, Headers: map[string]string{name: value}}}
		if msg.Validate() != nil {
			t.Skip("no relay would send it")
		}
		for binding, prefix := range map[cloudevents.Binding]string{
			cloudevents.HTTP: "ce-", cloudevents.NATS: "ce-", cloudevents.Kafka: "ce_", cloudevents.AMQP: "cloudEvents_",
		} {
			var sent evtoutbox.Message
			transport, err := cloudevents.New(evtoutbox.TransportFunc(func(_ context.Context, event evtoutbox.ClaimedMessage) error {
				sent = event.Message
				return nil
			}), cloudevents.Config{Binding: binding, Source: "/shop"})
			require.NoError(t, err)
			if err := transport.Publish(t.Context(), msg); err != nil {
				require.ErrorIs(t, err, evtoutbox.ErrPermanent)
				continue
			}

			attributes, values := map[string]string{}, []string{}
			for header, text := range sent.Headers {
				attribute, isAttribute := strings.CutPrefix(strings.ToLower(header), strings.ToLower(prefix))
				if isAttribute && prefix == "ce-" {
					require.Regexp(t, `^[!#-~]*$`, text)
					text, err = url.PathUnescape(text)
					require.NoError(t, err)
				}
				if values = append(values, text); isAttribute {
					require.NotContains(t, attributes, attribute, "it is set twice")
					attributes[attribute] = text
				}
			}
			assert.Equal(t, []string{id, key, "/shop"}, []string{attributes["id"], attributes["partitionkey"], attributes["source"]})
			assert.Contains(t, values, value, "the message's own header is kept")
		}
	})
}
