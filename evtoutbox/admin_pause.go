package evtoutbox

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// PausedPatternPrefix marks a pattern among the paused topics, as in "pattern:orders.*".
// Without it, a * in a paused topic stands for itself.
const PausedPatternPrefix = "pattern:"

// PatternPauser is an [AdminStore] whose claims rule out every topic that a paused pattern matches.
// It stores and lists such an entry as it does any paused topic. See [PausedPattern].
type PatternPauser interface {
	// PausesPatterns says that it does.
	PausesPatterns() bool
}

// PausedPattern returns the pattern that one of the paused topics stands for, if it is
// [PausedPatternPrefix] and then text with a * in it.
func PausedPattern(entry string) (pattern string, ok bool) {
	pattern, ok = strings.CutPrefix(entry, PausedPatternPrefix)
	return pattern, ok && strings.Contains(pattern, "*")
}

// PausedBy returns those of the paused topics that hold this one back: itself, and the patterns
// that match it. [Admin.Resume] takes each.
func PausedBy(paused []string, topic string) (entries []string) {
	for _, entry := range paused {
		if pattern, ok := PausedPattern(entry); entry == topic || ok && matchTopic(pattern, topic) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Pause stops every relay from claiming the topic's messages, until Resume. Those
// in flight finish. Messages on other topics wait only if they share a key. On an
// outbox with subscriptions it pauses the topic for each of them too.
func (a *Admin) Pause(ctx context.Context, topic string) error {
	if _, ok := PausedPattern(topic); ok {
		return fmt.Errorf("%w: %.255q is how a paused pattern is stored, so it cannot be paused as a topic", ErrInvalidRequest, topic)
	}
	return a.setPaused(ctx, topic, true, "paused a topic")
}

// PausePattern is [Admin.Pause] for every topic that matches a pattern, as in [Route.Topic],
// also one that has no message yet. If the store is no [PatternPauser], the error wraps
// [errors.ErrUnsupported]. Relays that are older than this method do not heed it.
func (a *Admin) PausePattern(ctx context.Context, pattern string) error {
	if !strings.Contains(pattern, "*") {
		return a.Pause(ctx, pattern)
	}
	if pauser, ok := As[PatternPauser](a.store); !ok || !pauser.PausesPatterns() {
		return fmt.Errorf("%w: the store %T cannot pause a pattern; pause each topic", errors.ErrUnsupported, a.store)
	}
	if most := maxTextBytes - len(PausedPatternPrefix); len(pattern) > most || textFault(pattern) != "" {
		return fmt.Errorf("%w: cannot pause the pattern %.255q; give text that a topic could have, of %d bytes at most", ErrInvalidRequest, pattern, most)
	}
	return a.setPaused(ctx, PausedPatternPrefix+pattern, true, "paused a pattern")
}

// Resume takes one entry off [Admin.PausedTopics]: a topic, or a pattern after [PausedPatternPrefix].
// A topic stays paused while a paused pattern matches it.
func (a *Admin) Resume(ctx context.Context, topic string) error {
	return a.setPaused(ctx, topic, false, "resumed a topic")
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
