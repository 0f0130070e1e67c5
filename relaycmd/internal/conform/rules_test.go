package conform

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachRuleOfTheOutboxIsJudged(t *testing.T) {
	read := func(page string) string {
		text, err := os.ReadFile("../../../docs/" + page)
		require.NoError(t, err)
		return string(text)
	}
	captures := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		return found
	}
	outbox, _, found := strings.Cut(read("spec.md"), "\n## Rules for operators")
	require.True(t, found)
	assert.Equal(t, captures(`(?m)^### (.+)$`, outbox), RuleNames())
	assert.Contains(t, outbox, "Version "+SpecVersion+",")
	assert.ElementsMatch(t, RuleNames(), captures("(?m)^\\| `([a-z]+)` \\| [A-Z]", read("conform.md")), "the trials in conform.md")
}
