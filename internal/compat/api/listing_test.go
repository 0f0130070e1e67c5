package api

import (
	"fmt"
	"go/format"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// listing writes a package's exported declarations as Go source with no bodies.
type listing struct {
	pkg     *types.Package
	imports map[string]string // From path to name.
	body    strings.Builder
}

// inventedName is what the compiler calls an unnamed result, in some functions' export data.
var inventedName = regexp.MustCompile(`#rv\d+ `)

func list(pkg *types.Package) (string, error) {
	l := &listing{pkg: pkg, imports: map[string]string{}}
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			l.declare(object)
		}
	}
	source := fmt.Appendf(nil, "package %s\n\n", pkg.Name())
	for _, path := range slices.Sorted(maps.Keys(l.imports)) {
		source = fmt.Appendf(source, "import %s %q\n", l.imports[path], path)
	}
	formatted, err := format.Source(append(source, inventedName.ReplaceAllString(l.body.String(), "")...))
	return string(formatted), err
}

func (l *listing) qualify(other *types.Package) string {
	if other == l.pkg {
		return ""
	}
	l.imports[other.Path()] = other.Name()
	return other.Name()
}

func (l *listing) text(t types.Type) string { return types.TypeString(t, l.qualify) }

func (l *listing) printf(format string, args ...any) { fmt.Fprintf(&l.body, format, args...) }

func (l *listing) declare(object types.Object) {
	l.printf("\n")
	switch object := object.(type) {
	case *types.Const:
		typ := l.text(object.Type())
		if strings.HasPrefix(typ, "untyped ") {
			typ = ""
		}
		l.printf("const %s %s = %s\n", object.Name(), typ, object.Val().ExactString())
	case *types.TypeName:
		if named, ok := object.Type().(*types.Named); ok && !object.IsAlias() {
			l.declareType(named)
			return
		}
		l.printf("%s\n", types.ObjectString(object, l.qualify))
	default:
		l.printf("%s\n", types.ObjectString(object, l.qualify))
	}
}

func (l *listing) declareType(named *types.Named) {
	l.printf("type %s ", l.text(named))
	switch underlying := named.Underlying().(type) {
	case *types.Struct:
		l.declareFields(underlying)
	case *types.Interface:
		l.printf("interface {\n")
		for method := range underlying.Methods() {
			l.printf("%s\n", l.signature(method))
		}
		l.printf("}\n")
		return
	default:
		l.printf("%s\n", l.text(underlying))
	}
	l.declareMethods(named)
}

// declareFields makes a struct that has private parts incomparable, so that they stay
// free to change.
func (l *listing) declareFields(s *types.Struct) {
	l.printf("struct {\n")
	if slices.ContainsFunc(slices.Collect(s.Fields()), func(f *types.Var) bool { return !f.Exported() }) {
		l.printf("_ [0]func()\n")
	}
	for field := range s.Fields() {
		switch {
		case !field.Exported():
		case field.Embedded():
			l.printf("%s\n", l.text(field.Type()))
		default:
			l.printf("%s %s\n", field.Name(), l.text(field.Type()))
		}
	}
	l.printf("}\n")
}

// declareMethods gives the methods of a private embedded type as the outer type's own.
func (l *listing) declareMethods(named *types.Named) {
	receiver := named.Obj().Name()
	if named.TypeParams().Len() > 0 {
		var names []string
		for param := range named.TypeParams().TypeParams() {
			names = append(names, param.Obj().Name())
		}
		receiver += "[" + strings.Join(names, ", ") + "]"
	}
	ofValue := types.NewMethodSet(named)
	for selection := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		method, path := selection.Obj().(*types.Func), selection.Index()
		if !method.Exported() || len(path) > 1 && named.Underlying().(*types.Struct).Field(path[0]).Exported() {
			continue
		}
		star := "*"
		if ofValue.Lookup(l.pkg, method.Name()) != nil {
			star = ""
		}
		l.printf("func (%s%s) %s\n", star, receiver, l.signature(method))
	}
}

func (l *listing) signature(method *types.Func) string {
	return method.Name() + strings.TrimPrefix(l.text(method.Type()), "func")
}
