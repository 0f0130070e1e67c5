package cli

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// applyVariables sets each flag that was not given from its variable. That is
// done after parsing, not through defaults, which --help would print.
func applyVariables(flags *pflag.FlagSet, getenv func(string) string) (err error) {
	// A secret given on the command line in one form overrides the variables of both.
	given := map[string]bool{"help": true, "version": true}
	flags.Visit(func(flag *pflag.Flag) { given[strings.TrimSuffix(flag.Name, connect.FileSuffix)] = true })

	flags.VisitAll(func(flag *pflag.Flag) {
		variable := config.Variable(flag.Name)
		value := getenv(variable)
		if err != nil || value == "" || !config.HasVariable(flag) || given[strings.TrimSuffix(flag.Name, connect.FileSuffix)] {
			return
		}
		if !config.Set(flags, flag, value) {
			err = badValue(variable, flag, value)
		}
	})
	return err
}

// explainFlagError rewords pflag's errors, which repeat what was typed.
func explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return badValue("--"+invalid.GetFlag().Name, invalid.GetFlag(), invalid.GetValue())
	}
	if bare, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		return connect.Misuse("--%s needs a value", bare.GetFlag().Name)
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		return unknownFlag(cmd, unknown.GetSpecifiedName())
	}
	return connect.Misuse("a flag is malformed; write --name VALUE or --name=VALUE, with two dashes")
}

func unknownFlag(cmd *cobra.Command, name string) error {
	if (name == "inbox" || name == "collection") && cmd.Flags().Lookup("table") != nil {
		return connect.Misuse("%s has no flag --%s; give the %[2]s's name as --table", cmd.Name(), name)
	}
	var known, takers []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { known = append(known, "--"+flag.Name) })
	for _, other := range cmd.Root().Commands() {
		if other.Flags().Lookup(name) != nil {
			takers = append(takers, other.Name())
		}
	}
	hint := spelling.Hint(name, known)
	if hint == "" && len(takers) > 0 {
		hint = "; it is for " + oneOf(takers)
	}
	if !plainWord.MatchString(name) {
		return connect.Misuse("%s has no such flag%s", cmd.Name(), cmp.Or(hint, "; write --name VALUE or --name=VALUE"))
	}
	return connect.Misuse("%s has no flag --%s%s", cmd.Name(), name, hint)
}

func badValue(source string, flag *pflag.Flag, typed string) error {
	return connect.Misuse("%s must be %s", source, config.Expectation(flag, typed))
}
