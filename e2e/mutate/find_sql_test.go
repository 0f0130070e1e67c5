package mutate

import (
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// In the text of a concatenation, each operand that is no literal stands between two marks.
const mark = "\x00"

var (
	sqlToken  = regexp.MustCompile(`--.*|'[^']*'|\{[^}]*\}|\x00[^\x00]*\x00|\w+|\S`)
	sqlClause = regexp.MustCompile(`^\s*(WHERE|SELECT|UPDATE|DELETE|INSERT|WITH)\b`)
	setColumn = regexp.MustCompile(`^(\w+) = `)
	// The MySQL store writes these lists of assignments apart from their SET.
	bareSet  = regexp.MustCompile(`^(claim|placed) = `)
	sqlLocks = []*regexp.Regexp{
		regexp.MustCompile(`FOR (NO KEY UPDATE|UPDATE|KEY SHARE|SHARE)( OF \w+)?( SKIP LOCKED)?`),
		regexp.MustCompile(`SKIP LOCKED`),
		regexp.MustCompile(`LOCK IN SHARE MODE`),
		regexp.MustCompile(`\bIMMEDIATE\b`),
	}

	// A condition follows one of the first, and ends at any of either.
	openers    = strings.Fields("WHERE HAVING WHEN AND OR")
	separators = strings.Fields(", ; SELECT FROM SET THEN ELSE AS ON ORDER GROUP WINDOW LIMIT FOR LOCK RETURNING UNION")
)

// findSQL takes a concatenation of strings as one text, so a condition may span its parts.
func (f *finder) findSQL(root ast.Node) {
	ast.Inspect(root, func(node ast.Node) bool {
		expr, ok := node.(ast.Expr)
		if !ok {
			return true
		}
		text, hasLiteral := f.flatten(expr)
		if hasLiteral {
			scan := sqlScan{finder: f, expr: expr, text: text}
			scan.run()
		}
		return !hasLiteral
	})
}

func (f *finder) flatten(expr ast.Expr) (text string, hasLiteral bool) {
	switch expr := expr.(type) {
	case *ast.BasicLit:
		if expr.Kind == token.STRING {
			text, _ = strconv.Unquote(expr.Value) // The parser has checked it.
			return text, true
		}
	case *ast.BinaryExpr:
		if expr.Op == token.ADD {
			left, inLeft := f.flatten(expr.X)
			right, inRight := f.flatten(expr.Y)
			return left + right, inLeft || inRight
		}
	}
	return mark + f.file.textOf(expr) + mark, false
}

// isClause reports whether the expression is a constant that begins a clause of its own.
func (f *finder) isClause(expr ast.Expr) bool {
	switch expr := expr.(type) {
	case *ast.Ident:
		return f.isClause(f.constants[expr.Name])
	case *ast.BinaryExpr:
		return f.isClause(expr.X)
	case *ast.BasicLit:
		text, _ := strconv.Unquote(expr.Value)
		return sqlClause.MatchString(text)
	}
	return false
}

// sqlScan cuts a text into phrases at its keywords, which are in capitals. It is no parser.
type sqlScan struct {
	*finder

	expr   ast.Expr
	text   string
	tokens [][]int // The spans that are yet to be read.
}

func (s *sqlScan) run() {
	code := []byte(s.text)
	for _, span := range sqlToken.FindAllStringIndex(s.text, -1) {
		if strings.HasPrefix(s.text[span[0]:], "--") {
			clear(code[span[0]:span[1]])
		} else {
			s.tokens = append(s.tokens, span)
		}
	}
	for _, pattern := range sqlLocks {
		for _, span := range pattern.FindAllIndex(code, -1) {
			s.replace(lock, "drop", span[0], span[1], "")
		}
	}
	for len(s.tokens) > 0 {
		s.readGroup(bareSet.MatchString(s.text))
	}
}

// readGroup reads to the end of a parenthesis or a CASE, and returns the offset after it.
func (s *sqlScan) readGroup(inSet bool) int {
	var (
		before     string
		start, end int
	)
	for len(s.tokens) > 0 {
		span := s.tokens[0]
		s.tokens = s.tokens[1:]
		word := s.text[span[0]:span[1]]
		switch {
		case word == ")" || word == "END":
			s.phrase(before, start, end, word, inSet)
			return span[1]
		case slices.Contains(openers, word) || slices.Contains(separators, word) || s.isClause(s.constants[strings.Trim(word, mark)]):
			s.phrase(before, start, end, word, inSet)
			before, inSet, start, end = word, word == "SET" || inSet && word == ",", 0, 0
			continue
		case start == end:
			start = span[0]
		}
		if end = span[1]; word == "(" || word == "CASE" {
			end = s.readGroup(false)
		}
	}
	s.phrase(before, start, end, "", inSet)
	return len(s.text)
}

// phrase keeps a dropped phrase in the text, where it has no effect, so that the
// statement still has all of its parameters.
func (s *sqlScan) phrase(before string, start, end int, after string, inSet bool) {
	text := s.text[start:end]
	if column := setColumn.FindStringSubmatch(text); inSet && column != nil {
		s.replace(assignment, "drop", start, end, column[0]+"CASE WHEN FALSE THEN "+text[len(column[0]):]+" ELSE "+column[1]+" END")
	}
	if text == "" || !slices.Contains(openers, before) && after != "AND" && after != "OR" {
		return
	}
	dropped := "TRUE OR"
	if before != "AND" && after != "AND" && (before == "OR" || after == "OR" || before == "WHEN") {
		dropped = "FALSE AND"
	}
	s.replace(condition, "drop", start, end, "("+dropped+" ("+text+"))")
	s.replace(condition, "flip", start, end, "(NOT ("+text+"))")
}

func (s *sqlScan) replace(kind kind, change string, start, end int, with string) {
	parts := strings.Split(s.text[:start]+with+s.text[end:], mark)
	for i := 0; i < len(parts); i += 2 {
		parts[i] = strconv.Quote(parts[i])
	}
	s.add(kind, change, strings.ReplaceAll(s.text[start:end], mark, ""), s.expr, strings.Join(parts, " + "))
}
