//go:build unix

package kafka_test

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/ledger"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/kafka"
)

var threeBrokers = flag.Bool("three-brokers", false, "run the tests that stop the brokers of a cluster")

// A pipeline is an outbox, a relay, a topic, two receivers and an inbox.
type pipeline struct {
	t      *testing.T
	topic  testTopic
	outbox *transporttest.Outbox
	inbox  *transporttest.Inbox
	book   ledger.Ledger
	ids    []string
}

func newPipeline(t *testing.T, topic testTopic) *pipeline {
	p := &pipeline{t: t, topic: topic, outbox: transporttest.NewOutbox(t), inbox: transporttest.NewInbox(t)}
	p.outbox.Relay(newTransport(t, plainClient(t, topic)), evtoutbox.Config{})
	for range 2 {
		transporttest.Start(t, plainReceiver(t, topic, p.inbox, transporttest.Quiet))
	}
	p.flows()
	return p
}

func (p *pipeline) write(count int) {
	for range count {
		msg := evtoutbox.Message{ID: strconv.Itoa(len(p.ids)), Topic: p.topic.name, Key: fmt.Sprint("key-", len(p.ids)%20)}
		p.outbox.Enqueue(msg)
		p.book.Committed(ledger.Entry{ID: msg.ID, Key: msg.Key})
		p.ids = append(p.ids, msg.ID)
	}
}

// flows waits until new messages, and all before them, are in the inbox.
func (p *pipeline) flows() {
	began := time.Now()
	p.write(40)
	p.outbox.Await(evtoutbox.StatusPublished, p.ids...)
	published := time.Since(began)
	p.inbox.Await(p.t, len(p.ids))
	p.t.Logf("published after %.1f s, and received after %.1f s", published.Seconds(), time.Since(began).Seconds())
}

func (p *pipeline) check() {
	p.flows()
	for _, record := range p.inbox.Await(p.t, len(p.ids)) {
		p.book.Arrived(record.ID)
	}
	assert.NoError(p.t, p.book.Report().Err())
}

func awaitInSync(t *testing.T, seeds kafkatest.Seeds, topic testTopic) {
	require.NoError(t, testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		return seeds.InSync(ctx, topic.name, len(seeds))
	}))
}

func TestThreeBrokers(t *testing.T) {
	if !*threeBrokers {
		t.Skip("make test-kafka runs this")
	}
	cluster := kafkatest.NewCluster(t, kafkatest.Options{Brokers: 3})
	leader := func(t *testing.T, topic testTopic) int {
		partitions, err := cluster.Partitions(t.Context(), topic.name)
		require.NoError(t, err)
		return int(partitions[0].Leader)
	}
	kill := func(broker *testkit.Node) error {
		broker.Kill()
		return nil
	}
	// Each broker takes a turn, so the group's coordinator and the controller are lost too.
	for name, fault := range map[string]struct{ lose, bringBack func(*testkit.Node) error }{
		"killed":          {kill, (*testkit.Node).Start},
		"frozen":          {(*testkit.Node).Freeze, (*testkit.Node).Thaw},
		"rolling restart": {(*testkit.Node).Terminate, (*testkit.Node).Start},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPipeline(t, newTopic(t, cluster.Seeds, 3))
			for _, broker := range cluster.Brokers {
				func() {
					p.write(500)
					require.NoError(t, fault.lose(broker))
					defer func() { require.NoError(t, fault.bringBack(broker)) }()
					awaitInSync(t, cluster.Without(broker), p.topic)
					p.flows()
					p.write(500)
				}()
				awaitInSync(t, cluster.Seeds, p.topic)
			}
			p.check()
		})
	}

	t.Run("too few replicas", func(t *testing.T) {
		p := newPipeline(t, newTopic(t, cluster.Seeds, 1, "min.insync.replicas=3"))
		follower := cluster.Brokers[(leader(t, p.topic)+1)%3]
		require.NoError(t, follower.Terminate())
		func() {
			defer func() { require.NoError(t, follower.Start()) }()
			awaitInSync(t, cluster.Without(follower), p.topic)
			p.write(1)
			p.outbox.AwaitFailure(p.ids[len(p.ids)-1], "replicas in sync")
		}()
		p.check()
	})

	// The client cannot tell whether the record was stored, and so will not fail it.
	t.Run("topic recreated under a record in doubt", func(t *testing.T) {
		topic := newTopic(t, cluster.Seeds, 1)
		transport := newTransport(t, plainClient(t, topic))
		transporttest.PublishEventually(t, transport, transporttest.Message(topic.name))
		follower := cluster.Brokers[(leader(t, topic)+1)%3]
		require.NoError(t, follower.Freeze())
		func() {
			defer func() { require.NoError(t, follower.Thaw()) }()
			transporttest.RequireUnavailable(t, transporttest.PublishWithin(t, 2*time.Second, transport, transporttest.Message(topic.name)), "")
			cluster.Without(follower).DeleteTopic(t, topic.name)
		}()
		transporttest.Eventually(t, func() bool { return follower.Ready(t.Context()) == nil })
		topic.create(t)
		transporttest.PublishEventually(t, transport, transporttest.Message(topic.name))
		assert.NotEmpty(t, topic.records(t))
	})

	t.Run("warnings", func(t *testing.T) {
		cluster.CreateTopic(t, "shop.safe", 1)
		cluster.CreateTopic(t, "shop.weak", 1, "min.insync.replicas=1")
		cluster.CreateTopic(t, "shop.unclean", 1, "unclean.leader.election.enable=true")
		transport, err := kafka.New(newClient(t, cluster.Seeds), kafka.Config{TopicPrefix: "shop."})
		require.NoError(t, err)
		var warnings []string
		transporttest.Eventually(t, func() bool { warnings = transport.Warnings(t.Context()); return len(warnings) == 2 })
		assert.Contains(t, warnings[0], "the topic shop.weak has min.insync.replicas=1")
		assert.Contains(t, warnings[1], "the topic shop.unclean has unclean.leader.election.enable=true")
	})
}
