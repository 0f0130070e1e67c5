package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// unsubscribing is one run of the command. Its exported fields are the result.
type unsubscribing struct {
	Subscription string `json:"subscription"`
	DryRun       bool   `json:"dry_run"`

	// Discarded is the number of undelivered copies, when they were counted.
	Discarded int `json:"discarded"`

	discard, approved, asJSON bool
}

func (a *app) unsubscribeCommand() *cobra.Command {
	u := new(unsubscribing)
	cmd := &cobra.Command{
		Use:   "unsubscribe --store URL NAME",
		Short: "Remove a subscription and its queue",
	}
	flags := a.storeFlagsOf(cmd)
	flags.BoolVar(&u.discard, "discard", false, "delete the undelivered copies too, including any that arrive meanwhile")
	config.OmitVariable(flags, "discard")
	flags.BoolVar(&u.DryRun, "dry-run", false, "count the undelivered copies, and change nothing")
	flags.BoolVarP(&u.approved, "yes", "y", false, "do not ask before deleting")
	flags.BoolVar(&u.asJSON, "json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if len(names) != 1 || names[0] == "" {
			return connect.Misuse("unsubscribe takes the name of one subscription; `evtoutbox status` lists them")
		}
		u.Subscription = names[0]
		target, err := a.target(cmd)
		if err != nil {
			return err
		}
		s, err := a.openSession(cmd.Context(), target, a.commandLineOf(cmd, sameShell))
		if err != nil {
			return err
		}
		defer s.Close()
		if err := u.remove(cmd.Context(), a, s); err != nil {
			return err
		}
		if slices.ContainsFunc(target.Subscriptions, func(sub *config.Subscription) bool { return sub.Name == u.Subscription }) {
			fmt.Fprintf(a.stderr, "The file still has %s. Take it out, or the next migrate stores it again.\n", u.Subscription)
		}
		if u.asJSON {
			return display.WriteJSON(a.stdout, u)
		}
		verb := "Removed"
		if u.DryRun {
			verb = "Would remove"
		}
		_, err = fmt.Fprintf(a.stdout, "%s the subscription %s, with %s.\n", verb, u.Subscription, display.Count(u.Discarded, "undelivered message"))
		return err
	}
	return cmd
}

func (u *unsubscribing) remove(ctx context.Context, a *app, s session) error {
	queue, err := s.tables(ctx, u.Subscription)
	if err != nil {
		return err
	}
	if u.Discarded, err = countUndelivered(ctx, queue[0]); err != nil {
		return err
	}
	what := display.Count(u.Discarded, "undelivered message")
	switch {
	case u.Discarded > 0 && !u.discard:
		return u.refusal(s, what)
	case u.DryRun:
		return nil
	case u.Discarded > 0 && !u.approved:
		if err := a.askToDelete(ctx, s, fmt.Sprintf("the subscription %s, its %s and any that arrive meanwhile", u.Subscription, what)); err != nil {
			return err
		}
	}
	// If the queue was empty, nobody was asked, so copies that have arrived since must not be deleted.
	err = s.admin.Unsubscribe(ctx, u.Subscription, u.discard && (u.approved || u.Discarded > 0))
	if errors.Is(err, evtoutbox.ErrBacklog) {
		return u.refusal(s, "undelivered messages now")
	}
	return err
}

func (u *unsubscribing) refusal(s session, what string) error {
	return fmt.Errorf("%s has %s, and was not removed; let a relay deliver them, or delete them with %s", u.Subscription, what, s.command.of("unsubscribe --discard", u.Subscription))
}

func countUndelivered(ctx context.Context, table inspect.Table) (int, error) {
	undelivered := slices.DeleteFunc(inspect.Statuses(), func(s evtoutbox.Status) bool { return s == evtoutbox.StatusPublished })
	groups, err := table.Admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: evtoutbox.Filter{Statuses: undelivered}})
	if err != nil || len(groups) == 0 {
		return 0, err
	}
	return sum(groups[0].Counts), nil
}
