package mongodb

import (
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// topicFilter says which topics a claim may take.
type topicFilter struct {
	req     *evtoutbox.ClaimRequest // A copy of what it says of topics, with the pauses, since a filter can outlive a request.
	skipped []string                // Its SkipTopics and the paused ones.
	allowed func(id, topic string, suspicion int) bool
}

func newTopicFilter(req evtoutbox.ClaimRequest, paused []string) topicFilter {
	clone := func(p evtoutbox.TopicPattern) evtoutbox.TopicPattern {
		p.Except = slices.Clone(p.Except)
		return p
	}
	req = storekit.WithPauses(req, paused)
	own := evtoutbox.ClaimRequest{SkipTopics: req.SkipTopics, SkipPatterns: column(req.SkipPatterns, clone), SuspectGap: req.SuspectGap}
	if req.Only != nil {
		own.Only = new(clone(*req.Only))
	}
	return topicFilter{&own, own.SkipTopics, storekit.Allowed(own, nil)}
}

func (f topicFilter) allows(topic string) bool { return f.allowed("", topic, 0) }

// isShortList reports whether an index can skip the topics in a few steps.
func (f topicFilter) isShortList() bool {
	return f.req.Only == nil && len(f.req.SkipPatterns) == 0 && len(f.skipped) <= minWindow
}

// skipsAllOf reports whether f skips every topic and pattern that other does.
func (f topicFilter) skipsAllOf(other topicFilter) bool {
	lacks := func(p evtoutbox.TopicPattern) bool {
		return !slices.ContainsFunc(f.req.SkipPatterns, func(own evtoutbox.TopicPattern) bool {
			return own.Pattern == p.Pattern && slices.Equal(own.Except, p.Except)
		})
	}
	return !slices.ContainsFunc(other.req.SkipPatterns, lacks) && !slices.ContainsFunc(other.skipped, f.allows)
}

// condition is allows for the server.
func (f topicFilter) condition() bson.D {
	all := []bson.D{notIn("topic", f.skipped)}
	if f.req.Only != nil {
		all = append(all, matchesPattern(*f.req.Only))
	}
	if len(f.req.SkipPatterns) > 0 {
		all = append(all, doc("$nor", column(f.req.SkipPatterns, matchesPattern)))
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
