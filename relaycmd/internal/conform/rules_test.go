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

	assert.Subset(t, captures(`(?m)^### (.+)$`, read("spec.md")), producerRuleNames())
}

func TestHelpNamesEachVariableThatARelayIsGiven(t *testing.T) {
	source, err := os.ReadFile("relay.go")
	require.NoError(t, err)
	variables := regexp.MustCompile(`"([A-Z_]+)": `).FindAllStringSubmatch(string(source), -1)
	require.NotEmpty(t, variables)
	for _, variable := range variables {
		assert.Contains(t, help, "\n  EVTOUTBOX_"+variable[1]+" ")
	}
}
