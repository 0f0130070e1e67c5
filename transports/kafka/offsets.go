package kafka

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// offsetMarks guard against a commit that arrives after its topic was deleted and created
// again, which before Kafka 4.2 would skip the new topic's first records. Each commit is marked
// with the topic's ID, and an offset with another ID is not used. A mark from another cluster
// is ignored, since a mirror's topics have their own IDs.
type offsetMarks struct {
	prefix atomic.Pointer[string] // It names the cluster, once offsets have been fetched.
}

func mark(prefix string, topicID [16]byte) string { return fmt.Sprintf("%s%x", prefix, topicID) }

func (m *offsetMarks) add(request *kmsg.OffsetCommitRequest) error {
	prefix := m.prefix.Load()
	for _, topic := range request.Topics {
		if prefix == nil || topic.TopicID == ([16]byte{}) { // Before Kafka 2.8, topics have no IDs.
			continue
		}
		marked := mark(*prefix, topic.TopicID)
		for i := range topic.Partitions {
			topic.Partitions[i].Metadata = &marked
		}
	}
	return nil
}

// options returns the client options that restart a partition whose offset belongs to an
// earlier topic. The client calls the two callbacks in turn, on one goroutine.
func (m *offsetMarks) options(given *kgo.Client) []kgo.Opt {
	type offsets = map[string]map[int32]kgo.Offset
	givenFetched := valueOf[func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error](given, kgo.OnOffsetsFetched)
	givenAdjust := valueOf[func(context.Context, offsets) (offsets, error)](given, kgo.AdjustFetchOffsetsFn)
	var stale map[string][]int32
	return []kgo.Opt{
		kgo.OnOffsetsFetched(func(ctx context.Context, client *kgo.Client, fetched *kmsg.OffsetFetchResponse) (err error) {
			if stale, err = m.stale(ctx, client, fetched); err != nil || givenFetched == nil {
				return err
			}
			return givenFetched(ctx, given, fetched)
		}),
		kgo.AdjustFetchOffsetsFn(func(ctx context.Context, starts offsets) (offsets, error) {
			for topic, partitions := range stale {
				for _, partition := range partitions {
					if _, ok := starts[topic][partition]; ok {
						starts[topic][partition] = kgo.NewOffset().AtStart()
					}
				}
			}
			if givenAdjust == nil {
				return starts, nil
			}
			return givenAdjust(ctx, starts)
		}),
	}
}

func (m *offsetMarks) stale(ctx context.Context, client *kgo.Client, fetched *kmsg.OffsetFetchResponse) (map[string][]int32, error) {
	var names []string
	offsets := fetched.Groups[0].Topics // The client fills in this form for any broker.
	for _, topic := range offsets {
		names = append(names, topic.Topic)
	}
	cluster, err := describeTopics(ctx, client, names)
	if err != nil || cluster.ClusterID == nil {
		return nil, err
	}
	prefix := "cluster=" + *cluster.ClusterID + " topic="
	m.prefix.Store(&prefix)
	current := map[string]string{}
	for _, topic := range cluster.Topics {
		if topic.Topic != nil && topic.TopicID != ([16]byte{}) {
			current[*topic.Topic] = mark(prefix, topic.TopicID)
		}
	}
	stale := map[string][]int32{}
	for _, topic := range offsets {
		for _, partition := range topic.Partitions {
			marked := partition.Metadata != nil && strings.HasPrefix(*partition.Metadata, prefix)
			if want, known := current[topic.Topic]; known && marked && *partition.Metadata != want {
				stale[topic.Topic] = append(stale[topic.Topic], partition.Partition)
			}
		}
	}
	return stale, nil
}
