package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Command is a command of the binary, without the flags that say where the outbox is.
type Command struct {
	// Purpose is as in "To resume it".
	Purpose string

	Name        string
	Flags, Args []string

	// NeedsConfig says that it works only with a relay's --config file. Without one, leave it out.
	NeedsConfig bool
}

// Shell returns the command for a POSIX shell. Place is the flags that lead to the outbox, already quoted.
func (c Command) Shell(place ...string) string {
	words := slices.Concat([]string{"evtoutbox", c.Name}, place, shellWords(c.Flags))
	switch {
	case !slices.ContainsFunc(c.Args, func(arg string) bool { return strings.HasPrefix(arg, "-") }):
	case evtoutbox.Action(c.Name).AppliesTo() != nil && len(c.Args) == 1:
		words = append(words, "--id") // After --, an added --dry-run would be taken for an ID.
	default:
		words = append(words, "--")
	}
	return strings.Join(append(words, shellWords(c.Args)...), " ")
}

func shellWords(texts []string) (words []string) {
	for _, text := range texts {
		words = append(words, ShellWord(text))
	}
	return words
}

// ShellWord quotes text for a POSIX shell, since it will be pasted into one. Control characters
// are written through printf, so that they never reach the terminal.
func ShellWord(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/:"
	switch {
	case word != "" && strings.Trim(word, plain) == "":
		return word
	case evtoutbox.CleanErrorText(word) == word:
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	var format strings.Builder
	for _, b := range []byte(word) {
		if b < ' ' || b > '~' || strings.IndexByte(`'%\-`, b) >= 0 {
			fmt.Fprintf(&format, `\%03o`, b)
		} else {
			format.WriteByte(b)
		}
	}
	return `"$(printf '` + format.String() + `')"`
}

// command returns a command that is limited to the table's subscription, if it has one.
func (t Table) command(purpose, name string, flags ...string) Command {
	if t.Name != "" {
		flags = append([]string{"--subscription", t.Name}, flags...)
	}
	return Command{Purpose: purpose, Name: name, Flags: flags}
}

func (c Command) on(args ...string) Command {
	c.Args = args
	return c
}

// of is as in ` for the subscription "partner"`, or empty.
func (t Table) of() string {
	if t.Name == "" {
		return ""
	}
	return " for the subscription " + quoted(t.Name)
}
