package conform

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/vectors"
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
	assert.Equal(t, SpecVersion, vectors.Load().Spec)

	const row = "(?m)^\\| `([a-z]+)` \\| [A-Z]"
	relays, producers, _ := strings.Cut(read("conform.md"), "\n### Trials of a producer")
	relays, _, _ = strings.Cut(relays, "\n## Testing a producer")
	assert.ElementsMatch(t, RuleNames(), captures(row, relays), "the trials in conform.md")
	assert.Equal(t, producerRuleNames(), captures(row, producers), "the trials in conform.md")
	assert.Subset(t, captures(`(?m)^### (.+)$`, read("spec.md")), producerRuleNames())
}
