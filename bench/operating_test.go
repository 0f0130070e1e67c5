package bench

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

// BenchmarkOperating looks at an outbox of a million messages, some of them stuck.
// It times `status` and the first load of each page, and then drains a part of it
// with and without a page open.
func BenchmarkOperating(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, db database) {
		store := db.fillOutbox(b, backlog{messages: 1_000_000, keys: 10_000, payloadBytes: payloadBytes})
		stuck := failSome(b, store)

		b.Run("status", func(b *testing.B) {
			program := binary(b)
			for b.Loop() {
				output, err := exec.CommandContext(b.Context(), program, append([]string{"status"}, db.flags()...)...).CombinedOutput()
				require.NoError(b, err, "%s", output)
			}
		})
		for _, page := range [][2]string{
			{"overview", ""},
			{"failures", "failures"},
			{"topics", "topics"},
			{"messages", "messages"},
			{"abandoned", "messages?status=abandoned&error=refused"},
			{"line", "messages?key=order-7&line=on"},
			{"key", "messages?key=order-7"},
			{"message", "message?id=" + url.QueryEscape(stuck)},
		} {
			b.Run("page="+page[0], func(b *testing.B) {
				for b.Loop() {
					load(b, newDashboard(b, store), page[1]) // A new one has nothing cached.
				}
			})
		}

		b.Run("drain", func(b *testing.B) {
			const part = 50_000
			broker := openBroker(b)
			drain := func() float64 {
				return broker.intoStream(b, part, func() float64 { return relayRate(b, store, broker.transport, part) })
			}
			board := newDashboard(b, store)
			compare(b, contender{"watched", func() float64 {
				ctx, stop := context.WithCancel(b.Context())
				var viewer sync.WaitGroup
				defer viewer.Wait()
				defer stop()
				viewer.Go(func() {
					for ctx.Err() == nil {
						load(b, board, "")
						select {
						case <-time.After(2 * time.Second): // As the page's script does.
						case <-ctx.Done():
						}
					}
				})
				return drain()
			}}, contender{"unwatched", drain})
		})
	})
}

// failSome leaves 250 messages abandoned and 250 retrying, and returns one's ID.
func failSome(b *testing.B, store evtoutbox.Store) string {
	b.Helper()
	batch, err := store.Claim(b.Context(), evtoutbox.ClaimRequest{Limit: 500})
	require.NoError(b, err)
	var failures []evtoutbox.Failure
	for i, msg := range batch.Messages() {
		failures = append(failures, evtoutbox.Failure{
			Message: msg, Error: "refused", Counted: true, Delay: time.Hour, Abandon: []evtoutbox.Reason{evtoutbox.ReasonPermanent, ""}[i%2],
		})
	}
	require.NoError(b, batch.Fail(b.Context(), failures...))
	require.NoError(b, batch.Close(b.Context()))
	return failures[0].Message.ID
}

func newDashboard(b *testing.B, store evtoutbox.Store) http.Handler {
	b.Helper()
	board, err := dashboard.New(store, dashboard.Config{})
	require.NoError(b, err)
	return board
}

func load(b *testing.B, board http.Handler, page string) {
	b.Helper()
	request := httptest.NewRequestWithContext(b.Context(), http.MethodGet, "http://localhost/"+page, nil)
	request.RemoteAddr = "127.0.0.1:1"
	response := httptest.NewRecorder()
	board.ServeHTTP(response, request)
	assert.Equal(b, http.StatusOK, response.Code)
	assert.Contains(b, response.Body.String(), topic, "the page must have its data")
}
