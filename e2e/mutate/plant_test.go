package mutate

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"path/filepath"
	"slices"
)

// switchVariable names the mutant that a test binary is to be.
const switchVariable = "EVTOUTBOX_TEST_MUTANT"

const switchSource = `package %s

import "os"

var activeMutant = os.Getenv("` + switchVariable + `")

func mutantReplace[T any](name string, replacement, original T) T {
	if name == activeMutant {
		return replacement
	}
	return original
}

func mutantNegate(name string, original bool) bool { return original != (name == activeMutant) }
`

// edit replaces some bytes of a file. Of those at one offset, the lowest order goes first.
type edit struct {
	offset, length, order int
	text                  string
}

// plant returns, by path, the files of a package with every mutant behind the switch.
func plant(files []*source, mutants []mutant) map[string][]byte {
	edits := constantsToVariables(files, mutants)
	for _, m := range mutants {
		call := fmt.Sprintf("mutantNegate(%q, ", m.name)
		if m.replacement != "" {
			call = fmt.Sprintf("mutantReplace(%q, %s, ", m.name, m.replacement)
		}
		start, end := m.file.offset(m.expr.Pos()), m.file.offset(m.expr.End())
		edits[m.file] = append(edits[m.file], edit{offset: start, order: -end, text: call}, edit{offset: end, text: ")"})
	}
	planted := map[string][]byte{
		filepath.Join(filepath.Dir(files[0].path), "mutant_switch.go"): fmt.Appendf(nil, switchSource, files[0].syntax.Name.Name),
	}
	for file, edits := range edits {
		slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Or(a.offset-b.offset, a.order-b.order) })
		var text []byte
		done := 0
		for _, e := range edits {
			text = append(append(text, file.text[done:e.offset]...), e.text...)
			done = e.offset + e.length
		}
		planted[file.path] = append(text, file.text[done:]...)
	}
	return planted
}

// constantsToVariables changes the constants that hold a mutant, and those made of them.
func constantsToVariables(files []*source, mutants []mutant) map[*source][]edit {
	mutated, changed := map[ast.Node]bool{}, map[string]bool{}
	for _, m := range mutants {
		mutated[m.expr] = true
	}
	varies := func(spec *ast.ValueSpec) bool {
		return slices.ContainsFunc(slices.Collect(ast.Preorder(spec.Values[0])), func(node ast.Node) bool {
			name, ok := node.(*ast.Ident)
			return mutated[node] || ok && changed[name.Name]
		})
	}
	edits, done := map[*source][]edit{}, map[*ast.ValueSpec]bool{}
	for before := -1; before < len(done); {
		before = len(done)
		for _, file := range files {
			eachConstant(file, func(decl *ast.GenDecl, spec *ast.ValueSpec) {
				if !done[spec] && varies(spec) {
					done[spec], changed[spec.Names[0].Name] = true, true
					edits[file] = append(edits[file], asVariable(file, decl, spec)...)
				}
			})
		}
	}
	return edits
}

func asVariable(file *source, decl *ast.GenDecl, spec *ast.ValueSpec) []edit {
	if decl.Lparen == token.NoPos {
		return []edit{{offset: file.offset(decl.Pos()), length: len("const"), text: "var"}}
	}
	return []edit{{offset: file.offset(spec.Pos()), text: "); var "}, {offset: file.offset(spec.End()), order: 1, text: "; const ("}}
}
