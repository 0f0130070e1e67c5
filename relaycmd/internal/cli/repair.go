package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// repairKind is one of the four commands that change messages.
type repairKind struct {
	action      evtoutbox.Action
	done        string // The action's past tense.
	short, long string

	// all is what --all picks.
	all     evtoutbox.Status
	deletes bool
}

func (a *app) repairCommands() (commands []*cobra.Command) {
	for _, kind := range []repairKind{{
		action: evtoutbox.ActionRetry, done: "Retried", all: evtoutbox.StatusAbandoned,
		short: "Try abandoned messages afresh, and retrying ones now",
		long:  "An abandoned message starts again with a full retry budget, in its old place on\nits key. Filters pick both kinds, unless --status or --all says otherwise.",
	}, {
		action: evtoutbox.ActionDiscard, done: "Discarded", all: evtoutbox.StatusAbandoned, deletes: true,
		short: "Delete undelivered messages, and let their keys move on",
		long:  "Filters pick only abandoned messages, unless --status says otherwise. Each one\nis logged. To keep a copy, first run `evtoutbox list --json --payloads`.",
	}, {
		action: evtoutbox.ActionCancel, done: "Cancelled", all: evtoutbox.StatusScheduled, deletes: true,
		short: "Delete scheduled messages before their time comes",
		long:  "Each one is logged. It asks first, unless it is given IDs.",
	}, {
		action: evtoutbox.ActionReplay, done: "Replayed", all: evtoutbox.StatusPublished,
		short: "Send published messages again",
		long:  "Only messages that a relay kept, by --retention, can be replayed.",
	}} {
		commands = append(commands, a.repairCommand(kind))
	}
	return commands
}

// repair is one run of such a command.
type repair struct {
	*app
	repairKind
	session

	filter                   evtoutbox.Filter
	everything               bool
	dryRun, approved, asJSON bool
	result                   repairResult
}

type repairResult struct {
	Action    evtoutbox.Action `json:"action"`
	DryRun    bool             `json:"dry_run"`
	Changed   int              `json:"changed"`
	Unchanged []unchanged      `json:"unchanged"`

	// Left is the number that filters picked, and that changed before their turn came.
	Left int `json:"left,omitempty"`
}

type unchanged struct {
	ID  string `json:"id"`
	Why string `json:"why"`
}

func (a *app) repairCommand(kind repairKind) *cobra.Command {
	r := &repair{app: a, repairKind: kind}
	cmd := &cobra.Command{
		Use:   string(kind.action) + " --store URL (ID… | filters | --all)",
		Short: kind.short,
		Long:  kind.short + ".\n\n" + kind.long + "\n\nIt counts the messages first, and changes only those that are still as they were.\nIt works in small steps beside running relays, and leaves alone what is in flight.",
	}
	flags := a.storeFlagsOf(cmd)
	filters := addFilterFlags(flags)
	flags.BoolVar(&r.everything, "all", false, "every "+string(kind.all)+" message")
	flags.BoolVar(&r.dryRun, "dry-run", false, "count the messages, and change nothing")
	flags.BoolVarP(&r.approved, "yes", "y", false, "do not ask before deleting")
	flags.Lookup("yes").Hidden = !kind.deletes
	flags.BoolVar(&r.asJSON, "json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		if err := r.pick(filters, ids); err != nil {
			return err
		}
		return a.withSession(cmd, func(s session) error {
			r.session = s
			return r.run(cmd.Context())
		})
	}
	return cmd
}

func (r *repair) pick(filters *filterFlags, ids []string) (err error) {
	if r.filter, err = filters.filter(ids); err != nil {
		return err
	}
	allowed := r.action.AppliesTo()
	switch {
	case len(ids) == 0 && len(filters.given()) == 0 && !r.everything:
		return connect.Misuse("say which messages to %s: give IDs, filters such as --topic and --error, or --all", r.action)
	case len(ids) > 0 && r.everything:
		return connect.Misuse("give IDs or --all, not both")
	case slices.ContainsFunc(r.filter.Statuses, func(s evtoutbox.Status) bool { return !slices.Contains(allowed, s) }):
		return connect.Misuse("for %s, --status must be %s", r.action, oneOf(allowed))
	case len(r.filter.Statuses) > 0:
	case r.everything || r.deletes && len(ids) == 0:
		r.filter.Statuses = []evtoutbox.Status{r.all}
	default:
		r.filter.Statuses = allowed
	}
	return nil
}

func (r *repair) run(ctx context.Context) error {
	r.result = repairResult{Action: r.action, DryRun: r.dryRun, Unchanged: []unchanged{}}
	if len(r.filter.IDs) > 0 {
		return r.runOnIDs(ctx)
	}
	req := evtoutbox.RepairRequest{Action: r.action, Filter: r.filter, Progress: r.progress("Counted", time.Now())}
	counted, err := inspect.Count(ctx, r.admin, req, func(evtoutbox.Record, int) bool { return true })
	if r.dryRun {
		r.result.Changed = counted.Len()
	}
	if err != nil || r.dryRun || counted.Len() == 0 {
		return r.report(err)
	}
	if err := r.confirm(ctx, counted); err != nil {
		return err
	}
	req.Progress = r.progress(r.done, time.Time{})
	result, err := counted.Repair(ctx, r.admin, req)
	r.result.Changed, r.result.Left = result.Done, result.Left
	if err = r.report(err); err == nil && result.Others {
		fmt.Fprintln(r.stderr, "Other messages match now, and were not touched.")
	}
	return err
}

