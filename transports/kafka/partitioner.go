package kafka

import "github.com/twmb/franz-go/pkg/kgo"

// A pin is the partition that a message named. It travels in the record's context, since
// the client overwrites Record.Partition before it has finished choosing.
type pin struct {
	partition int32
	of        int // How many partitions the client knew, once it has looked.
}

type pinKey struct{}

func pinOf(record *kgo.Record) *pin {
	p, _ := record.Context.Value(pinKey{}).(*pin)
	return p
}

// pinning leaves the records that have no pin to the user's partitioner.
type pinning struct{ kgo.Partitioner }

func (p pinning) ForTopic(topic string) kgo.TopicPartitioner {
	theirs := p.Partitioner.ForTopic(topic)
	if sticky, ok := theirs.(kgo.TopicPartitionerOnNewBatch); ok {
		return struct {
			topicPinning
			kgo.TopicPartitionerOnNewBatch
		}{topicPinning{theirs}, sticky}
	}
	return topicPinning{theirs}
}

type topicPinning struct{ kgo.TopicPartitioner }

// RequiresConsistency makes the client offer every partition, with a leader or not.
func (p topicPinning) RequiresConsistency(record *kgo.Record) bool {
	return p.TopicPartitioner.RequiresConsistency(record) || pinOf(record) != nil
}

// PartitionByBackup is called in place of Partition.
func (p topicPinning) PartitionByBackup(record *kgo.Record, count int, backup kgo.TopicBackupIter) int {
	if pin := pinOf(record); pin != nil {
		pin.of = count
		return int(pin.partition) // The client fails the record if there is no such partition.
	}
	if theirs, ok := p.TopicPartitioner.(kgo.TopicBackupPartitioner); ok {
		return theirs.PartitionByBackup(record, count, backup)
	}
	return p.Partition(record, count)
}
