package evtoutbox

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/evtoutbox/outbox/internal/bridge"
)

// PatternPauser is an [AdminStore] that supports [Admin.PausePattern]. It stores and lists
// a paused pattern like any paused topic, in the form that [PausedPattern] reads. Its
// claims skip every topic that the pattern matches.
type PatternPauser interface {
	// PausesPatterns reports whether claims honour paused patterns.
	PausesPatterns() bool
}

// PausedPattern reports whether an entry of [Admin.PausedTopics] is a pattern, and returns
// the pattern. Such an entry is "pattern:" followed by text that contains a *, as in
// "pattern:orders.*". In any other entry, a * is an ordinary character.
func PausedPattern(entry string) (pattern string, ok bool) {
	pattern, ok = strings.CutPrefix(entry, bridge.PausedPatternPrefix)
	return pattern, ok && strings.Contains(pattern, "*")
}

// PausedBy returns the entries of [Admin.PausedTopics] that pause the topic: the topic
// itself, and the patterns that match it. Pass each to [Admin.Resume] to release the topic.
func PausedBy(paused []string, topic string) (entries []string) {
	for _, entry := range paused {
		if pattern, ok := PausedPattern(entry); entry == topic || ok && matchTopic(pattern, topic) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Pause stops every relay from claiming the topic's messages, until [Admin.Resume].
// Messages in flight finish. Messages on other topics wait only if they share a key with a
// paused one. On an outbox with subscriptions, it pauses the copying and every
// subscription.
func (a *Admin) Pause(ctx context.Context, topic string) error {
	if _, ok := PausedPattern(topic); ok {
		return fmt.Errorf("%w: %.255q cannot be paused as a topic, because paused patterns are stored in that form", ErrInvalidRequest, topic)
	}
	return a.setPaused(ctx, topic, true, "paused a topic")
}

// PausePattern is [Admin.Pause] for every topic that matches a pattern, as in
// [Route.Topic], including topics that have no message yet. If the store is not a
// [PatternPauser], the error wraps [errors.ErrUnsupported]. Relays of a release without
// this method ignore the pause.
func (a *Admin) PausePattern(ctx context.Context, pattern string) error {
	if !strings.Contains(pattern, "*") {
		return a.Pause(ctx, pattern)
	}
	if pauser, ok := As[PatternPauser](a.store); !ok || !pauser.PausesPatterns() {
		return fmt.Errorf("%w: the store %T cannot pause a pattern; pause each topic", errors.ErrUnsupported, a.store)
	}
	if most := maxTextBytes - len(bridge.PausedPatternPrefix); len(pattern) > most || textFault(pattern) != "" {
		return fmt.Errorf("%w: cannot pause the pattern %.255q; give text that a topic could have, of %d bytes at most", ErrInvalidRequest, pattern, most)
	}
	return a.setPaused(ctx, bridge.PausedPatternPrefix+pattern, true, "paused a pattern")
}

// Resume undoes [Admin.Pause]. It also accepts any entry of [Admin.PausedTopics]. A topic
// stays paused while a paused pattern matches it.
func (a *Admin) Resume(ctx context.Context, topic string) error {
	return a.setPaused(ctx, topic, false, "resumed a topic")
}

// ResumePattern undoes [Admin.PausePattern] for the same pattern. Topics that were paused by
// name stay paused.
func (a *Admin) ResumePattern(ctx context.Context, pattern string) error {
	if !strings.Contains(pattern, "*") {
		return a.Resume(ctx, pattern)
	}
	return a.setPaused(ctx, bridge.PausedPatternPrefix+pattern, false, "resumed a pattern")
}

func (a *Admin) setPaused(ctx context.Context, topic string, paused bool, logLine string) error {
	if topic == "" || len(topic) > maxTextBytes || textFault(topic) != "" {
		return fmt.Errorf("%w: no message can have the topic %.255q; give one exactly as it is stored", ErrInvalidRequest, topic)
	}
	if err := a.admin.SetPaused(ctx, topic, paused); err != nil {
		return err
	}
	a.log.InfoContext(ctx, logLine, "topic", topic)
	return a.eachQueue(ctx, func(_ Subscription, queue *Admin) error { return queue.admin.SetPaused(ctx, topic, paused) })
}

// PausedTopics returns the paused topics and patterns, sorted. Test a topic with [PausedBy].
func (a *Admin) PausedTopics(ctx context.Context) ([]string, error) {
	return a.admin.PausedTopics(ctx)
}
