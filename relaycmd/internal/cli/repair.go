package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// repairKind is one of the four commands that change messages.
type repairKind struct {
	action evtoutbox.Action
	done   string // The action's past tense.
	short  string

	// all is what --all picks.
	all     evtoutbox.Status
	deletes bool
}

func (a *app) repairCommands() (commands []*cobra.Command) {
	for _, kind := range []repairKind{{
		action: evtoutbox.ActionRetry, done: "Retried", all: evtoutbox.StatusAbandoned,
		short: "Send abandoned or retrying messages again now",
	}, {
		action: evtoutbox.ActionDiscard, done: "Discarded", all: evtoutbox.StatusAbandoned, deletes: true,
		short: "Delete undelivered messages, and unblock their keys",
	}, {
		action: evtoutbox.ActionCancel, done: "Cancelled", all: evtoutbox.StatusScheduled, deletes: true,
		short: "Delete scheduled messages before they are due",
	}, {
		action: evtoutbox.ActionReplay, done: "Replayed", all: evtoutbox.StatusPublished,
		short: "Send published messages again",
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
	scope                    []inspect.Table
	everything, statusGiven  bool
	dryRun, approved, asJSON bool
	changed                  tally
	result                   repairResult
}

type repairResult struct {
	Action    evtoutbox.Action `json:"action"`
	DryRun    bool             `json:"dry_run"`
	Changed   int              `json:"changed"`
	Unchanged []unchanged      `json:"unchanged"`

	// Left is the number of counted messages that changed before the repair reached them.
	Left int `json:"left,omitempty"`

	// Subscriptions has the number changed in each subscription's queue.
	Subscriptions tally `json:"subscriptions,omitempty"`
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
	}
	flags := a.tableFlagsOf(cmd)
	filters := addFilterFlags(flags)
	flagged := flags.StringArray("id", nil, "a message's `ID`; use this flag for an ID that begins with a dash")
	config.OmitVariable(flags, "id") // EVTOUTBOX_ID is for enqueue. Here it would add a message to those that were named.
	flags.BoolVar(&r.everything, "all", false, "select every "+string(kind.all)+" message")
	flags.BoolVar(&r.dryRun, "dry-run", false, "count the messages, and change nothing")
	flags.BoolVarP(&r.approved, "yes", "y", false, "do not ask before deleting")
	flags.Lookup("yes").Hidden = !kind.deletes
	flags.BoolVar(&r.asJSON, "json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		if err := r.pick(filters, append(ids, *flagged...)); err != nil {
			return err
		}
		return a.withTables(cmd, func(s session, tables []inspect.Table) error {
			r.session, r.scope = s, tables
			if err := r.refuseUnclearStar(cmd.Context(), filters.topic); err != nil {
				return err
			}
			if err := r.run(cmd.Context()); err != nil || r.result.Changed+r.result.Left > 0 || r.asJSON {
				return err
			}
			return a.explainNoMatch(cmd.Context(), tables, r.filter)
		})
	}
	return cmd
}

func (r *repair) pick(filters *filterFlags, ids []string) (err error) {
	if r.filter, err = filters.filter(ids); err != nil {
		return err
	}
	allowed := r.action.AppliesTo()
	r.statusGiven = len(r.filter.Statuses) > 0
	switch {
	case len(ids) == 0 && len(filters.given()) == 0 && !r.everything:
		return connect.Misuse("say which messages to %s: give IDs, filters such as --topic and --error, or --all", r.action)
	case len(ids) > 0 && r.everything:
		return connect.Misuse("give IDs or --all, not both")
	case slices.ContainsFunc(r.filter.Statuses, func(s evtoutbox.Status) bool { return !slices.Contains(allowed, s) }):
		return connect.Misuse("for %s, --status must be %s", r.action, oneOf(allowed))
	case r.statusGiven:
	case r.everything || r.deletes && len(ids) == 0:
		r.filter.Statuses = []evtoutbox.Status{r.all}
	default:
		r.filter.Statuses = allowed
	}
	return nil
}

