package mongodb

import (
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// topicFilter says which topics a claim may take.
type topicFilter struct {
	only     *evtoutbox.TopicPattern
	patterns []evtoutbox.TopicPattern
	skipped  []string // The request's SkipTopics and the paused ones, sorted.
}

// newTopicFilter copies what it keeps, since a filter can outlive its request.
func newTopicFilter(req evtoutbox.ClaimRequest, paused []string) topicFilter {
	clone := func(p evtoutbox.TopicPattern) evtoutbox.TopicPattern {
		p.Except = slices.Clone(p.Except)
		return p
	}
	f := topicFilter{patterns: column(req.SkipPatterns, clone), skipped: slices.Concat(req.SkipTopics, paused)}
	slices.Sort(f.skipped)
	if req.Only != nil {
		f.only = new(clone(*req.Only))
	}
	return f
}

func (f topicFilter) lists(topic string) bool {
	_, found := slices.BinarySearch(f.skipped, topic)
	return found
}

func (f topicFilter) allows(topic string) bool {
	return evtoutbox.ClaimRequest{Only: f.only, SkipPatterns: f.patterns}.AllowsTopic(topic) && !f.lists(topic)
}

// isShortList reports whether an index can skip the topics in a few steps.
func (f topicFilter) isShortList() bool {
	return f.only == nil && len(f.patterns) == 0 && len(f.skipped) <= minWindow
}

// skipsAllOf reports whether f names every topic and pattern that other skips.
func (f topicFilter) skipsAllOf(other topicFilter) bool {
	lacks := func(p evtoutbox.TopicPattern) bool {
		return !slices.ContainsFunc(f.patterns, func(own evtoutbox.TopicPattern) bool {
			return own.Pattern == p.Pattern && slices.Equal(own.Except, p.Except)
		})
	}
	return !slices.ContainsFunc(other.patterns, lacks) && !slices.ContainsFunc(other.skipped, func(topic string) bool { return !f.lists(topic) })
}

// condition is allows for the server.
func (f topicFilter) condition() bson.D {
	all := []bson.D{notIn("topic", f.skipped)}
	if f.only != nil {
		all = append(all, matchesPattern(*f.only))
	}
	if len(f.patterns) > 0 {
		all = append(all, doc("$nor", column(f.patterns, matchesPattern)))
	}
	return doc("$and", all)
}

func matchesPattern(p evtoutbox.TopicPattern) bson.D {
	return doc("topic", join(doc("$in", bson.A{topicMatcher(p.Pattern)}), doc("$nin", column(p.Except, topicMatcher))))
}

// topicMatcher returns a string or a regular expression. The text between two stars is
// matched at its first place and never again, so no topic can make the server backtrack.
func topicMatcher(pattern string) any {
	parts := strings.Split(pattern, "*")
	if len(parts) == 1 {
		return pattern
	}
	var expression strings.Builder
	expression.WriteString(`\A` + escapeAll(parts[0]))
	for _, part := range parts[1 : len(parts)-1] {
		expression.WriteString(`(?>.*?` + escapeAll(part) + `)`)
	}
	if last := parts[len(parts)-1]; last != "" {
		expression.WriteString(`.*` + escapeAll(last) + `\z`)
	}
	return bson.Regex{Pattern: expression.String(), Options: "s"}
}

// escapeAll spells out every character, since BSON cannot carry some in an expression.
func escapeAll(text string) string {
	return strings.Join(column([]rune(text), func(r rune) string { return fmt.Sprintf(`\x{%x}`, r) }), "")
}
