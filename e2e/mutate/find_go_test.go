package mutate

import (
	"go/ast"
	"go/token"
	"regexp"
	"strconv"
)

var errorCheck = regexp.MustCompile(`^\S*[eE]rr(\(\))? [!=]= nil$`)

// findGuards takes each operand of && and ||, and each other condition of an if or a case.
// A dropped operand leaves the decision to the rest, and a dropped branch is never taken.
func (f *finder) findGuards(root ast.Node) {
	add := func(test ast.Expr, dropped bool) {
		if text := f.file.textOf(test); !isLogical(test) && !errorCheck.MatchString(text) {
			f.add(guard, "drop", text, test, strconv.FormatBool(dropped))
			f.add(guard, "flip", text, test, "")
		}
	}
	for node := range ast.Preorder(root) {
		switch node := node.(type) {
		case *ast.BinaryExpr:
			if isLogical(node) {
				add(node.X, node.Op == token.LAND)
				add(node.Y, node.Op == token.LAND)
			}
		case *ast.IfStmt:
			add(node.Cond, false)
		case *ast.SwitchStmt:
			for _, clause := range node.Body.List {
				if conditions := clause.(*ast.CaseClause).List; node.Tag == nil && len(conditions) == 1 {
					add(conditions[0], false)
				}
			}
		}
	}
}

func isLogical(expr ast.Expr) bool {
	binary, ok := ast.Unparen(expr).(*ast.BinaryExpr)
	return ok && (binary.Op == token.LAND || binary.Op == token.LOR)
}

var opposites = map[string]string{
	`"$lt"`: `"$gte"`, `"$gte"`: `"$lt"`, `"$gt"`: `"$lte"`, `"$lte"`: `"$gt"`,
	`"$eq"`: `"$ne"`, `"$ne"`: `"$eq"`, `"$in"`: `"$nin"`, `"$nin"`: `"$in"`,
}

// Join makes a filter in a declaration with such a name, and as the argument after a context.
// Elsewhere it makes fields to write.
var filterName = regexp.MustCompile(`^(is|are|has|have)[A-Z]`)

// findFilters knows the functions with which the MongoDB store builds filters and updates.
func (f *finder) findFilters(root ast.Node) {
	afterContext := map[ast.Expr]bool{}
	for node := range ast.Preorder(root) {
		call, ok := node.(*ast.CallExpr)
		if !ok || len(call.Args) == 0 || call.Ellipsis.IsValid() {
			continue
		}
		first := f.file.textOf(call.Args[0])
		if first == "ctx" && len(call.Args) > 1 {
			afterContext[call.Args[1]] = true
		}
		if opposite, compares := opposites[first]; compares {
			f.add(condition, "flip", f.file.textOf(call), call.Args[0], opposite)
		}
		switch function := f.file.textOf(call.Fun); {
		case function == "match" || function == "join" && (afterContext[call] || filterName.MatchString(f.declaration)):
			f.dropDocuments(condition, call.Args)
		case function == "among":
			f.dropDocuments(condition, call.Args[1:])
		case function == "set" || function == "join":
			f.dropDocuments(assignment, call.Args)
		case function == "op" && (first == `"$and"` || first == `"$or"`):
			// A neighbour takes its place, since saying one twice changes nothing.
			operands := call.Args[1:]
			for i, operand := range operands {
				f.add(condition, "drop", f.file.textOf(operand), operand, f.file.textOf(operands[(i+1)%len(operands)]))
			}
		}
	}
}

func (f *finder) dropDocuments(kind kind, documents []ast.Expr) {
	for _, document := range documents {
		if text := f.file.textOf(document); text != "nil" {
			f.add(kind, "drop", text, document, "join()")
		}
	}
}
