package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/internal/connect"
)

// applyVariables sets each flag that was not given from its variable. That is
// done after parsing, not through defaults, which --help would print.
func applyVariables(flags *pflag.FlagSet, getenv func(string) string) (err error) {
	// A secret given on the command line in one form overrides the variables of both.
	given := map[string]bool{"help": true}
	flags.Visit(func(flag *pflag.Flag) { given[strings.TrimSuffix(flag.Name, fileSuffix)] = true })

	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "EVTOUTBOX_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := getenv(variable)
		if err != nil || value == "" || given[strings.TrimSuffix(flag.Name, fileSuffix)] {
			return
		}
		if flags.Set(flag.Name, value) != nil {
			err = badValue(variable, flag)
		}
	})
	return err
}

// explainFlagError rewords pflag's errors, which repeat what was typed.
func explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return badValue("--"+invalid.GetFlag().Name, invalid.GetFlag())
	}
	if bare, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		return connect.Misuse("--%s needs a value", bare.GetFlag().Name)
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" && plainWord.MatchString(unknown.GetSpecifiedName()) {
		return connect.Misuse("%s has no flag --%s", cmd.Name(), unknown.GetSpecifiedName())
	}
	return connect.Misuse("a flag is malformed; write --name VALUE or --name=VALUE, with two dashes")
}

func badValue(source string, flag *pflag.Flag) error {
	switch flag.Value.Type() {
	case "duration":
		return connect.Misuse("%s must be a duration with a unit, such as 500ms, 30s, 15m or 168h", source)
	case "bool":
		return connect.Misuse("%s must be true or false", source)
	default:
		return connect.Misuse("%s must be a whole number", source)
	}
}
