package inspect

import (
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// WithTopic limits the filter to a topic that a user typed, in which a * matches any text.
func WithTopic(filter evtoutbox.Filter, typed string) evtoutbox.Filter {
	if strings.Contains(typed, "*") {
		filter.TopicPattern = typed
	} else {
		filter.Topic = typed
	}
	return filter
}

// WildcardHint returns a sentence for a topic that found nothing and ends in a broker's wildcard.
// For any other it returns nothing.
func WildcardHint(typed string) string {
	if last := typed[strings.LastIndex(typed, ".")+1:]; last != ">" && last != "#" {
		return ""
	}
	return ShellWord(typed) + " ends in a broker's wildcard; use *, which matches dots too: " + ShellWord(typed[:len(typed)-1]+"*") + "."
}

// TopicFlag returns the flag with which every command picks this topic and no other.
func TopicFlag(topic string) string {
	if strings.Contains(topic, "*") {
		return "--exact-topic"
	}
	return "--topic"
}

// PauseArgs returns the arguments, not yet quoted, with which pause or resume takes exactly these
// topics, or entries of the paused ones. Flags can follow them.
func PauseArgs(topics ...string) (args []string) {
	for _, topic := range topics {
		if strings.Contains(topic, "*") || strings.HasPrefix(topic, "-") {
			args = append(args, TopicFlag(topic))
		}
		args = append(args, topic)
	}
	return args
}
