package transporttest

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// BatchSize is what a [Source] gives its receivers, so that a test has many batches.
const BatchSize = 16

// Quiet is a logger for failures that a test causes.
var Quiet = slog.New(slog.DiscardHandler)

// A Runner is a receiver or a relay.
type Runner interface {
	Run(ctx context.Context) error
}

// A Source is one test's own stream, topic or queue, with its consumer.
type Source struct {
	Transport evtoutbox.Transport
	Topic     string

	// Connect returns a receiver with a connection of its own.
	Connect func(inbox evtoutbox.Inbox, shutdownTimeout time.Duration) Replica

	// SendBare publishes a body as another producer would, with no ID.
	SendBare func(body string)

	// AllAcked reports whether the broker is done with all that was sent. With
	// HidesUnacked, it can tell only once the receivers have stopped.
	AllAcked     func() bool
	HidesUnacked bool

	sent  map[string][]string // The IDs on each key.
	stops []func()
}

// A Replica is a receiver and its connection.
type Replica struct {
	Runner

	// Cut breaks the connection with no farewell, until Restore.
	Cut, Restore func()

	// Close is what a process does after Run. It may be nil.
	Close func()
}

// Start runs in the background. Stop returns once Run has, with nil.
func Start(t testing.TB, runner Runner) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- runner.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		select {
		case err := <-result:
			assert.NoError(t, err)
		case <-time.After(patience):
			t.Error("Run did not return")
		}
	})
	t.Cleanup(stop)
	return stop
}

// Start connects a receiver and runs it.
func (s *Source) Start(t *testing.T, inbox evtoutbox.Inbox, shutdownTimeout time.Duration) (replica Replica, stop func()) {
	replica = s.Connect(inbox, shutdownTimeout)
	stopRun := Start(t, replica)
	s.stops = append(s.stops, stopRun)
	return replica, func() {
		if stopRun(); replica.Close != nil {
			replica.Close()
		}
	}
}

const keysPerSend = 8

// Send publishes that many more messages on each of eight keys.
func (s *Source) Send(t *testing.T, each int) {
	if s.sent == nil {
		s.sent = map[string][]string{}
	}
	for range each {
		msgs := make([]evtoutbox.ClaimedMessage, keysPerSend)
		for i := range msgs {
			msg := Message(s.Topic)
			msg.Key = "key-" + strconv.Itoa(i)
			msg.ID = fmt.Sprintf("%s-%d", msg.Key, len(s.sent[msg.Key]))
			msgs[i], s.sent[msg.Key] = msg, append(s.sent[msg.Key], msg.ID)
		}
		require.NoError(t, Concurrently(keysPerSend, s.Transport.Publish)(t.Context(), msgs))
	}
}

// RequireAllInOrder waits for all that was sent to be stored and acknowledged.
func (s *Source) RequireAllInOrder(t *testing.T, inbox *Inbox) {
	t.Helper()
	got := map[string][]string{}
	for _, record := range inbox.Await(t, keysPerSend*len(s.sent["key-0"])) {
		got[record.Key] = append(got[record.Key], record.ID)
	}
	require.Equal(t, s.sent, got)
	s.awaitAcks(t)
}

func (s *Source) awaitAcks(t *testing.T) {
	t.Helper()
	if s.HidesUnacked {
		for _, stop := range s.stops {
			stop()
		}
	}
	Eventually(t, s.AllAcked)
}

// TestReceiver runs the cases that hold on every broker. They mostly wait, so all
// run at once, which t.Parallel would not allow on few cores.
func TestReceiver(t *testing.T, newSource func(*testing.T) *Source) {
	var running sync.WaitGroup
	defer running.Wait()
	for name, test := range map[string]func(*testing.T, *Source, *Inbox){
		"faithful":                       testFaithful,
		"bounded/set_aside":              testSetAside,
		"ordered/failed_receive":         testFailedReceive,
		"ordered/killed":                 testKilled,
		"ordered/replicas":               testReplicas,
		"resilient/lost_connection":      testLostConnection,
		"resilient/bad_inbox":            testBadInbox,
		"graceful/finishes_its_batch":    testFinishesItsBatch,
		"graceful/leaves_what_is_undone": testLeavesWhatIsUndone,
	} {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, newSource(t), NewInbox(t)) }) })
	}
}

func testFaithful(t *testing.T, s *Source, inbox *Inbox) {
	s.Start(t, inbox, time.Second)
	full, bare := Message(s.Topic), Message(s.Topic)
	full.Headers, full.Payload = map[string]string{"x-request-id": "é", "Empty": "", "Content-Type": "a/b"}, make([]byte, 256)
	for i := range full.Payload {
		full.Payload[i] = byte(i)
	}
	bare.Key, bare.Payload = "", []byte{}
	replay := full
	replay.Replays = 1
	for _, msg := range []evtoutbox.ClaimedMessage{full, replay, bare} {
		require.NoError(t, Publish(t, s.Transport, msg))
	}
	Eventually(t, func() bool { stored, copies, _ := inbox.Stats(); return stored == 2 && copies > 0 })
	assert.Equal(t, full.Message, inbox.Show(t, full.ID))
	assert.Equal(t, bare.Message, inbox.Show(t, bare.ID))
}

