package webhook_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/transports/webhook"
)

func Example() {
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Printf("%s %s %s\n", r.Header.Get("Webhook-Id"), r.Header.Get("Outbox-Topic"), body)
	}))
	defer endpoint.Close()

	transport, err := webhook.New(nil, webhook.Config{
		URL:     endpoint.URL,
		Secrets: []string{"whsec_ZXhhbXBsZS1vbmx5LW5vdC1hLXJlYWwta2V5"},
	})
	if err != nil {
		fmt.Println(err)
		return
	}

	// A relay makes this call for each message.
	fmt.Println(transport.Publish(context.Background(), evtoutbox.ClaimedMessage{
		Message: evtoutbox.Message{ID: "1", Topic: "orders.placed", Payload: []byte(`{"order":42}`)},
	}))
	// Output:
	// 1 orders.placed {"order":42}
	// <nil>
}

func ExampleReceiver() {
	ctx, secrets := context.Background(), []string{"whsec_ZXhhbXBsZS1vbmx5LW5vdC1hLXJlYWwta2V5"}
	inbox, err := memory.NewInbox(memory.InboxConfig{})
	must(err)
	receiver, err := webhook.NewReceiver(inbox, webhook.ReceiverConfig{Secrets: secrets})
	must(err)
	endpoint := httptest.NewServer(receiver)
	defer endpoint.Close()

	sender, err := webhook.New(nil, webhook.Config{URL: endpoint.URL, Secrets: secrets})
	must(err)
	must(sender.Publish(ctx, evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: "1", Topic: "orders.placed"}}))

	records, err := inbox.Lookup(ctx, "1")
	must(err)
	fmt.Println(records[0].Topic, records[0].Status)
	// Output: orders.placed pending
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
