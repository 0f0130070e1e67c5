//go:build unix

package partial

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
)

// A webhook notes each message that it answers with 200 as having arrived.
type webhook struct {
	*httptest.Server

	mu       sync.Mutex
	answer   answer
	attempts map[string]int
	began    []time.Time
	open     int
}

// An answer takes its time, and returns a status.
type answer func(request) int

type request struct {
	*http.Request

	id    string
	reply http.Header
}

// isOf reports whether the message is from the named backlog.
func (r request) isOf(name string) bool { return strings.HasPrefix(r.id, name+"-") }

func always(status int) answer { return func(request) int { return status } }

func accept(request) int { return http.StatusOK }

func acceptAfter(d time.Duration) answer {
	return func(r request) int {
		if !sleep.For(r.Context(), d) {
			return http.StatusInternalServerError // The relay has hung up.
		}
		return http.StatusOK
	}
}

func (o *outbox) newWebhook(first answer) *webhook {
	w := &webhook{answer: first, attempts: map[string]int{}}
	w.Server = httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		id := r.Header.Get(evtoutbox.HeaderID)
		w.mu.Lock()
		w.attempts[id]++
		w.began, w.open = append(w.began, time.Now()), w.open+1
		answer := w.answer
		w.mu.Unlock()

		status := http.StatusInternalServerError
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			status = answer(request{Request: r, id: id, reply: reply.Header()})
		}
		if status == http.StatusOK {
			o.noteArrival(id, time.Now())
		}
		w.mu.Lock()
		w.open--
		w.mu.Unlock()
		reply.WriteHeader(status)
	}))
	o.t.Cleanup(w.Close) // Its relays start later, and so are gone by then.
	return w
}

// switchTo returns the time from which new requests get the answer.
func (w *webhook) switchTo(next answer) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answer = next
	return time.Now()
}

func (w *webhook) requestsSince(since time.Time) (count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, began := range w.began {
		if began.After(since) {
			count++
		}
	}
	return count
}

func (w *webhook) openRequests() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.open
}

// tried returns how many of the messages have been sent, and how many requests were repeats.
func (w *webhook) tried(ids []string) (sent, repeats int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range ids {
		if attempts := w.attempts[id]; attempts > 0 {
			sent, repeats = sent+1, repeats+attempts-1
		}
	}
	return sent, repeats
}

func (w *webhook) awaitFirstRequest(t *trial) {
	t.await("the webhook gets a request", func() bool { return w.requestsSince(time.Time{}) > 0 })
}

// A broker is a JetStream server with one stream, for the healthy topic and those of
// the backlog named "waiting".
type broker struct {
	*natstest.Server

	box  *outbox
	read uint64
}

const streamName = "ALL"

func (o *outbox) newBroker() *broker {
	b := &broker{Server: natstest.NewServer(o.t), box: o}
	b.session(func(ctx context.Context, js jetstream.JetStream) {
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: streamName, Subjects: []string{healthyTopic, "waiting.>"}})
		require.NoError(o.t, err)
	})
	return b
}

func (b *broker) session(use func(context.Context, jetstream.JetStream)) {
	conn, err := nats.Connect(b.URL(), nats.Timeout(patience))
	require.NoError(b.box.t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	require.NoError(b.box.t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	use(ctx, js)
}

// collect waits until the stream has all that was written, and then notes each
// arrival with the server's time. Reading any earlier would compete with the relay.
func (b *broker) collect() {
	t := b.box.t
	b.session(func(ctx context.Context, js jetstream.JetStream) {
		stream, err := js.Stream(ctx, streamName)
		require.NoError(t, err)
		want := b.read + uint64(b.box.undelivered())
		t.await("the stream has every message", func() bool {
			info, err := stream.Info(ctx)
			return err == nil && info.State.LastSeq >= want
		})
		consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: b.read + 1, AckPolicy: jetstream.AckNonePolicy, HeadersOnly: true,
		})
		require.NoError(t, err)
		for last := stream.CachedInfo().State.LastSeq; b.read < last; {
			require.NoError(t, ctx.Err())
			batch, err := consumer.Fetch(int(min(2000, last-b.read)))
			require.NoError(t, err)
			for msg := range batch.Messages() {
				meta, err := msg.Metadata()
				require.NoError(t, err)
				b.read = meta.Sequence.Stream
				b.box.noteArrival(msg.Headers().Get(evtoutbox.HeaderID), meta.Timestamp)
			}
		}
	})
}
