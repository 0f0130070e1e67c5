package kafka

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Config holds the options of a [Transport]. The zero value is ready to use.
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// TopicPrefix goes before each topic, with no separator added.
	TopicPrefix string

	// KeyHeader names a header, in any letter case, whose value is the record's
	// key. A message without it, or with an empty one, uses its own key. Kafka
	// keeps order only among records with the same key.
	KeyHeader string
}

// checkSetup refuses a client or config that could reorder or strand messages.
func checkSetup(client *kgo.Client, cfg Config) error {
	if client == nil {
		return fmt.Errorf("%w: %s", evtoutbox.ErrSetup, nilClient)
	}
	if fault := topicFault(cfg.TopicPrefix + "topic"); fault != "" {
		return evtoutbox.BadSetting("TopicPrefix", "%.64q %s", cfg.TopicPrefix, fault)
	}
	partitioner, _ := client.OptValue(kgo.RecordPartitioner).(kgo.Partitioner)
	if partitioner != nil && !partitioner.ForTopic("topic").RequiresConsistency(&kgo.Record{Key: []byte("key")}) {
		return fmt.Errorf("%w: the client's partitioner spreads a key over partitions, which loses its order; "+
			"remove kgo.RecordPartitioner, or use one that hashes keys", evtoutbox.ErrSetup)
	}
	return nil
}
