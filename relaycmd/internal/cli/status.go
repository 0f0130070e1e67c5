package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

const clearScreen = "\x1b[H\x1b[2J"

// status is one run of the command.
type status struct {
	*app
	surveyRequest

	asJSON, watch bool
	interval      time.Duration

	// These are nil unless they are given.
	maxAge       *time.Duration
	maxAbandoned *int
}

func (a *app) statusCommand() *cobra.Command {
	s := &status{app: a}
	cmd := &cobra.Command{
		Use:   "status --store URL",
		Short: "Show what is waiting, what is stuck, and why",
		Long: `Show what is waiting, what is stuck, and why: counts by status and topic, paused
topics, blocked keys, and retrying and abandoned messages by error. It changes
nothing.

In a large outbox, numbers marked ~ are estimates. Abandoned messages are always
counted exactly.`,
		Example: "  evtoutbox status --watch\n  evtoutbox status --json --max-age 5m --max-abandoned 0",
		Args:    noArguments,
	}
	flags := a.storeFlagsOf(cmd)
	filters := addFilterFlags(flags)
	flags.BoolVar(&s.asJSON, "json", false, "print the counts as one JSON object")
	flags.BoolVar(&s.details, "details", false, "with --json, add the topics, blocked keys and errors")
	flags.BoolVar(&s.exact, "exact", false, "count every message, however long it takes")
	flags.BoolVar(&s.watch, "watch", false, "print it again and again, until stopped")
	flags.DurationVar(&s.interval, "interval", 2*time.Second, "the pause of --watch")
	maxAge := flags.Duration("max-age", 0, "exit 1 if an undelivered message has waited longer than this")
	maxAbandoned := flags.Int("max-abandoned", 0, "exit 1 if more messages than this are abandoned")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		switch s.filter, err = filters.filter(nil); {
		case err != nil:
			return err
		case s.interval < 10*time.Millisecond:
			return connect.Misuse("--interval is %v; give at least 10ms", s.interval)
		case *maxAge < 0 || *maxAbandoned < 0:
			return connect.Misuse("--max-age and --max-abandoned cannot be negative")
		}
		if flags.Changed("max-age") {
			s.maxAge = maxAge
		}
		if flags.Changed("max-abandoned") {
			s.maxAbandoned = maxAbandoned
		}
		s.details = s.details || !s.asJSON
		if s.watch {
			return s.keepWatching(cmd)
		}
		return a.withSession(cmd, func(open session) error {
			found, err := takeSurvey(cmd.Context(), open.admin, s.surveyRequest)
			if err == nil {
				err = s.write("", found)
			}
			if err == nil {
				err = s.breach(found.total)
			}
			return err
		})
	}
	return cmd
}

// keepWatching goes on through a breach, a database that is down or replaced, or a new secret.
func (s *status) keepWatching(cmd *cobra.Command) error {
	target, err := s.target(cmd)
	if err != nil {
		return err
	}
	ctx, files := cmd.Context(), s.connect.StoreFiles(target.Store)
	open, err := s.openSession(ctx, target)
	if err != nil {
		return err
	}
	defer func() { open.Close() }()
	for unusable := false; ; {
		now := s.connect.StoreFiles(target.Store)
		if _, gone := now.ChangesSince(files); unusable || gone == nil && !now.Equal(files) {
			if fresh, err := s.openSession(ctx, target); err == nil {
				open.Close()
				open, files = fresh, now
			}
		}
		began := time.Now()
		found, trouble := takeSurvey(ctx, open.admin, s.surveyRequest)
		if ctx.Err() != nil {
			return nil
		}
		unusable = errors.Is(trouble, evtoutbox.ErrClientUnusable)
		if trouble == nil {
			heading := "\n" + timeText(began) + "\n\n"
			if s.process.StdoutIsTerminal {
				heading = clearScreen + heading[1:]
			}
			if err := s.write(heading, found); err != nil {
				return err
			}
			trouble = s.breach(found.total)
		}
		if trouble != nil {
			fmt.Fprintf(s.stderr, "evtoutbox: %s\n", evtoutbox.CleanErrorText(trouble.Error()))
		}
		if !sleep.For(ctx, s.interval) {
			return nil
		}
	}
}

func (s *status) write(heading string, found survey) error {
	if s.asJSON {
		return display.WriteJSON(s.stdout, found.object(s.details))
	}
	_, err := fmt.Fprint(s.stdout, heading+found.text())
	return err
}

func (s *status) breach(total evtoutbox.Counts) error {
	var breaches []string
	if age := total.OldestUndelivered; s.maxAge != nil && age > *s.maxAge {
		breaches = append(breaches, fmt.Sprintf("the oldest undelivered message has waited %s, and --max-age is %v", display.Age(age), *s.maxAge))
	}
	if n := total.ByStatus[evtoutbox.StatusAbandoned]; s.maxAbandoned != nil && n > *s.maxAbandoned {
		breaches = append(breaches, fmt.Sprintf("%s abandoned, and --max-abandoned is %d", display.Count(n, "message"), *s.maxAbandoned))
	}
	if len(breaches) == 0 {
		return nil
	}
	return errors.New(strings.Join(breaches, "; "))
}
