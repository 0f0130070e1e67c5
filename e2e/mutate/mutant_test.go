package mutate

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

type kind string

const (
	condition  kind = "condition"
	assignment kind = "assignment"
	lock       kind = "lock"
	guard      kind = "guard"
)

// mutant is one fault. It is planted by wrapping an expression in a call of the switch.
type mutant struct {
	// name has the declaration, the change and its subject, so it outlives edits elsewhere.
	name string
	kind kind

	file *source
	expr ast.Expr

	// replacement is the Go that takes the expression's place. Empty means its negation.
	replacement string
}

// source is a parsed Go file.
type source struct {
	path   string
	text   []byte
	syntax *ast.File
	lines  *token.File
}

func (s *source) offset(pos token.Pos) int { return s.lines.Offset(pos) }

func (s *source) textOf(node ast.Node) string {
	return string(s.text[s.offset(node.Pos()):s.offset(node.End())])
}

// parsePackage reads a directory's Go files, without its tests.
func parsePackage(dir string) ([]*source, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return nil, err
	}
	var files []*source
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		positions := token.NewFileSet()
		syntax, err := parser.ParseFile(positions, path, text, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		files = append(files, &source{path, text, syntax, positions.File(syntax.Pos())})
	}
	return files, nil
}

// finder collects the mutants of one package.
type finder struct {
	constants map[string]ast.Expr
	mutants   []mutant
	uses      map[string]int

	file        *source
	declaration string
}

// findMutants looks in those of a package's files that are wanted.
func findMutants(files []*source, wanted func(*source) bool) []mutant {
	f := &finder{constants: map[string]ast.Expr{}, uses: map[string]int{}}
	for _, file := range files {
		eachConstant(file, func(_ *ast.GenDecl, spec *ast.ValueSpec) { f.constants[spec.Names[0].Name] = spec.Values[0] })
	}
	for _, f.file = range files {
		if !wanted(f.file) {
			continue
		}
		for _, decl := range f.file.syntax.Decls {
			switch decl := decl.(type) {
			case *ast.FuncDecl:
				f.search(decl.Name.Name, decl)
			case *ast.GenDecl:
				for _, spec := range decl.Specs {
					if value, ok := spec.(*ast.ValueSpec); ok {
						f.search(value.Names[0].Name, value)
					}
				}
			}
		}
	}
	return f.mutants
}

// eachConstant visits the constants that have one name and a value, local ones too.
func eachConstant(file *source, visit func(*ast.GenDecl, *ast.ValueSpec)) {
	for node := range ast.Preorder(file.syntax) {
		if decl, ok := node.(*ast.GenDecl); ok && decl.Tok == token.CONST {
			for _, spec := range decl.Specs {
				if value, ok := spec.(*ast.ValueSpec); ok && len(value.Values) == 1 {
					visit(decl, value)
				}
			}
		}
	}
}

func (f *finder) search(declaration string, root ast.Node) {
	f.declaration = declaration
	f.findSQL(root)
	f.findFilters(root)
	f.findGuards(root)
}

func (f *finder) add(kind kind, change, subject string, expr ast.Expr, replacement string) {
	const longest = 100
	subject = strings.Join(strings.Fields(subject), " ")
	if letters := []rune(subject); len(letters) > longest {
		subject = string(letters[:longest]) + "…"
	}
	name := fmt.Sprintf("%s.%s: %s %s", f.file.syntax.Name.Name, f.declaration, change, subject)
	if f.uses[name]++; f.uses[name] > 1 {
		name += fmt.Sprintf(" #%d", f.uses[name])
	}
	f.mutants = append(f.mutants, mutant{name, kind, f.file, expr, replacement})
}

// inSampleOrder shuffles each kind by a hash of the seed and the name, so that an edit to
// a store changes little of a sample. The kinds then take turns, or the few locks would
// seldom be drawn.
func inSampleOrder(mutants []mutant, seed int) []mutant {
	rank := func(m mutant) string {
		return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d %s", seed, m.name)))
	}
	queues := map[kind][]mutant{}
	for _, m := range slices.SortedFunc(slices.Values(mutants), func(a, b mutant) int { return cmp.Compare(rank(a), rank(b)) }) {
		queues[m.kind] = append(queues[m.kind], m)
	}
	var order []mutant
	for len(order) < len(mutants) {
		for _, turn := range []kind{condition, guard, lock, condition, guard, condition, assignment} {
			if queue := queues[turn]; len(queue) > 0 {
				order, queues[turn] = append(order, queue[0]), queue[1:]
			}
		}
	}
	return order
}
