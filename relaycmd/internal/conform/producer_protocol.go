package conform

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/vectors"
)

// The ends of a transaction, and the refusals of a call, as help.txt gives them.
const (
	commit        = "commit"
	rollback      = "rollback"
	noTransaction = "none"

	refusedInvalid     = "invalid"
	refusedConflict    = "conflict"
	refusedOutside     = "no_transaction"
	refusedUnsupported = "unsupported"
)

// call is one call of the library under test.
type call struct {
	Enqueue  []vectors.Message `json:"enqueue,omitzero"`
	Cancel   []string          `json:"cancel,omitzero"`
	MarkSeen string            `json:"mark_seen,omitzero"`
}

func enqueue(msgs ...vectors.Message) call {
	return call{Enqueue: append([]vectors.Message{}, msgs...)}
}

// result is what the library made of a call.
type result struct {
	Receipts     []evtoutbox.Receipt
	Outcomes     []evtoutbox.CancelOutcome
	First        *bool
	Error, Field string
}

// adapter is a running command that speaks the protocol.
type adapter struct {
	*child

	requests *os.File
	replies  chan []byte // Closed when the output ends.
}

const maxReplyBytes = 16 << 20

func (t *producerTrial) startAdapter() *adapter {
	stdin, requests, err := os.Pipe()
	t.must(err, "start the command")
	defer stdin.Close()
	t.undo = append(t.undo, func() { _ = requests.Close() })
	replies, stdout, err := os.Pipe()
	t.must(err, "start the command")
	defer stdout.Close()
	over := make(chan struct{})
	t.undo = append(t.undo, func() { close(over); _ = replies.Close() })

	// The zone is far from UTC, and by no whole number of hours.
	env := append(t.environment(map[string]string{"INBOX": t.inboxName()}), "TZ=Asia/Kolkata")
	a := &adapter{child: t.startChild(stdin, stdout, env), requests: requests, replies: make(chan []byte)}
	go func() {
		defer close(a.replies)
		lines := bufio.NewScanner(replies)
		for lines.Buffer(nil, maxReplyBytes); lines.Scan(); {
			select {
			case a.replies <- []byte(lines.Text()):
			case <-over:
				return
			}
		}
	}()
	return a
}

// stop gives the command a moment to end by itself.
func (a *adapter) stop() {
	_ = a.requests.Close()
	select {
	case <-a.done:
	case <-time.After(time.Second):
	}
	a.kill()
}

// transact has the producer run one transaction, and returns a result for each call.
// What names the case, in any failure from here on.
func (t *producerTrial) transact(what, end string, calls ...call) []result {
	t.what = what
	if t.adapter == nil {
		t.adapter = t.startAdapter()
	}
	request, err := json.Marshal(map[string]any{"transaction": end, "calls": calls})
	t.must(err, "write a request")
	// A command that does not read would block this. If it has ended, the reply says so.
	go func(requests *os.File) { _, _ = requests.Write(append(request, '\n')) }(t.adapter.requests)

	var reply struct {
		Results []result
		Error   string
	}
	line := t.awaitReply()
	switch err := json.Unmarshal(line, &reply); {
	case err != nil:
		t.failCasef("the command printed %.200q, which is not a reply; send logs to standard error", t.suite.printable(string(line)))
	case reply.Error != "":
		t.failCasef("the transaction failed: %.500s", t.suite.printable(reply.Error))
	case len(reply.Results) != len(calls):
		t.failCasef("the reply has %d results for %d calls", len(reply.Results), len(calls))
	}
	return reply.Results
}

// awaitReply counts ticks and not time, as [trial.within] does.
func (t *producerTrial) awaitReply() []byte {
	replies, ended := t.adapter.replies, (<-chan struct{})(nil)
	for ticks := t.suite.patience / tick; ticks > 0; ticks-- {
		select {
		case line, open := <-replies:
			if open {
				return line
			}
			replies, ended = nil, t.adapter.done
		case <-ended:
			t.failCasef("the command ended without a reply (%s)", t.adapter.state)
		case <-time.After(tick):
			t.pulse()
		}
	}
	t.failCasef("no reply came in %v, so the command was killed; check that it ends each reply with a newline, and flushes", t.suite.patience)
	return nil
}

// failCasef ends the trial with a failure in the current case.
func (t *producerTrial) failCasef(format string, args ...any) {
	t.failf("%s: %s", t.what, fmt.Sprintf(format, args...))
}

// expectRefusal checks a result's error, which is empty for a call that must succeed.
func (t *producerTrial) expectRefusal(got result, want string) {
	describe := func(refusal string) string {
		if refusal == "" {
			return "accepted"
		}
		return fmt.Sprintf("refused as %.64q", refusal)
	}
	if got.Error != want {
		t.failCasef("the call was %s, and should have been %s", describe(got.Error), describe(want))
	}
}

// stored checks the receipts of an enqueue, given the places of its duplicates, and
// returns the messages that it must have stored.
func (t *producerTrial) stored(sent call, got result, duplicates ...int) (msgs []evtoutbox.Message) {
	t.expectRefusal(got, "")
	if len(got.Receipts) != len(sent.Enqueue) {
		t.failCasef("there are %d receipts for %d messages", len(got.Receipts), len(sent.Enqueue))
	}
	for i, receipt := range got.Receipts {
		msg, duplicate := sent.Enqueue[i].Decode(), len(duplicates) > 0 && duplicates[0] == i
		if msg.ID = cmp.Or(msg.ID, receipt.ID); receipt.ID != msg.ID || msg.ID == "" {
			t.failCasef("receipt %d has the ID %.64q, which is not its message's", i+1, receipt.ID)
		}
		if receipt.Duplicate != duplicate {
			t.failCasef("receipt %d says that duplicate is %t", i+1, receipt.Duplicate)
		}
		if duplicate {
			duplicates = duplicates[1:]
		} else {
			msgs = append(msgs, msg)
		}
	}
	return msgs
}

// commit has the producer enqueue new messages in one call, and returns them with their IDs.
func (t *producerTrial) commit(what string, msgs ...vectors.Message) []evtoutbox.Message {
	sent := enqueue(msgs...)
	return t.stored(sent, t.transact(what, commit, sent)[0])
}