func testSetAside(t *testing.T, s *Source, inbox *Inbox) {
	s.SendBare("same")
	s.SendBare("same")
	long := Message(s.Topic)
	long.Headers = map[string]string{"Long": strings.Repeat("a", 33<<10)}
	require.NoError(t, Publish(t, s.Transport, long))
	s.Start(t, inbox, time.Second)

	var bodies []string
	for _, record := range inbox.Await(t, 3) {
		assert.Equal(t, evtoutbox.ReasonInvalid, record.Reason)
		assert.Regexp(t, "ID is required|Headers holds", record.LastError)
		kept := inbox.Show(t, record.ID)
		assert.Equal(t, s.Topic, kept.Topic)
		assert.NotEmpty(t, kept.Headers["Received-From"])
		bodies = append(bodies, string(kept.Payload))
	}
	assert.ElementsMatch(t, []string{"same", "same", string(long.Payload)}, bodies)
	s.awaitAcks(t)
}

func testFailedReceive(t *testing.T, s *Source, inbox *Inbox) {
	s.Send(t, 12)
	s.Start(t, &Faulty{Inbox: inbox, Before: func(ctx context.Context, call int, msgs []evtoutbox.Message) error {
		switch call % 4 {
		case 2: // It fails part of the way.
			_, _ = inbox.Receive(ctx, msgs[:len(msgs)/2]...)
		case 3:
		default:
			return nil
		}
		return ErrDatabaseDown
	}}, time.Second)
	s.RequireAllInOrder(t, inbox)
	_, _, largest := inbox.Stats()
	assert.Greater(t, largest, 1, "messages share a call")
	assert.LessOrEqual(t, largest, BatchSize)
}

// The successors find newer messages ready, while older ones are with the dead.
func testKilled(t *testing.T, s *Source, inbox *Inbox) {
	s.Send(t, 5)
	frozen, _ := Frozen(inbox)
	victim, stop := s.Start(t, frozen, time.Millisecond)
	frozen.AwaitCalls(t, 1)
	victim.Cut()
	stop()
	s.Send(t, 5)
	s.Start(t, inbox, time.Second)
	s.Start(t, inbox, time.Second)
	s.RequireAllInOrder(t, inbox)
}

// One replica is slow, so the others would overtake it if they could.
func testReplicas(t *testing.T, s *Source, inbox *Inbox) {
	slow := &Faulty{Inbox: inbox, Before: func(context.Context, int, []evtoutbox.Message) error {
		time.Sleep(10 * time.Millisecond)
		return nil
	}}
	_, stopSlow := s.Start(t, slow, patience)
	s.Send(t, 10)
	slow.AwaitCalls(t, 1)
	s.Start(t, inbox, time.Second)
	s.Start(t, inbox, time.Second)
	s.Send(t, 30)
	stopSlow()
	s.Send(t, 10)
	s.RequireAllInOrder(t, inbox)
}

// The batch in hand is stored after the cut, so its acknowledgements are lost.
func testLostConnection(t *testing.T, s *Source, inbox *Inbox) {
	s.Send(t, 5)
	frozen, thaw := Frozen(inbox)
	replica, _ := s.Start(t, frozen, time.Second)
	frozen.AwaitCalls(t, 1)
	replica.Cut()
	thaw()
	s.Send(t, 5)
	replica.Restore()
	s.RequireAllInOrder(t, inbox)
}

func testBadInbox(t *testing.T, s *Source, inbox *Inbox) {
	s.Send(t, 3)
	replica := s.Connect(Failing(fmt.Errorf("%w: no table", evtoutbox.ErrSetup)), time.Second)
	RequireSetup(t, replica.Run(Context(t)), "no table")
	if replica.Close != nil {
		replica.Close()
	}
	s.Start(t, inbox, time.Second)
	s.RequireAllInOrder(t, inbox)
}

func testFinishesItsBatch(t *testing.T, s *Source, inbox *Inbox) {
	require.NoError(t, Publish(t, s.Transport, Message(s.Topic)))
	ctx, cancel := context.WithCancel(Context(t))
	defer cancel()
	stopping := &Faulty{Inbox: inbox, Before: func(context.Context, int, []evtoutbox.Message) error { cancel(); return nil }}
	require.NoError(t, s.Connect(stopping, patience).Run(ctx))
	inbox.Await(t, 1)
	s.awaitAcks(t)
}

// The same receiver runs again, so it must not remember having seen the messages.
func testLeavesWhatIsUndone(t *testing.T, s *Source, inbox *Inbox) {
	s.Send(t, 5)
	frozen, thaw := Frozen(inbox)
	replica := s.Connect(frozen, 100*time.Millisecond)
	stop := Start(t, replica)
	frozen.AwaitCalls(t, 1)
	stop()
	require.False(t, s.AllAcked())
	thaw()
	s.stops = append(s.stops, Start(t, replica))
	s.RequireAllInOrder(t, inbox)
}
