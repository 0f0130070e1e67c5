package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

const (
	largestPage = 1000
	tableRows   = 100

	// payloadsAtOnce bounds memory, since each may be 8 MiB.
	payloadsAtOnce = 20
)

func (a *app) listCommand() *cobra.Command {
	var (
		req              evtoutbox.ListRequest
		asJSON, payloads bool
	)
	cmd := &cobra.Command{
		Use:   "list --store URL [ID… | filters]",
		Short: "List messages, oldest first",
	}
	flags := a.tableFlagsOf(cmd)
	filters := addFilterFlags(flags)
	flags.IntVar(&req.Limit, "limit", 0, "the most messages to list; 0 is all (default: 100, or all with --json)")
	flags.StringVar(&req.After, "after", "", "continue from the `POSITION` that an earlier list printed")
	flags.BoolVar(&asJSON, "json", false, "print a line of JSON for each message")
	flags.BoolVar(&payloads, "payloads", false, "with --json, include the payloads")

	cmd.RunE = func(cmd *cobra.Command, ids []string) (err error) {
		switch req.Filter, err = filters.filter(ids); {
		case err != nil:
			return err
		case req.Limit < 0:
			return connect.Misuse("--limit is %d; give at least 1, or 0 for all", req.Limit)
		case payloads && !asJSON:
			return connect.Misuse("--payloads needs --json; for one payload, use `evtoutbox show`")
		case !asJSON && !flags.Changed("limit"):
			req.Limit = tableRows
		}
		return a.withTables(cmd, func(s session, tables []inspect.Table) error {
			write := a.tableWriter(hasQueue(tables))
			if asJSON {
				write = func(table inspect.Table, page []evtoutbox.Record) error {
					return a.writeLines(cmd.Context(), s, table, page, payloads)
				}
			}
			listed, next, err := listTables(cmd.Context(), tables, req, write)
			switch {
			case next != "":
				fmt.Fprintf(a.stderr, "There are more. Go on with --after %s, or list all with --limit 0.\n", inspect.ShellWord(display.Text(next)))
			case err == nil && listed == 0 && !asJSON:
				fmt.Fprintln(a.stderr, "No message matches.")
				return a.explainNoMatch(cmd.Context(), tables, req.Filter)
			}
			return err
		})
	}
	return cmd
}

// queueMark ends the name of a subscription in a position.
const queueMark = "::"

// listTables calls eachPage on each table in turn.
func listTables(ctx context.Context, tables []inspect.Table, req evtoutbox.ListRequest, visit func(inspect.Table, []evtoutbox.Record) error) (listed int, next string, err error) {
	if name, position, inQueue := strings.Cut(req.After, queueMark); req.After != "" && (inQueue && hasQueue(tables) || tables[0].Name != "") {
		i := slices.IndexFunc(tables, func(t inspect.Table) bool { return t.Name == name })
		if i < 0 {
			return 0, "", connect.Misuse("--after is not a position in this list; give the one that the same command printed")
		}
		tables, req.After = tables[i:], position
	}
	for _, table := range tables {
		own := evtoutbox.ListRequest{After: req.After}
		if own.Filter, err = table.WithCopies(ctx, req.Filter); err != nil {
			return listed, "", inTable(table, err)
		}
		full, write := req.Limit > 0 && listed >= req.Limit, func(page []evtoutbox.Record) error { return visit(table, page) }
		if own.Limit = max(req.Limit-listed, 0); full { // Only find out whether there are more.
			own.Limit, write = 1, func([]evtoutbox.Record) error { return nil }
		}
		n, position, err := eachPage(ctx, table.Admin, own, write)
		switch {
		case err != nil:
			return listed + n, "", inTable(table, err)
		case full && n > 0:
			return listed, table.Name + queueMark, nil
		case position != "" && table.Name != "":
			return listed + n, table.Name + queueMark + position, nil
		case position != "":
			return listed + n, position, nil
		}
		listed, req.After = listed+n, ""
	}
	return listed, "", nil
}

// eachRecord visits all that the filter picks.
func eachRecord(ctx context.Context, admin *evtoutbox.Admin, filter evtoutbox.Filter, visit func(evtoutbox.Record)) error {
	_, _, err := eachPage(ctx, admin, evtoutbox.ListRequest{Filter: filter}, func(page []evtoutbox.Record) error {
		for _, r := range page {
			visit(r)
		}
		return nil
	})
	return err
}

// eachPage visits up to req.Limit messages, or all if that is zero, and returns their
// number and the position of any others.
func eachPage(ctx context.Context, admin *evtoutbox.Admin, req evtoutbox.ListRequest, visit func([]evtoutbox.Record) error) (listed int, next string, _ error) {
	for limit := req.Limit; ; {
		if req.Limit = largestPage; limit > 0 {
			req.Limit = min(limit-listed, largestPage)
		}
		page, err := admin.List(ctx, req)
		if err == nil && len(page.Records) > 0 {
			err = visit(page.Records)
		}
		if err != nil {
			return listed, "", err
		}
		if listed += len(page.Records); page.Next == "" || limit > 0 && listed >= limit {
			return listed, page.Next, nil
		}
		req.After = page.Next
	}
}

func (a *app) tableWriter(named bool) func(inspect.Table, []evtoutbox.Record) error {
	headed := false
	return func(from inspect.Table, page []evtoutbox.Record) error {
		table := subscriptionTable{named: named}
		// Columns are lined up for one page, so each subscription gets its own headings.
		if !headed || named {
			table.headings("ID", "STATUS", "TOPIC", "KEY", "CREATED", "FAILED", "LAST ERROR")
		}
		headed = true
		for _, r := range page {
			table.row(from.Name, r.ID, r.Status, r.Topic, r.Key, timeText(r.CreatedAt), r.Attempts.Failed, display.Clip(r.LastError, errorWidth))
		}
		_, err := fmt.Fprint(a.stdout, &table)
		return err
	}
}

func (a *app) writeLines(ctx context.Context, s session, from inspect.Table, page []evtoutbox.Record, payloads bool) error {
	store, err := s.storeOf(from)
	if err != nil {
		return err
	}
	for records := range slices.Chunk(page, payloadsAtOnce) {
		if payloads {
			if records, err = store.Lookup(ctx, idsOf(records)...); err != nil {
				return err
			}
		}
		for _, r := range records {
			line := jsonOf(from.Name, r)
			if payloads {
				line.Payload = display.PayloadOf(r.Payload)
			}
			if err := display.WriteJSON(a.stdout, line); err != nil {
				return err
			}
		}
	}
	return nil
}

func idsOf(records []evtoutbox.Record) []string {
	ids := make([]string, len(records))
	for i, r := range records {
		ids[i] = r.ID
	}
	return ids
}
