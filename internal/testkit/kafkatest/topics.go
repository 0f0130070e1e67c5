package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// Seeds are the hosts and ports of a cluster, real or fake. Each method makes a client of
// its own, so that no earlier fault shows.
type Seeds []string

// URL is for kafka.Connect and the binary.
func (s Seeds) URL() string { return "kafka://" + s.String() }

// String is for Java's bootstrap.servers.
func (s Seeds) String() string { return strings.Join(s, ",") }

func (s Seeds) client(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(s...), kgo.MetadataMinAge(50*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }))...)
}

// Request makes the seeds a [kmsg.Requestor].
func (s Seeds) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	client, err := s.client()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.Request(ctx, request)
}

// CreateTopic returns once each partition's leader serves it. Settings are like "cleanup.policy=compact".
func (s Seeds) CreateTopic(t testing.TB, name string, partitions int, settings ...string) {
	t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: -1}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	reply, err := request.RequestWith(t.Context(), s)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(reply.Topics[0].ErrorCode))
	require.NoError(t, testkit.Retry(testkit.CommandTimeout, nil, func(ctx context.Context) error {
		_, err := s.Ends(ctx, name)
		return err
	}))
}

// DeleteTopic returns once a broker no longer lists the topic.
func (s Seeds) DeleteTopic(t testing.TB, name string) {
	t.Helper()
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames, request.Topics = []string{name}, []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}
	reply, err := request.RequestWith(t.Context(), s)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(reply.Topics[0].ErrorCode))
	require.NoError(t, testkit.Retry(testkit.CommandTimeout, nil, func(ctx context.Context) error {
		if _, err := s.Partitions(ctx, name); !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return errors.Join(errors.New("the topic is still listed"), err)
		}
		return nil
	}))
}

// Partitions returns each partition's leader and replicas, by its number.
func (s Seeds) Partitions(ctx context.Context, topic string) ([]kmsg.MetadataResponseTopicPartition, error) {
	cluster, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).RequestWith(ctx, s)
	if err != nil {
		return nil, err
	}
	partitions := cluster.Topics[0].Partitions
	slices.SortFunc(partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })
	return partitions, kerr.ErrorForCode(cluster.Topics[0].ErrorCode)
}

// InSync fails unless each partition has a leader that serves it, and just that many replicas in sync.
func (s Seeds) InSync(ctx context.Context, topic string, replicas int) error {
	partitions, err := s.Partitions(ctx, topic)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		if len(p.ISR) != replicas {
			return fmt.Errorf("partition %d of %s has the replicas %v in sync", p.Partition, topic, p.ISR)
		}
	}
	_, err = s.Ends(ctx, topic)
	return err
}

// Ends returns the offset after each partition's last replicated record.
func (s Seeds) Ends(ctx context.Context, topic string) ([]int64, error) {
	partitions, err := s.Partitions(ctx, topic)
	if err != nil {
		return nil, err
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic}}
	for _, p := range partitions {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions,
			kmsg.ListOffsetsRequestTopicPartition{Partition: p.Partition, CurrentLeaderEpoch: -1, Timestamp: -1})
	}
	reply, err := request.RequestWith(ctx, s)
	if err != nil {
		return nil, err
	}
	ends := make([]int64, len(partitions))
	for _, p := range reply.Topics[0].Partitions {
		if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
			return nil, fmt.Errorf("partition %d: %w", p.Partition, err)
		}
		ends[p.Partition] = p.Offset
	}
	return ends, nil
}

// Records returns all that the topic holds now, by partition and then by offset.
func (s Seeds) Records(ctx context.Context, topic string) ([]*kgo.Record, error) {
	ends, err := s.Ends(ctx, topic)
	if err != nil {
		return nil, err
	}
	client, err := s.client(kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond), kgo.KeepControlRecords())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	held := make([][]*kgo.Record, len(ends))
	for slices.Max(ends) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for record := range fetches.RecordsAll() {
			if p := int(record.Partition); p < len(ends) && record.Offset < ends[p] {
				if !record.Attrs.IsControl() {
					held[p] = append(held[p], record)
				}
				if record.Offset == ends[p]-1 {
					ends[p] = 0
				}
			}
		}
	}
	return slices.Concat(held...), nil
}
