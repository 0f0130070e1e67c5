package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// commandLine prints commands that can be pasted into a shell, and that work on the same outbox.
type commandLine struct {
	// place is the flags that say where the outbox is, quoted for a shell.
	place []string

	// hasFile says that a flag or a variable names a configuration file.
	hasFile bool
}

// shell says where a printed command will be pasted.
type shell int

const (
	// sameShell is the one that ran this command. It has the same variables and working directory.
	sameShell shell = iota
	// anyShell is that of someone who reads the dashboard.
	anyShell
)

// commandLineOf repeats the flags that lead to the command's outbox, without any secret.
func (a *app) commandLineOf(cmd *cobra.Command, in shell) (c commandLine) {
	storeFlags := config.NewFlagSet()
	config.AddStoreFlags(storeFlags, a.connect.Drivers)
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		name, value := flag.Name, flag.Value.String()
		c.hasFile = c.hasFile || name == "config" && value != ""
		if storeFlags.Lookup(name) == nil || in == sameShell && value == a.getenv(config.Variable(name)) {
			return
		}
		isSecret := storeFlags.Lookup(name+connect.FileSuffix) != nil && (name != "store" || a.connect.Stores.MayHoldSecret(value))
		var word string
		switch {
		case in == anyShell:
			word = a.wordForAnyShell(flag, isSecret)
		case isSecret:
			word = a.variableFor(name, value)
		default:
			word = inspect.ShellWord(value)
		}
		c.place = append(c.place, "--"+name, word)
	})
	return c
}

// wordForAnyShell makes paths absolute, and takes a secret from the flag's variable.
func (a *app) wordForAnyShell(flag *pflag.Flag, isSecret bool) string {
	value := connect.Trim(flag.Value.String())
	if placeholder, _ := pflag.UnquoteUsage(flag); placeholder == "FILE" {
		info, err := os.Stat(value)
		isSecret = err != nil || !info.Mode().IsRegular() // It is a pipe, or a secret that was given in place of its file.
		value, _ = filepath.Abs(value)
	} else if flag.Name == "store" {
		value = a.connect.Stores.FromAnyDirectory(value)
	}
	if isSecret {
		return `"${` + config.Variable(flag.Name) + `:?}"` // If it is unset, the shell says so and runs nothing.
	}
	return inspect.ShellWord(value)
}

var variableName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)

// variableFor returns a reference to the variable that holds the secret. If none does, the shell
// says which variable to set, and runs nothing.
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

// with sets a flag, or removes it if the value is empty.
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
