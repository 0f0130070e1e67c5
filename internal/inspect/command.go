package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Command is a command of the binary, without the flags that say where the outbox is.
type Command struct {
	// Purpose is as in "To let it go".
	Purpose string

	Name        string
	Flags, Args []string

	// NeedsConfig says that it works only with a relay's --config file. Without one, leave it out.
	NeedsConfig bool
}

// Line returns the command for a POSIX shell. Place is the flags that lead to the outbox.
func (c Command) Line(place ...string) string {
	words := slices.Concat([]string{"evtoutbox", c.Name}, place, c.Flags)
	if slices.ContainsFunc(c.Args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		words = append(words, "--")
	}
	words = append(words, c.Args...)
	for i, word := range words {
		words[i] = visibleWord(word)
	}
	return strings.Join(words, " ")
}

// visibleWord has printf make what a terminal would obey or hide, so that it survives being pasted.
func visibleWord(word string) string {
	if evtoutbox.CleanErrorText(word) == word {
		return ShellWord(word)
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

// command keeps to the table's subscription, if it has one.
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
