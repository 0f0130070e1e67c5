package conform

import (
	"fmt"
	"log/slog"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/duration"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// settings are the command's flags and arguments.
type settings struct {
	store    connect.StoreSettings
	command  []string
	rules    []string
	parallel int
	patience time.Duration
	json     bool
	producer bool
}

// Command returns the conform command.
func Command(connector connect.Connector) *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use:   "conform --store URL -- COMMAND...",
		Short: "Test a relay or a producer in any language against the specification",
		Long:  help,
		Example: fmt.Sprintf("  evtoutbox conform --store %s -- evtoutbox relay\n"+
			"  evtoutbox conform --store %[1]s --rules ordered,leased -- node relay.js\n"+
			"  evtoutbox conform --store %[1]s --producer -- python adapter.py", connector.Stores[0].Form),
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || cmd.ArgsLenAtDash() != 0 {
				return connect.Misuse("give the relay's command after --, as in: conform --store URL -- evtoutbox relay")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			s.command = args
			return s.execute(cmd, connector)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	config.AddURLFlags(flags, &s.store.Address, "store", "the database's `URL`", connector.Stores)
	config.AddDriverFlags(flags, &s.store.Address, connector.Stores, false)
	config.AddDriverFlags(flags, &s.store.Address, connector.Stores, true)
	flags.BoolVar(&s.producer, "producer", false, "test a producer in place of a relay")
	flags.StringSliceVar(&s.rules, "rules", nil, "test only the rules with these `NAMES`, between commas")
	flags.IntVar(&s.parallel, "parallel", 6, "how many of a relay's rules to test at once; each runs up to three relays")
	duration.Var(flags, &s.patience, "patience", 20*time.Second, "how long to wait for something that must happen; a busy machine stretches it")
	flags.BoolVar(&s.json, "json", false, "print the verdicts as one JSON object")
	return cmd
}

func (s settings) execute(cmd *cobra.Command, connector connect.Connector) error {
	switch err := s.checkRules(); {
	case err != nil:
		return err
	case s.parallel < 1:
		return connect.Misuse("--parallel is %d; give at least 1", s.parallel)
	case s.patience < time.Second:
		return connect.Misuse("--patience is %v; give at least 1s", s.patience)
	}
	if _, err := exec.LookPath(s.command[0]); err != nil {
		return connect.Misuse("the first word after -- is not a program that can be run; check its path, and that its arguments are separate words")
	}
	// The relays are outside the terminal's process group, so a hang-up must reach
	// them through us.
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
	defer stop()

	connector.Log = slog.New(slog.DiscardHandler)
	suite := &suite{settings: s, connector: connector, progress: cmd.ErrOrStderr()}
	result, err := suite.run(ctx)
	if result == nil {
		return err
	}
	write := result.writeText
	if s.json {
		write = result.writeJSON
	}
	return joinLines(write(cmd.OutOrStdout()), result.err(), err)
}

// checkRules also puts their names in lower case.
func (s settings) checkRules() error {
	names := RuleNames()
	if s.producer {
		names = producerRuleNames()
	}
	for i, name := range s.rules {
		if s.rules[i] = strings.ToLower(strings.TrimSpace(name)); !slices.Contains(names, s.rules[i]) {
			return connect.Misuse("--rules names an unknown rule, %.32q; choose from %s%s", name, strings.Join(names, ", "), spelling.Hint(name, names))
		}
	}
	return nil
}

// joinLines is errors.Join for a message that is printed on one line.
func joinLines(errs ...error) (joined error) {
	for _, err := range errs {
		if joined == nil {
			joined = err
		} else if err != nil {
			joined = fmt.Errorf("%w; %w", joined, err)
		}
	}
	return joined
}
