package natsjs

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// Warnings names each stream under the subject prefix that can lose a message which it
// has acknowledged. It says nothing if the user may not list streams.
func (t *Transport) Warnings(ctx context.Context) (warnings []string) {
	for offset := 0; ; {
		var page struct {
			Total   int
			Streams []*jetstream.StreamInfo
		}
		if t.streams.api.ask(ctx, "", "STREAM.LIST", map[string]int{"offset": offset}, &page) != nil {
			return warnings
		}
		for _, info := range page.Streams {
			if slices.ContainsFunc(info.Config.Subjects, t.canReach) {
				for _, weakness := range weaknesses(info) {
					warnings = append(warnings, fmt.Sprintf("natsjs: the stream %q %s", info.Config.Name, weakness))
				}
			}
		}
		if offset += len(page.Streams); len(page.Streams) == 0 || offset >= page.Total {
			return warnings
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

// canReach reports whether some topic, after the prefix, matches a stream's subject.
func (t *Transport) canReach(filter string) bool {
	if t.subjectPrefix == "" {
		return !strings.HasPrefix(filter, "$")
	}
	prefix := strings.Split(t.subjectPrefix, ".")
	for i, want := range strings.Split(filter, ".") {
		switch {
		case want == ">":
			return true
		case i == len(prefix)-1: // The topic completes this token.
			return want == "*" || strings.HasPrefix(want, prefix[i])
		case want != "*" && want != prefix[i]:
			return false
		}
	}
	return false
}
