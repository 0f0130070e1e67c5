package mysql

import (
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// allowedSQL is a condition on a column of topics that leaves out what a request skips. It uses ranges
// where it can, so that the server can jump over a shelved topic. It has only the start of a long
// list, so callers test each topic again.
func allowedSQL(column string, req evtoutbox.ClaimRequest, paused []string) string {
	conditions, skipped := []string{"TRUE"}, slices.Concat(paused, req.SkipTopics)
	if len(skipped) > 0 {
		conditions = append(conditions, column+" NOT IN ("+list(skipped[:min(len(skipped), listSize)])+")")
	}
	for _, pattern := range storekit.WithPauses(req, paused).SkipPatterns {
		conditions = append(conditions, "NOT "+patternSQL(column, pattern))
	}
	if req.Only != nil {
		conditions = append(conditions, patternSQL(column, *req.Only))
	}
	return strings.Join(conditions, " AND ")
}

var toLike = strings.NewReplacer("*", "%", "%", "!%", "_", "!_", "!", "!!")

func patternSQL(column string, p evtoutbox.TopicPattern) string {
	return "(" + strings.Join(each(append([]string{p.Pattern}, p.Except...), func(pattern string) string {
		switch prefix, rest, starred := strings.Cut(pattern, "*"); {
		case !starred:
			return "(" + column + " = " + literal(pattern) + ")"
		case rest == "":
			return prefixSQL(column, prefix)
		}
		return "(" + column + " LIKE " + literal(toLike.Replace(pattern)) + " ESCAPE '!')"
	}), " AND NOT ") + ")"
}

// prefixSQL relies on UTF-8 having no byte FF.
func prefixSQL(column, prefix string) string {
	return "(" + column + " >= " + literal(prefix) + " AND " + column + " < " + literal(prefix+"\xff") + ")"
}
