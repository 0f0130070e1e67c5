package storekit

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// Storable reports whether every database can hold the text. What cannot be held
// matches no row, so leave it out of a query, which it could make fail.
func Storable(text string) bool { return utf8.ValidString(text) && !strings.ContainsRune(text, 0) }

func storableSet(values []string) []string {
	set := slices.DeleteFunc(slices.Clone(values), func(value string) bool { return !Storable(value) })
	slices.Sort(set)
	return slices.Compact(set)
}