// progress returns a function that reports on long work, two seconds after the last time.
func (a *app) progress(verb string, last time.Time) func(done int) {
	return func(done int) {
		if done >= largestPage && time.Since(last) >= 2*time.Second {
			fmt.Fprintf(a.stderr, "%s %d so far…\n", verb, done)
			last = time.Now()
		}
	}
}

func (r *repair) runOnIDs(ctx context.Context) error {
	var picked []evtoutbox.Record
	if _, _, err := r.eachPage(ctx, evtoutbox.ListRequest{Filter: r.filter}, func(page []evtoutbox.Record) error {
		picked = append(picked, page...)
		return nil
	}); err != nil {
		return err
	}
	counted := inspect.CountedFrom(picked...)
	if r.action != evtoutbox.ActionCancel {
		if err := r.confirm(ctx, counted); err != nil {
			return err
		}
	}
	return r.report(r.applyToEach(ctx, idsOf(picked), counted))
}

// applyToEach goes one by one, in the stored order, to learn what became of each ID.
func (r *repair) applyToEach(ctx context.Context, picked []string, counted inspect.Counted) error {
	req := evtoutbox.RepairRequest{Action: r.action, Filter: r.filter, Only: counted.Has, DryRun: r.dryRun}
	settled, progress := map[string]bool{}, r.progress(r.verb(), time.Time{})
	for _, id := range picked {
		req.Filter.IDs = []string{id}
		done, err := r.admin.Repair(ctx, req)
		if r.result.Changed += done; err != nil {
			return err
		}
		settled[id] = done > 0
		progress(r.result.Changed)
	}
	for _, id := range r.filter.IDs {
		if settled[id] {
			continue
		}
		settled[id] = true
		records, err := r.Outbox.Lookup(ctx, id)
		if err != nil {
			return err
		}
		r.result.Unchanged = append(r.result.Unchanged, unchanged{ID: id, Why: r.whyUnchanged(records)})
	}
	return nil
}

func (r *repair) whyUnchanged(found []evtoutbox.Record) string {
	if len(found) == 0 {
		return "no message has this ID; without retention, one is deleted once it is published"
	}
	switch status := found[0].Status; {
	case status == evtoutbox.StatusProcessing:
		return "it is in flight; try again when that attempt has ended"
	case !slices.Contains(r.action.AppliesTo(), status):
		return fmt.Sprintf("it is %s, and %s applies to one that is %s", status, r.action, oneOf(r.action.AppliesTo()))
	case !r.filter.Matches(found[0]):
		return "it does not match the filters"
	case r.action == evtoutbox.ActionReplay && found[0].Topic == evtoutbox.SeenTopic:
		return "its ID was only marked as seen, and no message was kept"
	}
	return "it changed after it was counted; look at it, and try again"
}

// confirm asks before a deletion.
func (r *repair) confirm(ctx context.Context, counted inspect.Counted) error {
	if !r.deletes || r.dryRun || r.approved || counted.Len() == 0 {
		return nil
	}
	what := display.Count(counted.Len(), "undelivered message")
	if !r.process.StdinIsTerminal {
		return connect.Misuse("this would delete %s for good, and there is no terminal to ask on; add --yes", what)
	}
	counted.AwaitUnique(ctx)
	fmt.Fprintf(r.stderr, "Delete %s from %q in %s, for good? [y/N] ", what, r.Table, r.Name)
	answer, err := interruptible(ctx, func() (string, error) { return bufio.NewReader(r.process.Stdin).ReadString('\n') })
	if answer = strings.ToLower(strings.TrimSpace(answer)); err != nil || answer != "y" && answer != "yes" {
		return errors.New("nothing was deleted")
	}
	return nil
}

// report prints what was done, even if the work was cut short.
func (r *repair) report(failure error) (err error) {
	if r.asJSON {
		err = display.WriteJSON(r.stdout, r.result)
	} else {
		_, err = fmt.Fprint(r.stdout, r.resultText())
	}
	switch {
	case failure != nil && r.action == evtoutbox.ActionReplay && !r.dryRun && r.result.Changed > 0:
		return fmt.Errorf("%w; the same command would send those again too, so narrow it to the rest with --since or by IDs", failure)
	case failure != nil:
		return fmt.Errorf("%w; run the same command again for the rest", failure)
	case err == nil && len(r.result.Unchanged) > 0:
		return fmt.Errorf("could not %s %s", r.action, display.Count(len(r.result.Unchanged), "ID"))
	}
	return err
}

func (r *repair) verb() string {
	if r.dryRun {
		return "Would " + string(r.action)
	}
	return r.done
}

func (r *repair) resultText() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s.\n", r.verb(), display.Count(r.result.Changed, "message"))
	if r.result.Left > 0 {
		fmt.Fprintf(&text, "Left %d that had changed since the count.\n", r.result.Left)
	} else if r.result.Changed == 0 && len(r.filter.IDs) == 0 {
		fmt.Fprintf(&text, "It looked among those that are %s.\n", oneOf(r.filter.Statuses))
	}
	for _, u := range r.result.Unchanged {
		fmt.Fprintf(&text, "Not changed: %s: %s.\n", display.Text(u.ID), u.Why)
	}
	return text.String()
}
