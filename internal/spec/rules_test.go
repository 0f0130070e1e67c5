package spec

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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

func TestEveryRuleHasATestOfItsName(t *testing.T) {
	var tested []string
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "node_modules", "testdata"}, entry.Name()):
			return filepath.SkipDir
		case strings.HasSuffix(path, "_test.go"):
			tested = append(tested, rulesTested(t, path, nil, false)...)
		case filepath.Dir(path) == filepath.Join(root, "conformance") && strings.HasSuffix(path, ".go"):
			tested = append(tested, rulesTested(t, path, nil, true)...)
		}
		return nil
	}))
	rules := rulesIn(read(t, "spec.md"))
	require.NotEmpty(t, rules)
	for _, rule := range rules {
		assert.True(t, slices.Contains(tested, rule), "the rule %q has no test that is named for it", rule)
	}
}

// rulesTested returns the first word of each test's name: TestOrderedAcrossTopics,
// or in the conformance kit the case "ordered/across_topics".
func rulesTested(t *testing.T, path string, source any, isKit bool) (words []string) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), path, source, parser.SkipObjectResolution)
	require.NoError(t, err)
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv == nil && strings.HasPrefix(node.Name.Name, "Test") {
				words = append(words, strings.ToLower(strings.Join(captures(`^Test([A-Z][a-z]+)`, node.Name.Name), "")))
			}
		case *ast.KeyValueExpr:
			key, _ := node.Key.(*ast.Ident)
			if value, _ := node.Value.(*ast.BasicLit); isKit && key != nil && key.Name == "name" && value != nil {
				words = append(words, captures(`^"([a-z]+)/`, value.Value)...)
			}
		}
	}
	return words
}

func TestOnlyATestsNameCountsForARule(t *testing.T) {
	const source = `package p
		// TestAtomic, "atomic/comment"
		func TestOrderedAcrossTopics(t *testing.T) { log("fenced/text") }
		func TestPromptness(t *testing.T)          {}
		var cases = []kitCase{{name: "leased/renewed", about: "counted/other"}}`
	assert.Equal(t, []string{"ordered", "promptness"}, rulesTested(t, "p.go", source, false))
	assert.Equal(t, []string{"ordered", "promptness", "leased"}, rulesTested(t, "p.go", source, true))
}

func TestConformJudgesEachRuleOfTheOutbox(t *testing.T) {
	outbox, _, found := strings.Cut(read(t, "spec.md"), "\n## Rules for operators")
	require.True(t, found)
	assert.Equal(t, rulesIn(outbox), conform.RuleNames())
	assert.Contains(t, outbox, "Version "+conform.SpecVersion+",")
	assert.ElementsMatch(t, conform.RuleNames(), captures("(?m)^\\| `([a-z]+)` \\| [A-Z]", read(t, "conform.md")), "the trials in conform.md")
}
