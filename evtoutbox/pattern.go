package evtoutbox

import (
	"slices"
	"strings"
)

// TopicPattern describes the topics of one route to a store. In each pattern, a *
// stands for any text, and every other character for itself, in the same case.
type TopicPattern struct {
	Pattern string

	// Except has the patterns of the routes that come first.
	Except []string
}

// Matches reports whether the topic matches Pattern and none of Except.
func (p TopicPattern) Matches(topic string) bool {
	return matchTopic(p.Pattern, topic) && !slices.ContainsFunc(p.Except, func(except string) bool { return matchTopic(except, topic) })
}

func matchTopic(pattern, topic string) bool {
	literal, pattern, starred := strings.Cut(pattern, "*")
	rest, ok := strings.CutPrefix(topic, literal)
	if !ok || !starred {
		return ok && rest == ""
	}
	for {
		if literal, pattern, starred = strings.Cut(pattern, "*"); !starred {
			return strings.HasSuffix(rest, literal)
		}
		if _, rest, ok = strings.Cut(rest, literal); !ok {
			return false
		}
	}
}
