package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// erasing is one run of erase.
type erasing struct {
	*app
	session

	keys, ids                []string
	dryRun, approved, asJSON bool
}

type eraseResult struct {
	DryRun   bool     `json:"dry_run"`
	Messages int      `json:"messages"`
	Copies   int      `json:"copies"`
	InFlight []string `json:"in_flight"`

	// NotFound has the given IDs or keys that nothing stored had.
	NotFound []string `json:"not_found"`
}

func (a *app) eraseCommand() *cobra.Command {
	e := &erasing{app: a}
	cmd := &cobra.Command{
		Use:   "erase --store URL (--key KEY | ID…)",
		Short: "Delete a person's messages in every status, with their copies",
	}
	flags := a.storeFlagsOf(cmd)
	flags.StringArrayVar(&e.keys, "key", nil, "erase every message with exactly this `KEY`; repeat it for more")
	config.OmitVariable(flags, "key") // EVTOUTBOX_KEY may have been set for enqueue or list.
	flags.BoolVar(&e.dryRun, "dry-run", false, "count the messages, and change nothing")
	flags.BoolVarP(&e.approved, "yes", "y", false, "do not ask before deleting")
	flags.BoolVar(&e.asJSON, "json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		switch e.keys, e.ids = union(e.keys), union(ids); {
		case (len(e.keys) == 0) == (len(e.ids) == 0):
			return connect.Misuse("say what to erase by either --key or IDs")
		case slices.Contains(e.keys, "") || slices.Contains(e.ids, ""):
			return connect.Misuse("a key or an ID is empty")
		}
		return a.withSession(cmd, func(s session) error {
			e.session = s
			return e.run(cmd.Context())
		})
	}
	return cmd
}

func (e *erasing) run(ctx context.Context) (err error) {
	for i, id := range e.ids {
		if e.ids[i], err = e.originalOf(ctx, id); err != nil {
			return err
		}
	}
	e.ids = union(e.ids)
	// Count each key or ID separately, to report those that match nothing.
	counted, err := e.erase(ctx, 1, true)
	if err != nil {
		return err
	}
	if e.dryRun || counted.Messages+counted.Copies == 0 {
		return e.report(counted)
	}
	if !e.approved {
		if err := e.askToDelete(ctx, e.session, counted.what()); err != nil {
			return err
		}
	}
	// The IDs go together, so that those on one key are taken newest first.
	done, failure := e.erase(ctx, max(len(e.ids), 1), false)
	done.NotFound = counted.NotFound
	if err = e.report(done); failure != nil {
		return fmt.Errorf("%w; run the same command again for the rest", failure)
	}
	return err
}

// erase makes a request for each key, and for each run of IDs.
func (e *erasing) erase(ctx context.Context, idsAtOnce int, dryRun bool) (eraseResult, error) {
	var requests []evtoutbox.EraseRequest
	for _, key := range e.keys {
		requests = append(requests, evtoutbox.EraseRequest{Key: key, DryRun: dryRun})
	}
	for ids := range slices.Chunk(e.ids, idsAtOnce) {
		requests = append(requests, evtoutbox.EraseRequest{IDs: ids, DryRun: dryRun})
	}
	result := eraseResult{DryRun: e.dryRun, InFlight: []string{}, NotFound: []string{}}
	for _, req := range requests {
		done, err := e.admin.Erase(ctx, req)
		result.Messages, result.Copies, result.InFlight = result.Messages+done.Messages, result.Copies+done.Copies, append(result.InFlight, done.InFlight...)
		switch {
		case err != nil:
			return result, err
		case done.Messages+done.Copies > 0:
		case req.Key != "":
			result.NotFound = append(result.NotFound, req.Key)
		default:
			result.NotFound = append(result.NotFound, req.IDs...)
		}
	}
	return result, nil
}

func (r eraseResult) what() string {
	what := display.Count(r.Messages, "message")
	switch {
	case r.Copies == 1:
		what += " and 1 copy"
	case r.Copies > 1:
		what += fmt.Sprintf(" and %d copies", r.Copies)
	}
	return what
}

func (e *erasing) report(result eraseResult) error {
	if e.asJSON {
		return display.WriteJSON(e.stdout, result)
	}
	verb := "Erased"
	if e.dryRun {
		verb = "Would erase"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s from %q in %s.\n", verb, result.what(), e.Table, e.Name)
	for _, id := range result.InFlight {
		fmt.Fprintf(&text, "In flight, and may still arrive: %s.\n", display.Text(id))
	}
	for _, given := range result.NotFound {
		fmt.Fprintf(&text, "Nothing is stored for %s.\n", display.Text(given))
	}
	_, err := fmt.Fprint(e.stdout, text.String())
	return err
}
