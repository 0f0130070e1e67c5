package webhook_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/evtoutbox/outbox/evtoutbox"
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
