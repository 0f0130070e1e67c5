package conform

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// start comes before the rules, so that a command that cannot work at all gets one
// clear error.
func start(t *trial) {
	t.startRelay()
	t.commit(message{name: "first"})
	// A first start may have to compile, or fill a cache.
	if limit := 2 * t.patience(); !t.within(limit, func() bool { return t.webhook.has("first") }) {
		t.failf("nothing came in %v", limit)
	}
}

func faithful(t *trial) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	msgs := []message{
		{name: "binary", payload: everyByte},
		{name: "empty", payload: []byte{}},
		{name: "json", payload: []byte(`{ "z": "\u0000\\n", "a": 9007199254740993123 }`)},
		{name: "large", payload: bytes.Repeat(everyByte, 3600)},
		{name: "plain", plain: true, payload: []byte(`Zoë \x41`)},
		{name: "text", topic: "conform.Größe", key: "顧客 " + strings.Repeat("k", 248), headers: map[string]string{
			"Content-Type": "text/x-conform", "X-Empty": "", "x-text": `Zoë said "a, b"; 100%`,
		}},
	}
	t.commit(msgs...)
	t.startRelay()
	for _, m := range msgs {
		got := t.awaitRequest(m.name, 1)
		if !bytes.Equal(got.body, m.payload) {
			t.failCertainf("the payload of the message %s was changed: %d bytes went in, and %d came out, beginning %.24q", m.name, len(m.payload), len(got.body), got.body)
		}
		want := map[string]string{evtoutbox.HeaderTopic: m.topic}
		if maps.Copy(want, m.headers); m.key != "" {
			want[evtoutbox.HeaderKey] = m.key
		}
		t.requireHeaders(got, want)
	}
}

func (t *trial) requireHeaders(r *request, want map[string]string) {
	for name, value := range want {
		if got := r.header.Values(name); len(got) != 1 || got[0] != value {
			t.failCertainf("the header %s of the message %s came as %.40q, and not as %.40q", name, r.name, got, value)
		}
	}
}

func wire(t *trial) {
	before := t.now()
	t.commit(message{name: "keyed", key: "order-1"}, message{name: "unkeyed"})
	after := t.now()
	t.startRelay()

	keyed := t.awaitRequest("keyed", 1)
	if keyed.method != http.MethodPost {
		t.failCertainf("the request was a %.16q, and not a POST", keyed.method)
	}
	t.requireHeaders(keyed, map[string]string{evtoutbox.HeaderTopic: defaultTopic, evtoutbox.HeaderKey: "order-1", "Webhook-Id": t.idOf("keyed")})
	text := keyed.header.Get(evtoutbox.HeaderCreatedAt)
	created, err := time.Parse(time.RFC3339, text)
	if err != nil || !strings.HasSuffix(text, "Z") {
		t.failCertainf("%s was %.40q, which is not RFC 3339 in UTC", evtoutbox.HeaderCreatedAt, text)
	}
	const slack = 2 * time.Second // MongoDB has it from a clock of whole seconds.
	if created.Before(before.Add(-slack)) || created.After(after.Add(slack)) {
		t.failCertainf("%s was %s, for a message written at %s", evtoutbox.HeaderCreatedAt, text, before.UTC().Format(time.RFC3339))
	}
	if t.awaitRequest("unkeyed", 1).header.Values(evtoutbox.HeaderKey) != nil {
		t.failCertainf("a message with no key came with %s", evtoutbox.HeaderKey)
	}
}

func bounded(t *trial) {
	if t.db.SetHeaders == nil {
		t.skip("the store's driver cannot write a bad row")
	}
	t.commit(message{name: "before"}, message{name: "bad"}, message{name: "after"})
	var refusal error
	t.call("write a bad row", func(ctx context.Context) error {
		refusal = t.db.SetHeaders(ctx, t.idOf("bad"), map[string]string{reservedHeader: "x"})
		return nil
	})
	if refusal != nil {
		t.skip(fmt.Sprint("the database would not let conform write a bad row: ", refusal))
	}
	t.startRelay()
	t.awaitAbandoned("bad", evtoutbox.ReasonInvalid, 0)
	t.awaitRequest("before", 1)
	t.awaitRequest("after", 1)
}
