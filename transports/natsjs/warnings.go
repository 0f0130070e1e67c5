package natsjs

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/transports/natsjs/internal/subject"
)

// Warnings names each stream under the subject prefix that can lose a message which it
// has acknowledged. It says nothing if the user may not list streams.
func (t *Transport) Warnings(ctx context.Context) (warnings []string) {
	for _, info := range t.reachableStreams(ctx) {
		for _, weakness := range weaknesses(info) {
			warnings = append(warnings, fmt.Sprintf("natsjs: the stream %q %s", info.Config.Name, weakness))
		}
	}
	return warnings
}

// reachableStreams returns the streams that it could list, and that a topic can reach.
func (t *Transport) reachableStreams(ctx context.Context) (reachable []*jetstream.StreamInfo) {
	for offset := 0; ; {
		var page struct {
			Total   int
			Streams []*jetstream.StreamInfo
		}
		if t.streams.api.ask(ctx, "", "STREAM.LIST", map[string]int{"offset": offset}, &page) != nil {
			return reachable
		}
		for _, info := range page.Streams {
			if subject.Reaches(t.subjectPrefix, info.Config.Subjects) {
				reachable = append(reachable, info)
			}
		}
		if offset += len(page.Streams); len(page.Streams) == 0 || offset >= page.Total {
			return reachable
		}
	}
}

func weaknesses(info *jetstream.StreamInfo) (found []string) {
	add := func(holds bool, text string) {
		if holds {
			found = append(found, text)
		}
	}
	c := info.Config
	add(c.Storage == jetstream.MemoryStorage, "is kept in memory, so a restart can lose acknowledged messages; use file storage")
	add(c.PersistMode == jetstream.AsyncPersistMode, "acknowledges before it writes, so a crash can lose messages; leave persist_mode at its default")
	add(c.Replicas == 1 && info.Cluster != nil && info.Cluster.Name != "",
		"has one replica, so losing its server loses its messages; give it three")
	add(c.Retention != jetstream.LimitsPolicy && c.Discard == jetstream.DiscardOld && max(c.MaxMsgs, c.MaxBytes, c.MaxMsgsPerSubject) > 0,
		"drops unconsumed messages when it is full; set discard: new")
	add(c.Retention == jetstream.InterestPolicy && info.State.Consumers == 0, "has interest retention and no consumer, so messages wait in the outbox; create one")
	add(c.NoAck, "acknowledges nothing, so no message counts as delivered; unset no_ack")
	return found
}
