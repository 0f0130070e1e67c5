package dashboard_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/stores/memory"
)

func Example() {
	store, err := memory.New(memory.Config{})
	if err != nil {
		log.Fatal(err)
	}
	board, err := dashboard.New(store, dashboard.Config{Name: "orders", Actions: true})
	if err != nil {
		log.Fatal(err)
	}

	// The hooks add this relay's throughput and outages to what the store knows.
	_, err = evtoutbox.NewRelay(store, &outboxtest.Transport{}, evtoutbox.Config{Hooks: board.Hooks(evtoutbox.Hooks{})})
	if err != nil {
		log.Fatal(err)
	}

	mux := http.NewServeMux()
	mux.Handle("/ops/outbox/", board)
	server := httptest.NewServer(mux)
	defer server.Close()

	response, err := server.Client().Get(server.URL + "/ops/outbox/")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	// Output: 200 OK
}
