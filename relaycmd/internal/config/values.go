package config

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/duration"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// choice is a flag that takes one of a few words.
type choice struct {
	chosen *string
	words  []string
}

func (c *choice) String() string { return *c.chosen }
func (*choice) Type() string     { return "string" }

func (c *choice) Set(typed string) error {
	word, ok := spelling.Match(typed, c.words)
	if !ok {
		return errors.New("not one of the choices")
	}
	*c.chosen = word
	return nil
}

// Choices returns the words that the flag takes, if it takes only a few.
func Choices(flag *pflag.Flag) []string {
	if c, ok := flag.Value.(*choice); ok {
		return c.words
	}
	return nil
}

// Set sets a flag from a file or a variable, where people write yes for true and 010
// for ten. It reports whether the text is a valid value.
func Set(flags *pflag.FlagSet, flag *pflag.Flag, text string) bool {
	// Free text, such as a payload, stays as it is.
	if flag.Value.Type() != "string" && flag.Value.Type() != "stringArray" || Choices(flag) != nil {
		text = connect.Trim(text)
	}
	switch flag.Value.Type() {
	case "bool":
		switch text = strings.ToLower(text); text {
		case "yes", "y", "on":
			text = "true"
		case "no", "n", "off":
			text = "false"
		}
	case "int":
		n, err := strconv.Atoi(text)
		if err != nil {
			return false
		}
		text = strconv.Itoa(n)
	}
	return flags.Set(flag.Name, text) == nil
}

// Expectation ends the sentence "--flag must be …" for a value that was refused. It
// does not repeat the value, which could be a secret in the wrong place.
func Expectation(flag *pflag.Flag, typed string) string {
	if words := Choices(flag); words != nil {
		return "one of " + strings.Join(words, ", ") + spelling.Hint(typed, words)
	}
	switch flag.Value.Type() {
	case "duration":
		if _, err := duration.Parse(connect.Trim(typed)); err != nil {
			return err.Error()
		}
	case "bool":
		return "true or false" + spelling.Hint(typed, []string{"true", "false"})
	case "int":
		return "a whole number, in digits alone"
	case "rate":
		_, err := parseRate(connect.Trim(typed))
		return cmp.Or(err, errRateForm).Error()
	}
	return "valid text"
}

var reference = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
var wellFormed = regexp.MustCompile(`^\$\{([A-Za-z_]\w*)\}$`)

// expand replaces each ${NAME} in a value. It works on the parsed value, so nothing
// in a variable can change the file's structure.
func expand(value string, getenv func(string) string) (expanded, fault string) {
	expanded = reference.ReplaceAllStringFunc(value, func(found string) string {
		if found == "$${" {
			return "${"
		}
		parts := wellFormed.FindStringSubmatch(found)
		if parts == nil {
			fault = "has a ${ that is not of the form ${NAME}; write $${ for the characters themselves"
			return ""
		}
		text := connect.Trim(getenv(parts[1]))
		if text == "" {
			fault = "needs the variable " + parts[1] + ", which is not set"
		}
		return text
	})
	return expanded, fault
}
