package cli

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// commandLine writes commands that can be pasted, since they lead to the same outbox.
type commandLine struct {
	// place is the flags that say where the outbox is, quoted for a shell.
	place []string

	// hasFile says that they, or a variable, name a configuration file.
	hasFile bool
}

// commandLineOf repeats the command's flags, but not what variables gave, nor any secret.
func (a *app) commandLineOf(cmd *cobra.Command) (c commandLine) {
	known := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddStoreFlags(known, a.connect.Drivers)
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		value := flag.Value.String()
		c.hasFile = c.hasFile || flag.Name == "config" && value != ""
		if known.Lookup(flag.Name) == nil || value == a.getenv(config.Variable(flag.Name)) {
			return
		}
		word := inspect.ShellWord(value)
		if known.Lookup(flag.Name+connect.FileSuffix) != nil && (flag.Name != "store" || a.connect.Stores.MayHoldSecret(value)) {
			word = a.variableFor(flag.Name, value)
		}
		c.place = append(c.place, "--"+flag.Name, word)
	})
	return c
}

var variableName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)

// variableFor has the shell supply a secret, from the variable that holds it. If there is none,
// the shell says which to set, and runs nothing.
func (a *app) variableFor(flag, secret string) string {
	names := []string{"DATABASE_URL"}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		names = append(names, name)
	}
	if i := slices.IndexFunc(names, func(name string) bool { return a.getenv(name) == secret && variableName.MatchString(name) }); i >= 0 {
		return `"${` + names[i] + `:?}"`
	}
	name := config.Variable(flag)
	if a.getenv(name) != "" { // It leads to another outbox.
		name = "THIS_" + name
	}
	return fmt.Sprintf(`"${%s:?set it to the value of --%s}"`, name, flag)
}

// with sets a flag, unless the value is empty.
func (c commandLine) with(flag, value string) commandLine {
	if i := slices.Index(c.place, flag); i >= 0 {
		c.place = slices.Concat(c.place[:i], c.place[i+2:])
	}
	if value != "" {
		c.place = slices.Concat(c.place, []string{flag, inspect.ShellWord(value)})
	}
	return c
}

// of returns the command in backquotes. Its words are our own, and its arguments any text.
func (c commandLine) of(words string, args ...string) string {
	return "`" + inspect.Command{Name: words, Args: args}.Shell(c.place...) + "`"
}
