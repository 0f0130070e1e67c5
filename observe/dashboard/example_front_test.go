package dashboard_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/stores/memory"
)

func ExampleFrontPage() {
	front, err := dashboard.NewFrontPage(dashboard.Config{CommandFlags: `--store "$DATABASE_URL"`})
	if err != nil {
		log.Fatal(err)
	}
	for _, tenant := range []string{"acme", "globex"} {
		store, err := memory.New(memory.Config{})
		if err != nil {
			log.Fatal(err)
		}
		if _, err := front.Add("shop:"+tenant, store, "--schema "+tenant); err != nil {
			log.Fatal(err)
		}
	}

	mux := http.NewServeMux()
	mux.Handle("/ops/", front)
	server := httptest.NewServer(mux)
	defer server.Close()

	response, err := server.Client().Get(server.URL + "/ops/outboxes/shop:acme/messages")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	// Output: 200 OK
}
