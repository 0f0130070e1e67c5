package api

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

const (
	module = "github.com/evtoutbox/outbox/"
	suffix = ".txt"
)

var private = regexp.MustCompile(`(^|/)(internal|cmd|examples)(/|$)`)

// loaded has the public packages of the main module, and those that their APIs name.
var loaded = sync.OnceValues(func() (world, error) {
	listed, err := packages.Load(&packages.Config{Dir: "../../..", Mode: packages.NeedName}, "./...")
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, pkg := range listed {
		if isPublic(pkg.PkgPath) {
			paths = append(paths, pkg.PkgPath)
		}
	}
	roots, err := packages.Load(&packages.Config{Dir: "../../..", Mode: packages.NeedName | packages.NeedTypes}, paths...)
	all := world{}
	for _, pkg := range roots {
		all.add(pkg.Types)
		for _, fault := range pkg.Errors {
			err = errors.Join(err, fault)
		}
	}
	return all, err
})

func isPublic(path string) bool {
	return strings.HasPrefix(path, module) && !private.MatchString(path)
}

// world is packages by their paths.
type world map[string]*types.Package

func (w world) add(pkg *types.Package) {
	if w[pkg.Path()] == nil {
		w[pkg.Path()] = pkg
		pkg.MarkComplete() // An import has only what was named, which is all that a record needs.
		for _, imported := range pkg.Imports() {
			w.add(imported)
		}
	}
}

func (w world) Import(path string) (*types.Package, error) {
	if w[path] == nil {
		return nil, errors.New("the API no longer uses it")
	}
	return w[path], nil
}

func (w world) check(path, source string) (*types.Package, error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path+suffix, source, 0)
	if err != nil {
		return nil, err
	}
	var faults error
	cfg := types.Config{Importer: w, IgnoreFuncBodies: true, Error: func(err error) {
		if !strings.Contains(err.Error(), "missing function body") {
			faults = errors.Join(faults, err)
		}
	}}
	pkg, _ := cfg.Check(path, files, []*ast.File{file}, nil)
	return pkg, faults
}

// changes compares a package with a record of it.
func (w world) changes(record string, pkg *types.Package) (breaks, additions []string) {
	recorded, err := w.check(pkg.Path(), record)
	if err != nil {
		return []string{err.Error()}, nil
	}
	for _, change := range apidiff.Changes(recorded, pkg).Changes {
		if change.Compatible {
			additions = append(additions, change.Message)
		} else {
			breaks = append(breaks, change.Message)
		}
	}
	return breaks, additions
}

// hold returns what is wrong with the record in a file, once the mode has had its way.
func (w world) hold(mode, file string, pkg *types.Package) error {
	current, err := list(pkg)
	if err != nil {
		return err
	}
	if breaks, additions := w.changes(current, pkg); len(breaks)+len(additions) > 0 {
		return fmt.Errorf("the listing cannot express this package; teach it: %q", append(breaks, additions...))
	}
	saved, err := os.ReadFile(file)
	var breaks, additions []string
	if err == nil {
		breaks, additions = w.changes(string(saved), pkg)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch {
	case len(breaks) > 0 && mode != "breaking":
		return fmt.Errorf("this would break users' programs:\n%s", strings.Join(breaks, "\n"))
	case string(saved) == current:
		return nil
	case mode != "additions" && mode != "breaking":
		return fmt.Errorf("%s is out of date; if the change is meant for users, run `make record`:\n%s", file, strings.Join(additions, "\n"))
	}
	return os.WriteFile(file, []byte(current), 0o644)
}

func recordOf(path string) string {
	return filepath.Join("testdata", strings.ReplaceAll(strings.TrimPrefix(path, module), "/", "-")+suffix)
}

func TestAPIIsAsRecorded(t *testing.T) {
	all, err := loaded()
	require.NoError(t, err)
	mode := os.Getenv("EVTOUTBOX_TEST_RECORD")
	orphans, err := filepath.Glob("testdata/*" + suffix)
	require.NoError(t, err)
	for path, pkg := range all {
		if isPublic(path) {
			assert.NoError(t, all.hold(mode, recordOf(path), pkg), path)
			orphans = slices.DeleteFunc(orphans, func(file string) bool { return file == recordOf(path) })
		}
	}
	assert.Empty(t, orphans, "these packages are gone, which would break users' programs")
}

// Users may compare a comparable struct, so it could never gain a func, map or slice.
func TestOptionsCanGrow(t *testing.T) {
	all, err := loaded()
	require.NoError(t, err)
	options := regexp.MustCompile(`(Config|Options|Request|Harness|Fixture|Filter|Hooks|Route)$`)
	seen := 0
	for path, pkg := range all {
		for _, name := range pkg.Scope().Names() {
			object, isType := pkg.Scope().Lookup(name).(*types.TypeName)
			if isType && isPublic(path) && object.Exported() && options.MatchString(name) {
				seen++
				assert.False(t, types.Comparable(object.Type()), "give %s.%s the first field `_ [0]func()`", path, name)
			}
		}
	}
	assert.NotZero(t, seen)
}

func TestGuardTellsBreaksFromAdditions(t *testing.T) {
	const before = `package p
		type Store interface{ Claim() }
		type Receipt struct{ ID string }
		type Relay struct{ *core; size int }
		type core struct{}
		func (*core) Run() {}
		const Header = "Outbox-Id"
		func New(limit int) *Relay { return nil }`
	const unchanged, added, broken = "unchanged", "added", "broken"
	for _, c := range []struct{ old, new, verdict string }{
		{"size int", "sizes []int", unchanged},
		{"ID string", "ID, Topic string", added},
		{"const Header", "func Wake() {}; const Header", added},
		{"ID string", "ID string; Payload []byte", broken},
		{"Claim()", "Claim(); Purge()", broken},
		{"Run()", "run()", broken},
		{"*core;", "core;", broken},
		{"Outbox-Id", "Outbox-ID", broken},
		{"limit int", "limit int64", broken},
	} {
		t.Run(c.new, func(t *testing.T) {
			var none world
			old, err := none.check("p", before)
			require.NoError(t, err)
			changed, err := none.check("p", strings.Replace(before, c.old, c.new, 1))
			require.NoError(t, err)
			file := filepath.Join(t.TempDir(), "p"+suffix)
			require.NoError(t, none.hold("additions", file, old))

			assert.Equal(t, c.verdict == unchanged, none.hold("", file, changed) == nil, "as CI runs it")
			assert.Equal(t, c.verdict != broken, none.hold("additions", file, changed) == nil, "when recording")
			assert.Equal(t, c.verdict != broken, none.hold("", file, changed) == nil, "after recording")
		})
	}
}
