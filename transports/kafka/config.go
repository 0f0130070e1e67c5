package kafka

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Config holds the options of a [Transport]. The zero value is ready to use.
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// TopicPrefix goes before each topic, as it is.
	TopicPrefix string

	// KeyHeader names a header, in any letter case, whose value is the record's
	// key. A message without it, or with an empty one, uses its own key. Kafka
	// keeps order only among records with the same key.
	KeyHeader string
}

// setupFault says why a client or config could reorder or strand messages.
func setupFault(client *kgo.Client, cfg Config) string {
	if client == nil {
		return nilClient
	}
	if fault := topicFault(cfg.TopicPrefix + "topic"); fault != "" {
		return fmt.Sprintf("TopicPrefix %.64q %s", cfg.TopicPrefix, fault)
	}
	partitioner, _ := client.OptValue(kgo.RecordPartitioner).(kgo.Partitioner)
	if partitioner != nil && !partitioner.ForTopic("topic").RequiresConsistency(&kgo.Record{Key: []byte("key")}) {
		return "the client's partitioner spreads a key over partitions, which loses its order; remove kgo.RecordPartitioner, or use one that hashes keys"
	}
	return ""
}
