package manual

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A step saves a file or runs a command.
type step struct {
	line          int
	path, content string
	command       string
	output        string // What the page shows, if it shows output.
	showsOutput   bool
}

var (
	fence    = regexp.MustCompile("(?ms)^( *)```(\\w*)\n(.*?)^ *```$")
	fileName = regexp.MustCompile("`([\\w./-]+\\.\\w+)`:\\s*$")
)

func parse(page string) (steps []step, err error) {
	found := fence.FindAllStringSubmatchIndex(page, -1)
	if 2*len(found) != strings.Count(page, "```") {
		return nil, fmt.Errorf("only %d of the fenced blocks are well formed", len(found))
	}
	for _, at := range found {
		indent, language := page[at[2]:at[3]], page[at[4]:at[5]]
		body := regexp.MustCompile("(?m)^"+indent).ReplaceAllString(page[at[6]:at[7]], "")
		line := 1 + strings.Count(page[:at[6]], "\n")
		name := fileName.FindStringSubmatch(page[:at[0]])
		switch {
		case language == "sh" || language == "console" && strings.HasPrefix(body, "$ "):
			steps = append(steps, commands(body, line, language == "console")...)
		case name != nil:
			steps = append(steps, step{line: line, path: name[1], content: body})
		case language != "text":
			return nil, fmt.Errorf("line %d: nothing runs this block; name its file in the sentence before it", line)
		}
	}
	return steps, nil
}

func commands(body string, line int, console bool) (steps []step) {
	for text := range strings.Lines(body) {
		if command, prompted := strings.CutPrefix(text, "$ "); prompted || !console {
			steps = append(steps, step{line: line, command: strings.TrimSpace(command), showsOutput: console})
		} else {
			steps[len(steps)-1].output += text
		}
		line++
	}
	return steps
}

// matches reports whether a command printed what the page shows.
func matches(shown, printed string) bool {
	var pattern strings.Builder
	for line := range strings.Lines(squeeze(shown)) {
		if line == "...\n" {
			pattern.WriteString(`(.*\n)*`)
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, ".*"))
		}
	}
	return regexp.MustCompile("^" + pattern.String() + "$").MatchString(squeeze(printed))
}

func squeeze(text string) string {
	var squeezed strings.Builder
	for line := range strings.Lines(text) {
		squeezed.WriteString(strings.Join(strings.Fields(line), " ") + "\n")
	}
	return squeezed.String()
}

func TestEveryBlockIsAStepOrAnError(t *testing.T) {
	steps, err := parse("Save `a/b.go`:\n\n```go\nx\n```\n1. Run:\n   ```console\n   $ ls\n   a\n   ```\n```sh\nls a\n```\n")
	require.NoError(t, err)
	assert.Equal(t, []step{
		{line: 4, path: "a/b.go", content: "x\n"},
		{line: 8, command: "ls", output: "a\n", showsOutput: true},
		{line: 12, command: "ls a"},
	}, steps)
	for _, page := range []string{"```go\nx\n```\n", "```console\nno prompt\n```\n", "```sh\nls\n"} {
		_, err := parse(page)
		assert.Error(t, err, page)
	}
}

func TestOutputMustMatchWhole(t *testing.T) {
	assert.True(t, matches("a ... c\n...\nz\n", "a   b c\nx\ny\nz"))
	for shown, printed := range map[string]string{"": "a\n", "a\n": "a\na\n", "b\n": "", "a ... c\n": "a b\nb c\n", "a.c\n": "abc\n", "a\nb\n": "b\na\n"} {
		assert.False(t, matches(shown, printed), "%q for %q", printed, shown)
	}
}
