package cli

import (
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
	given := map[string]bool{"help": true}
	flags.Visit(func(flag *pflag.Flag) { given[strings.TrimSuffix(flag.Name, connect.FileSuffix)] = true })

	flags.VisitAll(func(flag *pflag.Flag) {
		variable := config.Variable(flag.Name)
		value := getenv(variable)
		if err != nil || value == "" || given[strings.TrimSuffix(flag.Name, connect.FileSuffix)] {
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
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" && plainWord.MatchString(unknown.GetSpecifiedName()) {
		if name := unknown.GetSpecifiedName(); (name == "inbox" || name == "collection") && cmd.Flags().Lookup("table") != nil {
			return connect.Misuse("%s has no flag --%s; give the %[2]s's name as --table", cmd.Name(), name)
		}
		var known []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { known = append(known, "--"+flag.Name) })
		return connect.Misuse("%s has no flag --%s%s", cmd.Name(), unknown.GetSpecifiedName(), spelling.Hint(unknown.GetSpecifiedName(), known))
	}
	return connect.Misuse("a flag is malformed; write --name VALUE or --name=VALUE, with two dashes")
}

func badValue(source string, flag *pflag.Flag, typed string) error {
	return connect.Misuse("%s must be %s", source, config.Expectation(flag, typed))
}
