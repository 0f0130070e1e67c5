package compat

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/scanner"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

func pages(t *testing.T, root string) (paths []string) {
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && slices.Contains([]string{".git", ".venv", "node_modules", "testdata"}, entry.Name()):
			return fs.SkipDir
		case filepath.Ext(path) == ".md":
			paths = append(paths, path)
		}
		return err
	}))
	require.NotEmpty(t, paths)
	return paths
}

var fence = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

type block struct {
	line int
	code string
}

func blocks(page, language string) (found []block) {
	for _, at := range fence.FindAllStringSubmatchIndex(page, -1) {
		if page[at[2]:at[3]] == language {
			found = append(found, block{1 + strings.Count(page[:at[4]], "\n"), page[at[4]:at[5]]})
		}
	}
	return found
}

// compiler type-checks the Go in a page against the real packages.
type compiler struct {
	prelude  string
	files    *token.FileSet
	importer types.Importer
}

func newCompiler(t *testing.T, root string) compiler {
	c := compiler{prelude: read(t, filepath.Join(root, "internal/compat/testdata/prelude.go.txt")), files: token.NewFileSet()}
	exports := map[string]string{}
	args := append([]string{"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, captured(`(?m)^\t(?:\w+ )?"(.+)"$`, c.prelude)...)
	for _, line := range goList(t, args...) {
		path, file, _ := strings.Cut(line, " ")
		exports[path] = file
	}
	c.importer = importer.ForCompiler(c.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	return c
}

var declaration = regexp.MustCompile(`(?m)^(func|type|var) `)

// checkPage takes a block as a whole program if it has a package clause. Any other is
// statements, which see those of earlier blocks, and then declarations.
func (c compiler) checkPage(name, page string) (faults error) {
	var statements, declarations string
	depth := 1
	for _, b := range blocks(page, "go") {
		from := func(offset int) string {
			return fmt.Sprintf("\n//line %s:%d\n", name, b.line+strings.Count(b.code[:offset], "\n"))
		}
		if matches(`(?m)^package `, b.code) {
			faults = errors.Join(faults, c.check(from(0)+b.code, true))
			continue
		}
		split := len(b.code)
		if at := declaration.FindStringIndex(b.code); at != nil {
			split = at[0]
		}
		statements += "{" + from(0) + b.code[:split]
		declarations += from(split) + b.code[split:]
		depth++
	}
	return errors.Join(faults, c.check(c.prelude+declarations+"\nfunc _() {"+statements+strings.Repeat("}", depth), false))
}

// check lets a fragment leave things unused.
func (c compiler) check(source string, whole bool) (faults error) {
	file, err := parser.ParseFile(c.files, "prelude", source, 0)
	if list, ok := errors.AsType[scanner.ErrorList](err); ok {
		return list
	}
	cfg := types.Config{Importer: c.importer, Error: func(err error) {
		if whole || !matches(`declared and not used|imported (as \w+ )?and not used`, err.Error()) {
			faults = errors.Join(faults, err)
		}
	}}
	_, _ = cfg.Check("docs", c.files, []*ast.File{file}, nil) // Error has had them all.
	return faults
}

func TestGoInTheDocsCompiles(t *testing.T) {
	t.Parallel()
	c := newCompiler(t, root)
	for _, path := range pages(t, root) {
		if matches(`/docs/(tutorial\.md$|recipes/)`, filepath.ToSlash(path)) {
			continue // e2e/manual builds and runs these, with the modules that they import.
		}
		assert.NoError(t, c.checkPage(path, read(t, path)), "if the page leaves a name to the reader, declare it in testdata/prelude.go.txt")
	}
	for _, wrong := range []string{
		"store.Enqueue(ctx, pool)",
		"relay, err := evtoutbox.NewRelay(store, transport, evtoutbox.Config{Leash: 1})",
		"func f() error { return store }",
		"if {",
		"package main\nimport \"fmt\"",
	} {
		assert.Error(t, c.checkPage("page", "```go\n"+wrong+"\n```\n"), wrong)
	}
}

func TestGoInTheReleasesDocsStillCompiles(t *testing.T) {
	t.Parallel()
	release := testkit.ReleaseSource(t)
	c := newCompiler(t, release)
	for _, path := range pages(t, release) {
		// Contributors' code may use internal packages.
		if filepath.Base(path) != "CONTRIBUTING.md" {
			assert.NoError(t, c.checkPage(path, read(t, path)), "a program that follows the release's docs would break")
		}
	}
}

var notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)

// anchors returns those that GitHub makes of a page's headings.
func anchors(page string) (all []string) {
	for _, heading := range captured(`(?m)^#+ (.+)$`, fence.ReplaceAllString(page, "")) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return all
}

func brokenLinks(path, page string) (broken []string) {
	prose := regexp.MustCompile("`[^`\n]*`").ReplaceAllString(fence.ReplaceAllString(page, ""), "")
	for _, link := range captured(`\]\(([^):]+)\)`, prose) {
		file, anchor, _ := strings.Cut(link, "#")
		target := path
		if file != "" {
			target = filepath.Join(filepath.Dir(path), file)
		}
		_, err := os.Stat(target)
		content, _ := os.ReadFile(target)
		if err != nil || anchor != "" && !slices.Contains(anchors(string(content)), anchor) {
			broken = append(broken, link)
		}
	}
	return broken
}

func TestLinksInTheDocsResolve(t *testing.T) {
	readme := filepath.Join(root, "README.md")
	for _, path := range pages(t, root) {
		assert.Empty(t, brokenLinks(path, read(t, path)), path)
	}
	assert.Equal(t, []string{"absent.md", "#absent"}, brokenLinks(readme, "[a](absent.md) [b](#absent) [c](#limits) [d](docs) [e](https://example.com)"))
}

func TestTheIndexLinksToEveryPageOfTheManual(t *testing.T) {
	manual := filepath.Join(root, "docs")
	index := filepath.Join(manual, "README.md")
	linked := []string{index}
	for _, link := range captured(`\]\(([^):#]+)[^)]*\)`, read(t, index)) {
		linked = append(linked, filepath.Join(manual, link))
	}
	for _, path := range pages(t, manual) {
		assert.True(t, slices.Contains(linked, path), "docs/README.md must link to %s", path)
	}
}

// testLink is a link such as [`TestName`](path/to/file_test.go).
var testLink = regexp.MustCompile("\\[`(Test\\w+)`\\]\\(([^)#]+)[^)]*\\)")

func missingTests(page string) (missing []string) {
	for _, link := range testLink.FindAllStringSubmatch(page, -1) {
		source, _ := os.ReadFile(filepath.Join(root, link[2])) // A file that is missing has no test.
		if !matches(`(?m)^func `+link[1]+`\(`, string(source)) {
			missing = append(missing, link[1])
		}
	}
	return missing
}

func TestEachGuaranteeInTheReadmeNamesATestThatExists(t *testing.T) {
	readme := read(t, filepath.Join(root, "README.md"))
	assert.Empty(t, missingTests(readme))

	_, section, _ := strings.Cut(readme, "\n## Guarantees\n")
	section, _, _ = strings.Cut(section, "\n## ")
	// A guarantee is an item of a list, or a row of a table's body.
	guarantees := captured(`(?m)^(?:[-|]|\d+\.) (.+)$`, regexp.MustCompile(`(?m)^\|.*\n\|[-:| ]+$`).ReplaceAllString(section, ""))
	require.NotEmpty(t, guarantees)
	for _, guarantee := range guarantees {
		assert.Regexp(t, testLink, guarantee)
	}

	const here = "(internal/compat/docs_test.go)"
	assert.Equal(t, []string{"TestEach", "TestMain"}, missingTests("[`"+t.Name()+"`]"+here+" [`TestEach`]"+here+" [`TestMain`](absent_test.go)"))
}
