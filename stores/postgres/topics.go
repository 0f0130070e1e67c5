package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// topicFilter is the part of a claim's request that rules topics out.
type topicFilter struct {
	skipTopics   []string
	skipPatterns []evtoutbox.TopicPattern
	only         *evtoutbox.TopicPattern
}

// filterOf copies the lists, since the store remembers a filter after its claim. The topics
// are sorted, so that the same ones in another order make the same filter.
func filterOf(req evtoutbox.ClaimRequest) topicFilter {
	topics := storable(req.SkipTopics)
	slices.Sort(topics)
	return topicFilter{skipTopics: topics, skipPatterns: slices.Clone(req.SkipPatterns), only: req.Only}
}

func (f topicFilter) sameSkips(other topicFilter) bool {
	return slices.Equal(f.skipTopics, other.skipTopics) && slices.EqualFunc(f.skipPatterns, other.skipPatterns, samePattern)
}

func samePattern(a, b evtoutbox.TopicPattern) bool {
	return a.Pattern == b.Pattern && slices.Equal(a.Except, b.Except)
}

// queueFiltered fills in a template's {topic is allowed}, which also rules out the paused
// topics. The text varies only with the number of patterns, so it can be prepared.
func (t *trip) queueFiltered(template string, f topicFilter, args ...any) *pgx.QueuedQuery {
	q := query{args: args}
	var conditions []string
	if f.only != nil {
		conditions = append(conditions, q.matches(*f.only))
	}
	for _, pattern := range f.skipPatterns {
		conditions = append(conditions, "NOT "+q.matches(pattern))
	}
	conditions = append(conditions, "topic NOT IN (SELECT unnest("+q.arg(storable(f.skipTopics), "text[]")+") UNION ALL SELECT topic FROM {paused})",
		"topic NOT LIKE ALL ("+pausedPatternsSQL+")")
	return t.queue(strings.ReplaceAll(template, "{topic is allowed}", "("+strings.Join(conditions, " AND ")+")"), q.args...)
}

// pausedPatternsSQL is an array of the paused patterns, as asLikePattern would write them. A statement
// reads it once, and only if it has a row to test.
const pausedPatternsSQL = `ARRAY(
    SELECT replace(replace(replace(replace(substr(topic, length('pattern:') + 1), E'\\', E'\\\\'), '%', E'\\%'), '_', E'\\_'), '*', '%')
    FROM {paused} WHERE topic LIKE 'pattern:%*%')`

var asLikePattern = strings.NewReplacer("*", "%", "%", `\%`, "_", `\_`, `\`, `\\`)

func (q *query) matches(p evtoutbox.TopicPattern) string {
	like := func(patterns ...string) string {
		return q.arg(column(storable(patterns), asLikePattern.Replace), "text[]")
	}
	return fmt.Sprintf("(topic LIKE ANY (%s) AND NOT topic LIKE ANY (%s))", like(p.Pattern), like(p.Except...))
}
