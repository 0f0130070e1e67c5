package spelling_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// What was typed could be a secret, or a terminal's escape.
func FuzzOnlyPlainWordsAreRepeated(f *testing.F) {
	for _, seed := range []string{"", "Backoff_Min", "stoer", "s3cret", "store\n", "\x1b[2J", strings.Repeat("a", 33)} {
		f.Add(seed)
	}
	known := []string{"backoff-min", "store"}
	f.Fuzz(func(t *testing.T, typed string) {
		hint := spelling.Hint(typed, known)
		assert.Contains(t, []string{"", "; did you mean backoff-min?", "; did you mean store?"}, hint)
		if word, matches := spelling.Match(typed, known); matches {
			assert.Contains(t, hint, word)
		}
		if quoted := spelling.Quoted(typed); quoted != "" {
			assert.Empty(t, strings.Trim(strings.ToLower(typed), "abcdefghijklmnopqrstuvwxyz_- "))
			assert.LessOrEqual(t, len(typed), 32)
		}
	})
}
