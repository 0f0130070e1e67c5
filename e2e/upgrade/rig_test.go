//go:build unix

package upgrade

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const patience = 3 * time.Minute

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(100 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

// A version is the programs of the release, or of today.
type version struct{ binary, consumer string }

// A rig is one outbox or inbox, and the webhook that its relays deliver to.
type rig struct {
	t            *testing.T
	kind, store  string
	lease        time.Duration
	webhook      *webhook
	webhookURL   string
	storeMessage func([]evtoutbox.Message) error

	mu      sync.Mutex
	written []evtoutbox.Message
}

func (r *rig) command(v version, input string, args ...string) (string, error) {
	cmd := exec.Command(v.binary, append(args, "--store", r.store, "--table", r.kind)...)
	var log bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &log
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%v: %w: %s", args, err, &log)
	}
	return string(output), err
}

func (r *rig) run(v version, args ...string) string {
	r.t.Helper()
	output, err := r.command(v, "", args...)
	require.NoError(r.t, err)
	return output
}

func (r *rig) migrate(v version) {
	r.t.Helper()
	r.run(v, "migrate", fmt.Sprint("--inbox=", r.kind == "inbox"))
}

// statuses returns those of all stored messages, by ID.
func (r *rig) statuses(v version) map[string]evtoutbox.Status {
	r.t.Helper()
	found := map[string]evtoutbox.Status{}
	for lines := json.NewDecoder(strings.NewReader(r.run(v, "list", "--json", "--limit", "1000000"))); lines.More(); {
		var record struct {
			ID     string           `json:"id"`
			Status evtoutbox.Status `json:"status"`
		}
		require.NoError(r.t, lines.Decode(&record))
		found[record.ID] = record.Status
	}
	return found
}

func (r *rig) startRelay(v version) *testkit.Process {
	cmd := exec.Command(v.consumer, r.store, r.webhookURL, r.lease.String())
	if r.kind == "outbox" {
		cmd = exec.Command(v.binary, "relay", "--store", r.store, "--transport", r.webhookURL,
			"--lease", r.lease.String(), "--publish-timeout", "1h", "--retention", "1h")
	}
	cmd.Stderr = r.t.Output()
	return testkit.Start(r.t, cmd)
}

// useProducer has the version write all messages: by its binary, or by one consumer
// that keeps its connections and prepared statements.
func (r *rig) useProducer(v version) {
	if r.kind == "outbox" {
		r.storeMessage = func(msgs []evtoutbox.Message) error {
			_, err := r.command(v, jsonLines(msgs), "enqueue")
			return err
		}
		return
	}
	replies, replyEnd, err := os.Pipe()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = replies.Close() })
	defer replyEnd.Close()
	cmd := exec.Command(v.consumer, r.store)
	cmd.Stdout, cmd.Stderr = replyEnd, r.t.Output()
	input, err := cmd.StdinPipe()
	require.NoError(r.t, err)
	testkit.Start(r.t, cmd)
	lines := bufio.NewReader(replies)
	r.storeMessage = func(msgs []evtoutbox.Message) error {
		sendErr := json.NewEncoder(input).Encode(msgs) //nolint:musttag // The same type reads it.
		_, err := lines.ReadString('\n')
		return cmp.Or(sendErr, err)
	}
}

func jsonLines(msgs []evtoutbox.Message) (text string) {
	for _, msg := range msgs {
		later := ""
		if !msg.DeliverAfter.IsZero() {
			later = fmt.Sprintf(`, "deliver_after": %q`, msg.DeliverAfter.Format(time.RFC3339))
		}
		text += fmt.Sprintf(`{"id": %q, "topic": %q, "key": %q, "payload": ""%s}`+"\n", msg.ID, msg.Topic, msg.Key, later)
	}
	return text
}

func (r *rig) write(msgs ...evtoutbox.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written = append(r.written, msgs...)
	return r.storeMessage(msgs)
}

// hang is the reply that never comes, until another is set.
const hang = -1

// A webhook accepts every message that has no other reply set.
type webhook struct {
	mu       sync.Mutex
	replies  map[string]int
	requests map[string]int
	accepted []string
}

func (w *webhook) reply(id string, status int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.replies[id] = status
}

func (w *webhook) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	id := request.Header.Get(evtoutbox.HeaderID)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests[id]++
	for w.replies[id] == hang && request.Context().Err() == nil {
		w.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
		w.mu.Lock()
	}
	switch {
	case request.Context().Err() != nil:
	case w.replies[id] != 0:
		response.WriteHeader(w.replies[id])
	case !slices.Contains(w.accepted, id):
		w.accepted = append(w.accepted, id)
	}
}

func (w *webhook) awaitRequests(t *testing.T, id string, count int) {
	t.Helper()
	await(t, fmt.Sprint(id, " is sent ", count, " times"), func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.requests[id] >= count
	})
}

// firstArrivals returns the accepted IDs in order, each once.
func (w *webhook) firstArrivals() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.accepted)
}
