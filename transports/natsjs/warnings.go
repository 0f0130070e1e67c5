package natsjs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Warnings names each stream under the subject prefix that can lose a message which it
// has acknowledged. It says nothing if the user may not list streams.
func (t *Transport) Warnings(ctx context.Context) (warnings []string) {
	reachable, _ := t.reachableStreams(ctx)
	for _, info := range reachable {
		for _, weakness := range weaknesses(info) {
			warnings = append(warnings, fmt.Sprintf("natsjs: the stream %q %s", info.Config.Name, weakness))
		}
	}
	return warnings
}

// CheckStreams returns an error if no stream of this account takes any subject that the transport
// could publish to. With a SubjectPrefix, which is then likely to be mistyped, it is an
// [evtoutbox.ErrSetup]. It returns nil if the user may not list streams.
func (t *Transport) CheckStreams(ctx context.Context) error {
	reachable, complete := t.reachableStreams(ctx)
	switch {
	case len(reachable) > 0 || !complete:
		return nil
	case t.subjectPrefix == "":
		return errors.New("natsjs: this account has no stream, so messages will wait; create one whose subjects cover the topics")
	}
	return fmt.Errorf("natsjs: %w: no stream of this account takes a subject that begins with %.255q; correct the prefix, or create a stream for it",
		evtoutbox.ErrSetup, t.subjectPrefix)
}

func (t *Transport) reachableStreams(ctx context.Context) (reachable []*jetstream.StreamInfo, complete bool) {
	for offset := 0; ; {
		var page struct {
			Total   int
			Streams []*jetstream.StreamInfo
		}
		if t.streams.api.ask(ctx, "", "STREAM.LIST", map[string]int{"offset": offset}, &page) != nil {
			return reachable, false
		}
		for _, info := range page.Streams {
			if slices.ContainsFunc(info.Config.Subjects, t.canReach) {
				reachable = append(reachable, info)
			}
		}
		if offset += len(page.Streams); len(page.Streams) == 0 || offset >= page.Total {
			return reachable, true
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
