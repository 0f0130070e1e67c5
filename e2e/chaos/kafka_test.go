//go:build unix

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
	"github.com/evtoutbox/outbox/transports/kafka"
)

// A kafkaBroker is three brokers, each of which leads one partition of each topic. Every
// relay has a listener of its own, which advertises that relay's proxies.
type kafkaBroker struct {
	*kafkatest.Cluster
	logf      func(string, ...any)
	listeners []kafkatest.Listener
	topics    []string
}

const kafkaBrokers = 3

func kafkaCluster(t *testing.T) destination {
	b := &kafkaBroker{logf: t.Logf}
	for relay := range relayCount {
		l := kafkatest.Listener{Name: fmt.Sprint("RELAY", relay), Protocol: "PLAINTEXT"}
		for range kafkaBrokers {
			l.Advertised = append(l.Advertised, testkit.FreeAddr(t))
		}
		b.listeners = append(b.listeners, l)
	}
	b.Cluster = kafkatest.NewCluster(t, kafkatest.Options{
		Brokers: kafkaBrokers, Listeners: b.listeners, Settings: []string{"leader.imbalance.check.interval.seconds=5"},
	})
	for _, msg := range (posting{Account: canaryAccount, Messages: 4}).messages() {
		b.topics = append(b.topics, msg.Topic)
		b.CreateTopic(t, msg.Topic, kafkaBrokers, "message.timestamp.type=LogAppendTime")
	}
	return b
}

func kafkaTransport(hosts string) (evtoutbox.Transport, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(hosts, ",")...))
	if err != nil {
		return nil, err
	}
	return kafka.New(client, kafka.Config{})
}

func (b *kafkaBroker) link(t *testing.T, relay int) (*link, string) {
	seeds := b.Listeners[b.listeners[relay].Name]
	return newLink(t, seeds.URL(), seeds, b.listeners[relay].Advertised...)
}

func (*kafkaBroker) dropsRepeatsFor() time.Duration { return 0 }

func (b *kafkaBroker) awaitInSync(seeds kafkatest.Seeds) error {
	timeout := 2 * time.Second // It is short at first, since the question may go to a frozen broker.
	return await(fmt.Sprint(len(seeds), " replicas are in sync"), func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		defer func() {
			if ctx.Err() != nil {
				timeout += time.Second
			}
		}()
		for _, topic := range b.topics {
			err = cmp.Or(err, seeds.InSync(ctx, topic, len(seeds)))
		}
		return err
	})
}

func (b *kafkaBroker) faults() []fault {
	broker := func(s *strike, next int) *testkit.Node {
		return b.Brokers[(int(s.hold.Milliseconds())+next)%kafkaBrokers]
	}
	ofWhole := func(name string, do func(*strike) error) fault {
		return serverFault(name, func(s *strike) error {
			if err := do(s); err != nil {
				return err
			}
			return b.awaitInSync(b.Seeds)
		})
	}
	lose := func(name string, lose, bringBack func(*testkit.Node) error) fault {
		return ofWhole(name, func(s *strike) error {
			if err := lose(broker(s, 0)); err != nil {
				return err
			}
			return cmp.Or(s.serviceReturns(b.awaitInSync(b.Without(broker(s, 0)))), bringBack(broker(s, 0)))
		})
	}
	return []fault{
		lose("Kafka broker killed", func(n *testkit.Node) error {
			n.Kill()
			return nil
		}, (*testkit.Node).Start),
		// It wakes believing that it still leads its partitions.
		lose("Kafka broker frozen", (*testkit.Node).Freeze, (*testkit.Node).Thaw),
		lose("Kafka broker shut down", (*testkit.Node).Terminate, (*testkit.Node).Start),
		// What only it has is cut from its log when it returns. None of that may have been acknowledged.
		ofWhole("Kafka broker killed ahead of the rest", func(s *strike) error {
			if err := cmp.Or(broker(s, 1).Freeze(), broker(s, 2).Freeze()); err != nil {
				return err
			}
			time.Sleep(2*time.Second + s.hold)
			broker(s, 0).Kill()
			if err := cmp.Or(broker(s, 1).Thaw(), broker(s, 2).Thaw()); err != nil {
				return err
			}
			return cmp.Or(s.serviceReturns(b.awaitInSync(b.Without(broker(s, 0)))), broker(s, 0).Start())
		}),
	}
}

// readAll holds each partition to its keys' order by offset. A key has several topics, so
// it then merges them by the brokers' time, as for Redis.
func (b *kafkaBroker) readAll(postings []posting, visit func(arrival)) (disorder error) {
	var arrivals []arrival
	place := placesOf(postings)
	for _, topic := range b.topics {
		var records []*kgo.Record
		err := await("the topic is read", func(context.Context) (err error) {
			ctx, cancel := context.WithTimeout(context.Background(), patience/2)
			defer cancel()
			records, err = b.Records(ctx, topic)
			return err
		})
		if err != nil {
			return err
		}
		type line struct {
			partition int32
			last      string
		}
		seen, lines := map[string]bool{}, map[string]line{}
		for _, record := range records {
			var id string
			for _, header := range record.Headers {
				if header.Key == evtoutbox.HeaderID {
					id = string(header.Value)
				}
			}
			arrivals = append(arrivals, arrival{id, record.Value, record.Timestamp})
			if seen[id] {
				continue
			}
			if l, ok := lines[string(record.Key)]; ok && record.Key != nil && (l.partition != record.Partition || place[l.last] > place[id]) {
				disorder = cmp.Or(disorder, fmt.Errorf("%s has %s on partition %d, and then %s on %d", topic, l.last, l.partition, id, record.Partition))
			}
			seen[id], lines[string(record.Key)] = true, line{record.Partition, id}
		}
		b.logf("%s has %d messages, in %d records", topic, len(seen), len(records))
	}
	visitByTime(arrivals, place, visit)
	return disorder
}
