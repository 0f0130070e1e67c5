package bench

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
)

type brokerServer struct{ url, version string }

// brokerDirVariable makes this program a NATS server. In a process of its own, the
// broker's CPU time and allocations are not counted as a contender's.
const brokerDirVariable = "EVTOUTBOX_BENCH_BROKER_DIR"

func serveBroker(dir string) {
	broker, err := natsserver.NewServer(&natsserver.Options{
		Host: "127.0.0.1", Port: natsserver.RANDOM_PORT, JetStream: true, StoreDir: dir, NoLog: true, NoSigs: true,
	})
	if err != nil {
		panic(err)
	}
	broker.Start()
	if !broker.ReadyForConnections(turnLimit) {
		panic("NATS did not start")
	}
	fmt.Println(broker.ClientURL())
	broker.WaitForShutdown()
	os.Exit(0)
}

func openBroker(b *testing.B) brokerServer {
	b.Helper()
	url := natsURL
	if url == "" {
		url = startBroker(b)
	}
	conn, err := nats.Connect(url)
	require.NoError(b, err, "connect to NATS; is BENCH_NATS_URL right?")
	defer conn.Close()
	return brokerServer{url, "NATS " + conn.ConnectedServerVersion()}
}

func startBroker(b *testing.B) string {
	b.Helper()
	self, err := os.Executable()
	require.NoError(b, err)
	output, input, err := os.Pipe()
	require.NoError(b, err)
	defer output.Close()
	cmd := exec.Command(self)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), brokerDirVariable+"="+b.TempDir()), input, os.Stderr
	testkit.Start(b, cmd)
	require.NoError(b, input.Close())
	url, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(b, err, "start NATS")
	return strings.TrimSpace(url)
}

// stream is a new file stream on the topic, and a connection to it.
type stream struct {
	jetstream.Stream

	conn *nats.Conn
	js   jetstream.JetStream
}

func (s site) newStream(t testing.TB) *stream {
	t.Helper()
	conn, err := nats.Connect(s.broker.url, nats.SetCustomDialer(newDialer(t, s.roundTrip, nil)))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	name := scratchName()
	created, err := js.CreateStream(context.Background(), jetstream.StreamConfig{Name: name, Subjects: []string{topic}, Storage: jetstream.FileStorage})
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, stop := context.WithTimeout(context.Background(), turnLimit)
		defer stop()
		assert.NoError(t, js.DeleteStream(ctx, name))
	})
	return &stream{created, conn, js}
}

// stored counts distinct messages, since every contender sends an ID by which the
// stream drops a repeat.
func (st *stream) stored(t testing.TB) int {
	t.Helper()
	info, err := st.Info(t.Context())
	require.NoError(t, err)
	return int(info.State.Msgs)
}

// plainMessage is all that the other contenders send.
type plainMessage struct {
	id, topic string
	payload   []byte
}

// publish sends messages at once, and waits for all of the stream's acks.
func (st *stream) publish(ctx context.Context, w watcher, msgs ...plainMessage) error {
	futures := make([]jetstream.PubAckFuture, len(msgs))
	for i, msg := range msgs {
		var err error
		if futures[i], err = st.js.PublishAsync(msg.topic, msg.payload, jetstream.WithMsgID(msg.id)); err != nil {
			return err
		}
	}
	for i, future := range futures {
		select {
		case <-future.Ok():
			if w.acked != nil {
				w.acked(msgs[i].payload)
			}
		case err := <-future.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (w watcher) finish(messages int) {
	if w.finished != nil {
		w.finished(messages)
	}
}

var (
	// brokerAlone keeps as many messages in flight as the relay may.
	brokerAlone = entrant{"JetStream alone", func(testing.TB, site) queue { return &noDatabase{senders: 4, batch: 500} }}
	// brokerInOrder waits for each ack, as order on one key requires.
	brokerInOrder = entrant{"JetStream alone", func(testing.TB, site) queue { return &noDatabase{senders: 1, batch: 1} }}
)

// noDatabase publishes from memory, which is the ceiling for all the others.
type noDatabase struct {
	senders, batch int
	size           backlog
}

func (q *noDatabase) fill(_ testing.TB, size backlog) { q.size = size }

func (q *noDatabase) produce(context.Context, evtoutbox.Message, func()) error {
	return errors.ErrUnsupported
}

func (q *noDatabase) deliver(ctx context.Context, to *stream, w watcher) error {
	var taken atomic.Int64
	body := payload(q.size.payloadBytes)
	var senders errgroup.Group
	for range q.senders {
		senders.Go(func() error {
			for {
				var msgs []plainMessage
				end := int(taken.Add(int64(q.batch)))
				for n := end - q.batch; n < min(end, q.size.messages); n++ {
					msgs = append(msgs, plainMessage{strconv.Itoa(n), q.size.topic, body})
				}
				if err := to.publish(ctx, w, msgs...); err != nil || len(msgs) == 0 {
					return err
				}
				w.finish(len(msgs))
			}
		})
	}
	return senders.Wait()
}
