package debezium

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	// provider matches a reference to one of Kafka Connect's config providers.
	provider = regexp.MustCompile(`\$\{[^}]*:[^}]*\}`)

	// everything matches a pattern that is one group of the whole text.
	everything = regexp.MustCompile(`^\^?\((\?<\w+>)?\.\*\)\$?$`)

	// literal matches the parts of a pattern that stand for themselves.
	literal = regexp.MustCompile(`(?s)\\Q.*?\\E|\\[^vQ]`)

	// ambiguous matches what both languages accept, with different meanings.
	ambiguous = regexp.MustCompile(`\[[^\]]*(\[|&&)|\(\?[a-zA-Z-]*U|\\[vQ]`)
)

// compileJava compiles a Java pattern. It refuses one that Go does not support, or would read
// differently.
func compileJava(pattern string) (*regexp.Regexp, error) {
	if ambiguous.MatchString(literal.ReplaceAllString(pattern, "x")) {
		return nil, errors.New(`it has a class within a class, "&&", the flag U, "\v" or an open "\Q"`)
	}
	return regexp.Compile(pattern)
}

// A replacement is literal texts, with a group's number between each two.
type replacement struct {
	texts  []string
	groups []int
}

// parseReplacement reads the syntax of Java's Matcher.
func parseReplacement(text string, pattern *regexp.Regexp) (replacement, error) {
	r := replacement{texts: []string{""}}
	for text != "" {
		if text[0] != '$' {
			if text = strings.TrimPrefix(text, `\`); text == "" {
				return r, errors.New("it ends with a backslash")
			}
			r.texts[len(r.groups)] += text[:1]
			text = text[1:]
			continue
		}
		group := -1
		if name, rest, closed := strings.Cut(text, "}"); closed && strings.HasPrefix(name, "${") {
			group, text = pattern.SubexpIndex(name[2:]), rest
		} else { // As many digits as still name a group.
			for text = text[1:]; text != "" && '0' <= text[0] && text[0] <= '9'; text = text[1:] {
				longer := max(group, 0)*10 + int(text[0]-'0')
				if longer > pattern.NumSubexp() {
					break
				}
				group = longer
			}
		}
		if group < 0 {
			return r, fmt.Errorf(`a "$" in it names no group of %q`, pattern)
		}
		r.texts, r.groups = append(r.texts, ""), append(r.groups, group)
	}
	return r, nil
}

// template returns the replacement in Go's syntax.
func (r replacement) template() string {
	var template strings.Builder
	for i, text := range r.texts {
		template.WriteString(strings.ReplaceAll(text, "$", "$$"))
		if i < len(r.groups) {
			template.WriteString("${" + strconv.Itoa(r.groups[i]) + "}")
		}
	}
	return template.String()
}
