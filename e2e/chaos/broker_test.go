//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
)

const (
	streamName   = "BANK"
	probeSubject = "probe"
)

// A destination is the servers that take the bank's route.
type destination interface {
	// link returns the way of the relay with that number, and its URL.
	link(t *testing.T, relay int) (*link, string)
	dropsRepeatsFor() time.Duration
	faults() []fault
	// readAll visits what arrived, in order. The postings are those that were committed.
	readAll(postings []posting, visit func(arrival)) error
}

func jetStream(size int) func(*testing.T) destination {
	return func(t *testing.T) destination { return startBroker(t, size) }
}

// A broker is one JetStream server, or a cluster, with one stream.
type broker struct {
	nodes []*testkit.Node
	addrs []string
	// window is how long the stream drops a repeated ID, which then goes uncounted.
	window time.Duration
}

func startBroker(t *testing.T, size int) *broker {
	t.Helper()
	// A single server has the shortest window there is, so that duplicates show. A
	// cluster keeps the default, since a new leader must not drop what it lacks.
	b := &broker{window: 100 * time.Millisecond}
	var routes []string
	if size > 1 {
		b.window = 2 * time.Minute
		for range size {
			routes = append(routes, testkit.FreeAddr(t))
		}
	}
	for i := range size {
		node := testkit.NewNode(t, "nats", func(n *testkit.Node) (*exec.Cmd, error) {
			config := fmt.Sprintf("server_name: %q\nlisten: %[1]q\njetstream { store_dir: data }\n", n.Addr())
			if size > 1 {
				// A relay that was told of the servers would go round its proxies.
				config += fmt.Sprintf("cluster { name: chaos, no_advertise: true, listen: %q, routes: [\"nats://%s\"] }", routes[i], strings.Join(routes, `", "nats://`))
			}
			return role{Broker: &brokerRole{Config: config}}.command()
		})
		require.NoError(t, node.Start())
		b.nodes, b.addrs = append(b.nodes, node), append(b.addrs, node.Addr())
	}
	require.NoError(t, b.await("the stream is made", nil, func(ctx context.Context, js jetstream.JetStream) error {
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{
			Name: streamName, Subjects: []string{bankRoute + ".>", probeSubject}, Replicas: size, Duplicates: b.window,
		})
		return err
	}))
	return b
}

func (b *broker) link(t *testing.T, _ int) (*link, string) {
	return newLink(t, "nats://"+strings.Join(b.addrs, ","), b.addrs)
}

func (b *broker) dropsRepeatsFor() time.Duration { return b.window }

// session connects anew to a server that is not down, so that no earlier fault shows.
func (b *broker) session(down *testkit.Node, use func(jetstream.JetStream) error) error {
	up := b.nodes[slices.IndexFunc(b.nodes, func(n *testkit.Node) bool { return n != down })]
	conn, err := nats.Connect(up.Addr(), nats.NoReconnect())
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	return use(js)
}

func (b *broker) await(what string, down *testkit.Node, try func(context.Context, jetstream.JetStream) error) error {
	return await(what, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return b.session(down, func(js jetstream.JetStream) error { return try(ctx, js) })
	})
}

func (b *broker) awaitWrites(down *testkit.Node) error {
	return b.await("the stream accepts writes", down, func(ctx context.Context, js jetstream.JetStream) error {
		_, err := js.Publish(ctx, probeSubject, nil, jetstream.WithRetryAttempts(0))
		return err
	})
}

// leader waits until every server is in touch, so that the loss of one leaves a quorum.
func (b *broker) leader() (leader *testkit.Node, err error) {
	err = b.await("the stream has a leader and its replicas", nil, func(ctx context.Context, js jetstream.JetStream) error {
		stream, err := js.Stream(ctx, streamName)
		if err != nil {
			return err
		}
		cluster := stream.CachedInfo().Cluster
		place := slices.Index(b.addrs, cluster.Leader)
		if place < 0 || slices.ContainsFunc(cluster.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current }) {
			return errors.New("the cluster is not whole")
		}
		leader = b.nodes[place]
		return nil
	})
	return leader, err
}

// readAll visits what the stream holds, in its order.
func (b *broker) readAll(_ []posting, visit func(arrival)) error {
	next := uint64(1)
	for done := false; !done; {
		// Each try goes on from where the last one ended.
		before := next
		err := await("the stream is read", func(ctx context.Context) error {
			err := b.session(nil, func(js jetstream.JetStream) error { return readFrom(ctx, js, &next, visit) })
			if done = err == nil; next > before {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func readFrom(ctx context.Context, js jetstream.JetStream, next *uint64, visit func(arrival)) error {
	stream, err := js.Stream(ctx, streamName)
	if err != nil {
		return err
	}
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: *next, AckPolicy: jetstream.AckNonePolicy,
	})
	if err != nil {
		return err
	}
	for last := stream.CachedInfo().State.LastSeq; *next <= last && ctx.Err() == nil; {
		batch, err := consumer.Fetch(int(min(2000, last-*next+1)), jetstream.FetchMaxWait(5*time.Second))
		if err != nil {
			return err
		}
		for msg := range batch.Messages() {
			meta, err := msg.Metadata()
			if err != nil || meta.Sequence.Stream != *next {
				return errors.Join(fmt.Errorf("entry %d did not come next", *next), err)
			}
			if *next++; msg.Subject() != probeSubject {
				visit(arrival{msg.Headers().Get(evtoutbox.HeaderID), msg.Data(), meta.Timestamp})
			}
		}
	}
	return ctx.Err()
}
