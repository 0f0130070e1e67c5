package cli

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// notOurs matches the variables of the tests, and those that Kubernetes makes for a
// Service whose name begins with ours.
var notOurs = regexp.MustCompile(`^EVTOUTBOX_(TEST_|(\w+_)?(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://))`)

// unknownVariable looks like one of ours, and no command has it.
type unknownVariable struct {
	name string

	// meant is the flag that it is a typo of, if any.
	meant string

	// hasPrefix is false if the typo is in EVTOUTBOX, so that it could be another program's.
	hasPrefix bool
}

func unknownVariables(root *cobra.Command, environ []string) (unknown []unknownVariable) {
	flags := flagsByVariable(root)
	for _, entry := range slices.Sorted(slices.Values(environ)) {
		name, value, _ := strings.Cut(entry, "=")
		prefix, rest, _ := strings.Cut(name, "_")
		if _, isNear := spelling.Typo(prefix, []string{"EVTOUTBOX"}); !isNear || value == "" || flags[name] != "" || notOurs.MatchString(entry) {
			continue
		}
		v := unknownVariable{name: display.Clip(evtoutbox.CleanErrorText(name), 80), hasPrefix: strings.EqualFold(prefix, "EVTOUTBOX")}
		if v.meant, _ = spelling.Typo(rest, slices.Collect(maps.Values(flags))); v.hasPrefix || v.meant != "" {
			unknown = append(unknown, v)
		}
	}
	return unknown
}

func flagsByVariable(root *cobra.Command) map[string]string {
	flags := map[string]string{}
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Name != "help" && config.HasVariable(flag) {
				flags[config.Variable(flag.Name)] = flag.Name
			}
		})
	}
	return flags
}

// readVariables applies the command's variables, and refuses a typo that leaves one of its settings unset.
func (a *app) readVariables(cmd *cobra.Command) error {
	if err := applyVariables(cmd.Flags(), a.getenv); err != nil {
		return err
	}
	a.unknownVariables = unknownVariables(cmd.Root(), a.process.Environ)
	isWhole := a.forgetInterpolated(cmd)
	for _, v := range a.unknownVariables {
		if flag := cmd.Flags().Lookup(v.meant); flag != nil && !flag.Changed && v.hasPrefix && isWhole {
			return connect.Misuse("the variable %s is not a setting; did you mean %s?", v.name, config.Variable(v.meant))
		}
	}
	if cmd.Name() != "relay" && cmd.Name() != "dashboard" { // These wait until their log has the right format.
		a.warnOfVariables(cmd)
	}
	return nil
}

// forgetInterpolated drops the variables that the file of --config uses. It returns false if it
// cannot tell, as for a pipe, which only the command may read.
func (a *app) forgetInterpolated(cmd *cobra.Command) bool {
	file := cmd.Flags().Lookup("config")
	if len(a.unknownVariables) == 0 || file == nil || !file.Changed {
		return true
	}
	if info, err := os.Stat(file.Value.String()); err != nil || !info.Mode().IsRegular() {
		return false
	}
	loader, err := config.NewLoader(cmd.Flags(), a.connect.Drivers, a.getenv)
	if err == nil {
		a.unknownVariables = slices.DeleteFunc(a.unknownVariables, func(v unknownVariable) bool { return loader.Interpolates(v.name) })
	}
	return err == nil
}

// warnOfVariables logs every unknown variable for relay and check. Other commands often run in scripts
// that have variables of their own, so they log only those that look like a typo of one of their flags.
func (a *app) warnOfVariables(cmd *cobra.Command) {
	for _, v := range a.unknownVariables {
		if cmd.Name() != "relay" && cmd.Name() != "check" && cmd.Flags().Lookup(v.meant) == nil {
			continue
		}
		text := "this variable is not a setting, and is ignored"
		if v.meant != "" {
			text += "; did you mean " + config.Variable(v.meant) + "?"
		}
		a.connect.Log.WarnContext(cmd.Context(), text, "variable", v.name)
	}
}
