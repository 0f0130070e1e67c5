// Package spelling matches what a person typed to the words that a program knows.
package spelling

import (
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Fold drops what people vary freely: backoff-min, backoff_min and BackoffMin fold
// to the same text.
func Fold(word string) string {
	return strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(word))
}

// Match returns the known word that folds to the same text as the typed one.
func Match[Word ~string](typed string, known []Word) (Word, bool) {
	folded := Fold(typed)
	for _, word := range known {
		if Fold(string(word)) == folded {
			return word, true
		}
	}
	return "", false
}

var plainWord = regexp.MustCompile(`^[A-Za-z][A-Za-z_ -]{0,31}$`)

// Quoted returns the typed word in quotes and after a space, for an error. It returns
// nothing for other text, which could be a secret in the wrong place.
func Quoted(typed string) string {
	if !plainWord.MatchString(typed) {
		return ""
	}
	return ` "` + typed + `"`
}

// Hint returns "; did you mean WORD?", or nothing if no known word is near.
func Hint[Word ~string](typed string, known []Word) string {
	const longestWord, shortestPart = 64, 4
	typed = Fold(typed)
	if len(typed) > longestWord {
		return ""
	}
	var nearest Word
	least := 0
	for _, word := range slices.Sorted(slices.Values(known)) {
		folded := Fold(string(word))
		distance := levenshtein.ComputeDistance(typed, folded)
		isTypo := distance <= max(2, len(typed)/4) && distance < len(typed)
		isPart := min(len(typed), len(folded)) >= shortestPart && (strings.Contains(folded, typed) || strings.Contains(typed, folded))
		if (isTypo || isPart) && (nearest == "" || distance < least) {
			nearest, least = word, distance
		}
	}
	if nearest == "" {
		return ""
	}
	return "; did you mean " + string(nearest) + "?"
}

// Typo returns the known word that the typed one is almost certainly a typo of. It is stricter
// than [Hint], so it can justify refusing a name that might belong to another program.
func Typo(typed string, known []string) (nearest string, found bool) {
	const lettersPerSlip, mostSlips = 4, 2
	typed = Fold(typed)
	least := min(len(typed)/lettersPerSlip, mostSlips) + 1
	for _, word := range slices.Sorted(slices.Values(known)) {
		folded := Fold(word)
		slips := levenshtein.ComputeDistance(typed, folded)
		if slips == 2 && slices.Equal(slices.Sorted(slices.Values([]byte(typed))), slices.Sorted(slices.Values([]byte(folded)))) {
			slips = 1 // Two letters have changed places.
		}
		if slips < least {
			nearest, least = word, slips
		}
	}
	return nearest, nearest != ""
}
