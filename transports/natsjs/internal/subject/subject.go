// Package subject compares a transport's subject prefix with a stream's subjects.
package subject

import (
	"slices"
	"strings"
)

// Reaches reports whether some topic, after the prefix, matches one of a stream's subjects.
func Reaches(prefix string, filters []string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return reaches(prefix, filter) })
}

func reaches(prefix, filter string) bool {
	if prefix == "" {
		return !strings.HasPrefix(filter, "$")
	}
	tokens := strings.Split(prefix, ".")
	for i, want := range strings.Split(filter, ".") {
		switch {
		case want == ">":
			return true
		case i == len(tokens)-1: // The topic completes this token.
			return want == "*" || strings.HasPrefix(want, tokens[i])
		case want != "*" && want != tokens[i]:
			return false
		}
	}
	return false
}
