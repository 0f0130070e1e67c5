package spec

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/conform"
)

const root = "../.."

func read(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, "docs", page))
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// section returns the text under a heading of the specification, up to the next heading.
func section(t *testing.T, heading string) string {
	t.Helper()
	_, text, found := strings.Cut(read(t, "spec.md"), "\n"+heading+"\n")
	require.True(t, found, heading)
	text, _, _ = strings.Cut(text, "\n#")
	return text
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func rulesIn(text string) []string { return captures(`(?m)^### (.+)$`, text) }

func TestConformJudgesEachRuleOfTheOutbox(t *testing.T) {
	outbox, _, found := strings.Cut(read(t, "spec.md"), "\n## Rules for operators")
	require.True(t, found)
	assert.Equal(t, rulesIn(outbox), conform.RuleNames())
	assert.Contains(t, outbox, "Version "+conform.SpecVersion+",")
	assert.ElementsMatch(t, conform.RuleNames(), captures("(?m)^\\| `([a-z]+)` \\| [A-Z]", read(t, "conform.md")), "the trials in conform.md")
}
