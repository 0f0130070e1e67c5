package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
	"github.com/evtoutbox/outbox/relaycmd/internal/duration"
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

	minRelays int
}

func (a *app) statusCommand() *cobra.Command {
	s := &status{app: a}
	cmd := &cobra.Command{
		Use:   "status (--store URL | --config FILE)",
		Short: "Show what is waiting, what is stuck, and why",
		Args:  noArguments,
	}
	flags := a.tableFlagsOf(cmd)
	filters := addFilterFlags(flags)
	flags.BoolVar(&s.asJSON, "json", false, "print the counts as one JSON object")
	flags.BoolVar(&s.details, "details", false, "with --json, add the causes, relays, topics, blocked keys and errors")
	flags.BoolVar(&s.exact, "exact", false, "count every message, however long it takes")
	flags.BoolVar(&s.watch, "watch", false, "repeat the report until stopped")
	duration.Var(flags, &s.interval, "interval", 2*time.Second, "the time between reports with --watch")
	maxAge := new(time.Duration)
	duration.Var(flags, maxAge, "max-age", 0, "exit 1 if an undelivered message has waited longer than this")
	maxAbandoned := flags.Int("max-abandoned", 0, "exit 1 if more messages than this are abandoned")
	flags.IntVar(&s.minRelays, "min-relays", 0, "exit 1 if fewer relays than this are running")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		switch s.filter, err = filters.filter(nil); {
		case err != nil:
			return err
		case s.interval < 10*time.Millisecond:
			return connect.Misuse("--interval is %v; give at least 10ms", s.interval)
		case *maxAge < 0 || *maxAbandoned < 0 || s.minRelays < 0:
			return connect.Misuse("--max-age, --max-abandoned and --min-relays cannot be negative")
		}
		if flags.Changed("max-age") {
			s.maxAge = maxAge
		}
		if flags.Changed("max-abandoned") {
			s.maxAbandoned = maxAbandoned
		}
		if s.subscription, err = subscriptionOf(cmd); err != nil {
			return err
		}
		fileChanged, err := s.watchFile(cmd)
		if err != nil {
			return err
		}
		entries, err := a.entries(cmd)
		if err != nil {
			return err
		}
		s.diagnose, s.filtered = s.details || !s.asJSON || s.minRelays > 0, len(filters.given()) > 0
		if entries != nil {
			s.details = s.details && s.asJSON
			return s.repeat(cmd, func() (report, error) {
				if fileChanged() {
					if now, _ := a.entries(cmd); now != nil {
						entries = now
					}
				}
				return s.surveyAll(cmd, entries)
			})
		}
		s.details, s.explainEmpty = s.details || !s.asJSON, !s.asJSON && !s.watch
		target, err := s.target(cmd)
		if err != nil {
			return err
		}
		return s.runOnOne(cmd, target, fileChanged)
	}
	return cmd
}

// watchFile returns a function that reports whether the file of --config has a new version.
func (s *status) watchFile(cmd *cobra.Command) (changed func() bool, _ error) {
	never := func() bool { return false }
	if info, err := os.Stat(cmd.Flags().Lookup("config").Value.String()); !s.watch || err != nil || !info.Mode().IsRegular() {
		return never, nil
	}
	known, err := config.NewLoader(cmd.Flags(), s.connect.Drivers, s.getenv)
	if err != nil || known.Watch() == nil {
		return never, err
	}
	file := known.Watch()
	return func() bool {
		before := known
		known, _ = file.Look(false)
		return known != before
	}, nil
}

// report is what status prints.
type report interface {
	object(details bool) object
	text() string
}

// runOnOne reports on one outbox. With --watch, it reopens the store if its settings or secrets change.
func (s *status) runOnOne(cmd *cobra.Command, target *config.Outbox, fileChanged func() bool) error {
	ctx, files, key, unusable := cmd.Context(), s.connect.StoreFiles(target.Store), target.Store.Key(), false
	open, err := s.openSession(ctx, target, s.commandLineOf(cmd, sameShell))
	if err != nil {
		return err
	}
	defer func() { open.Close() }()
	return s.repeat(cmd, func() (report, error) {
		if fileChanged() {
			if fresh, err := s.target(cmd); err == nil {
				target = fresh
			}
		}
		now := s.connect.StoreFiles(target.Store)
		if _, gone := now.ChangesSince(files); unusable || key != target.Store.Key() || gone == nil && !now.Equal(files) {
			if fresh, err := s.openSession(ctx, target, open.command); err == nil {
				open.Close()
				open, files, key = fresh, now, target.Store.Key()
			}
		}
		found, err := s.takeSurvey(ctx, open, s.surveyRequest)
		if unusable = errors.Is(err, evtoutbox.ErrClientUnusable); unusable {
			open.Forget()
		}
		if err != nil {
			return nil, err
		}
		return found, s.checkLimits(found)
	})
}

// repeat prints one report. With --watch it repeats, and only prints errors. take may return both a report and an error.
func (s *status) repeat(cmd *cobra.Command, take func() (report, error)) error {
	for ctx, first := cmd.Context(), true; ; first = false {
		began := time.Now()
		found, trouble := take()
		if s.watch && ctx.Err() != nil {
			return nil
		}
		if found != nil {
			if err := s.write(began, found); err != nil {
				return err
			}
		}
		if !s.watch || first && found == nil && errors.Is(trouble, connect.ErrMisuse) {
			return trouble
		}
		if trouble != nil {
			fmt.Fprintf(s.stderr, "evtoutbox: %s\n", evtoutbox.CleanErrorText(trouble.Error()))
		}
		if !sleep.For(ctx, s.interval) {
			return nil
		}
	}
}

func (s *status) write(began time.Time, found report) error {
	heading := ""
	switch {
	case s.asJSON:
		return display.WriteJSON(s.stdout, found.object(s.details))
	case s.watch && s.process.StdoutIsTerminal:
		heading = clearScreen + timeText(began) + "\n\n"
	case s.watch:
		heading = "\n" + timeText(began) + "\n\n"
	}
	_, err := fmt.Fprint(s.stdout, heading+found.text())
	return err
}

func (s *status) checkLimits(found survey) error {
	var breaches, abandoned []string
	var oldest string
	for _, table := range found.tables {
		if n := table.total.ByStatus[evtoutbox.StatusAbandoned]; found.named && n > 0 {
			abandoned = append(abandoned, fmt.Sprint(n, " ", whereText(table.Name)))
		}
		if found.named && table.total.OldestUndelivered == found.total.OldestUndelivered {
			oldest = cmp.Or(oldest, " "+whereText(table.Name))
		}
	}
	if age := found.total.OldestUndelivered; s.maxAge != nil && age > *s.maxAge {
		breaches = append(breaches, fmt.Sprintf("the oldest undelivered message has waited %s%s, and --max-age is %v", display.Age(age), oldest, *s.maxAge))
	}
	if n := found.total.ByStatus[evtoutbox.StatusAbandoned]; s.maxAbandoned != nil && n > *s.maxAbandoned {
		breaches = append(breaches, fmt.Sprintf("%s abandoned%s, and --max-abandoned is %d", display.Count(n, "message"), bracketed(abandoned), *s.maxAbandoned))
	}
	if tooFew := tooFewRelays(found.diagnosis, s.minRelays); tooFew != "" && len(found.tables) > 0 {
		breaches = append(breaches, tooFew)
	}
	if len(breaches) == 0 {
		return nil
	}
	return errors.New(strings.Join(breaches, "; "))
}
