package bench

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/bench/internal/figures"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

// BenchmarkOperating looks at an outbox of a million messages, some of them stuck.
// It times `status` and the first load of each page, and then drains a part of it
// with and without a page open.
func BenchmarkOperating(b *testing.B) {
	onBothServers(b, func(b *testing.B, s site) {
		o := s.db.outbox(b, s, 0)
		o.fill(b, backlogOf(1_000_000))
		stuck := failSome(b, o.store)
		b.Run("look", func(b *testing.B) { compareLooks(b, s, o, stuck) })
		b.Run("drain", func(b *testing.B) { compareWatchedDrain(b, s, o) })
	})
}

func compareLooks(b *testing.B, s site, o *outbox, stuck string) {
	page := func(name, path string) contender {
		return contender{name, func(t testing.TB) figures.Sample {
			return timed(func() { loadPage(t, newDashboard(t, o.store), path) }) // A new one has nothing cached.
		}}
	}
	program := buildBinary(b)
	compare(b, s, otherRounds,
		contender{"evtoutbox status", func(t testing.TB) figures.Sample { return timeStatus(t, program, o) }},
		page("overview", ""), page("failures", "failures"), page("topics", "topics"), page("messages", "messages"),
		page("abandoned messages", "messages?status=abandoned&error=refused"),
		page("a key's line", "messages?key=order-7&line=on"),
		page("search by key alone", "messages?key=order-7"),
		page("one message", "message?id="+url.QueryEscape(stuck)),
	)
}

func timed(work func()) figures.Sample {
	began := time.Now()
	work()
	return figures.Sample{figures.Elapsed: time.Since(began).Seconds() * 1000}
}

func timeStatus(t testing.TB, program string, o *outbox) figures.Sample {
	t.Helper()
	return timed(func() {
		output, err := exec.CommandContext(t.Context(), program, append([]string{"status"}, o.flags...)...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	})
}

func compareWatchedDrain(b *testing.B, s site, o *outbox) {
	drain := func(t testing.TB) figures.Sample {
		to, part := s.newStream(t), scaled(30_000)
		sample := s.timeUntil(t, part, func(ctx context.Context, w watcher) error { return o.deliver(ctx, to, w) })
		require.GreaterOrEqual(t, to.stored(t), part, "messages in the stream")
		return sample
	}
	board := newDashboard(b, o.store)
	compare(b, s, otherRounds, contender{"overview closed", drain}, contender{"overview open", func(t testing.TB) figures.Sample {
		var viewer background
		defer viewer.stop(t)
		viewer.start(t, func(ctx context.Context) error {
			for ctx.Err() == nil {
				loadPage(t, board, "")
				select {
				case <-time.After(2 * time.Second): // As the page's script does.
				case <-ctx.Done():
				}
			}
			return nil
		})
		return drain(t)
	}})
}

func buildBinary(b *testing.B) string {
	b.Helper()
	return testkit.BuildBinary(b, "github.com/evtoutbox/outbox/cmd/evtoutbox")
}

// failSome leaves 250 messages abandoned and 250 retrying, and returns one's ID.
func failSome(b *testing.B, store evtoutbox.Store) string {
	b.Helper()
	batch, err := store.Claim(b.Context(), evtoutbox.ClaimRequest{Limit: min(500, scaled(50_000))})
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

func newDashboard(t testing.TB, store evtoutbox.Store) http.Handler {
	t.Helper()
	board, err := dashboard.New(store, dashboard.Config{})
	require.NoError(t, err)
	return board
}

func loadPage(t testing.TB, board http.Handler, page string) {
	t.Helper()
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://localhost/"+page, nil)
	request.RemoteAddr = "127.0.0.1:1"
	response := httptest.NewRecorder()
	board.ServeHTTP(response, request)
	assert.Equal(t, http.StatusOK, response.Code)
	assert.Contains(t, response.Body.String(), topic, "the page must have its data")
}