func (r *repair) run(ctx context.Context) error {
	r.result, r.changed = repairResult{Action: r.action, DryRun: r.dryRun, Unchanged: []unchanged{}}, tally{}
	parts, err := r.plan(ctx)
	if err != nil {
		return err
	}
	if len(r.filter.IDs) > 0 {
		return r.runOnIDs(ctx, parts)
	}
	for _, part := range parts {
		part.request.Progress = r.progress("Counted", time.Now())
		part.counted, err = inspect.Count(ctx, part.Admin, part.request, func(evtoutbox.Record, int) bool { return true })
		if r.dryRun {
			r.changed[part.Name] = part.counted.Len()
		}
		if err != nil {
			return r.report(inTable(part.Table, err))
		}
	}
	if r.dryRun {
		return r.report(nil)
	}
	if err := r.confirm(ctx, parts); err != nil {
		return err
	}
	others := false
	for _, part := range parts {
		var result inspect.Result
		if part.counted.Len() > 0 {
			part.request.Progress = r.progress(r.done, time.Time{})
			result, err = part.counted.Repair(ctx, part.Admin, part.request)
		}
		r.changed[part.Name], r.result.Left, others = result.Done, r.result.Left+result.Left, others || result.Others
		if err != nil {
			return r.report(inTable(part.Table, err))
		}
	}
	if err = r.report(nil); err == nil && others {
		fmt.Fprintln(r.stderr, "Other messages match now, and were not touched.")
	}
	return err
}

// progress returns a function that prints how far long work has come, at most every two seconds.
func (a *app) progress(verb string, last time.Time) func(done int) {
	return func(done int) {
		if done >= largestPage && time.Since(last) >= 2*time.Second {
			fmt.Fprintf(a.stderr, "%s %d so far…\n", verb, done)
			last = time.Now()
		}
	}
}

func (r *repair) runOnIDs(ctx context.Context, parts []*tableRepair) error {
	if err := findAll(ctx, parts); err != nil {
		return err
	}
	if err := r.refuseWideDiscard(parts); err != nil {
		return err
	}
	if r.action != evtoutbox.ActionCancel {
		if err := r.confirm(ctx, parts); err != nil {
			return err
		}
	}
	return r.report(r.applyToEach(ctx, parts))
}

// applyToEach goes one by one, in the stored order, to learn what became of each ID.
func (r *repair) applyToEach(ctx context.Context, parts []*tableRepair) error {
	settled, progress := map[string]bool{}, r.progress(r.verb(), time.Time{})
	for _, part := range parts {
		req := evtoutbox.RepairRequest{Action: r.action, Filter: r.filter, Only: part.counted.Has, DryRun: r.dryRun}
		for _, record := range part.picked {
			req.Filter.IDs = []string{record.ID}
			done, err := part.Admin.Repair(ctx, req)
			if r.changed[part.Name] += done; err != nil {
				return inTable(part.Table, err)
			}
			if done > 0 {
				settled[record.ID], settled[inspect.MessageID(part.Name, record.ID)] = true, true
			}
			progress(r.changed.total())
		}
	}
	for _, id := range r.filter.IDs {
		if settled[id] {
			continue
		}
		if len(r.result.Unchanged) == 0 { // Read them again, so that the reasons are up to date.
			if err := findAll(ctx, parts); err != nil {
				return err
			}
		}
		settled[id] = true
		r.result.Unchanged = append(r.result.Unchanged, unchanged{ID: id, Why: r.whyUnchanged(id, parts)})
	}
	return nil
}

// confirm asks before a deletion.
func (r *repair) confirm(ctx context.Context, parts []*tableRepair) error {
	counted := tally{}
	for _, part := range parts {
		counted[part.Name] = part.counted.Len()
	}
	if !r.deletes || r.dryRun || r.approved || counted.total() == 0 {
		return nil
	}
	for _, part := range parts {
		part.counted.AwaitUnique(ctx)
	}
	what := display.Count(counted.total(), "undelivered message") + counted.text(r.scope)
	if r.filter.TopicPattern != "" {
		topics, err := storedTopics(ctx, r.scope, r.filter)
		if err != nil {
			return err
		}
		what += " on every topic that matches " + display.Text(r.filter.TopicPattern) + bracketed(someOf(topics))
	}
	return r.askToDelete(ctx, r.session, what)
}

// report prints what was done, even if the work was cut short.
func (r *repair) report(failure error) (err error) {
	r.result.Changed, r.result.Subscriptions = r.changed.total(), r.changed.ofQueues()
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
	fmt.Fprintf(&text, "%s %s%s.\n", r.verb(), display.Count(r.result.Changed, "message"), r.changed.text(r.scope))
	if r.action == evtoutbox.ActionReplay && r.changed[""] > 0 && hasQueue(r.scope) {
		text.WriteString("Those in the outbox go to every subscription that matches them.\n")
	}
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
