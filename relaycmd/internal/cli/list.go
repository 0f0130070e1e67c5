package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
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
		Example: "  evtoutbox list --status abandoned --error 'status 422'\n" +
			"  evtoutbox list --key customer-42 --json --payloads > saved.jsonl",
	}
	flags := a.storeFlagsOf(cmd)
	filters := addFilterFlags(flags)
	flags.IntVar(&req.Limit, "limit", 0, "the most messages to list; 0 is all (default: 100, or all with --json)")
	flags.StringVar(&req.After, "after", "", "go on from the `POSITION` that an earlier list gave")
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
		return a.withSession(cmd, func(s session) error {
			write := a.tableWriter()
			if asJSON {
				write = func(page []evtoutbox.Record) error { return a.writeLines(cmd.Context(), s, page, payloads) }
			}
			listed, next, err := s.eachPage(cmd.Context(), req, write)
			switch {
			case next != "":
				fmt.Fprintf(a.stderr, "There are more. Go on with --after %s, or list all with --limit 0.\n", display.Text(next))
			case err == nil && listed == 0 && !asJSON:
				fmt.Fprintln(a.stderr, "No message matches.")
			}
			return err
		})
	}
	return cmd
}

// eachPage visits up to req.Limit messages, or all if that is zero, and returns their
// number and the position of any others.
func (s session) eachPage(ctx context.Context, req evtoutbox.ListRequest, visit func([]evtoutbox.Record) error) (listed int, next string, _ error) {
	for limit := req.Limit; ; {
		if req.Limit = largestPage; limit > 0 {
			req.Limit = min(limit-listed, largestPage)
		}
		page, err := s.admin.List(ctx, req)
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

func (a *app) tableWriter() func([]evtoutbox.Record) error {
	headed := false
	return func(page []evtoutbox.Record) error {
		var table display.Table
		if !headed {
			table.Row("ID", "STATUS", "TOPIC", "KEY", "CREATED", "FAILED", "LAST ERROR")
		}
		headed = true
		for _, r := range page {
			table.Row(r.ID, r.Status, r.Topic, r.Key, timeText(r.CreatedAt), r.Attempts.Failed, display.Clip(r.LastError, errorWidth))
		}
		_, err := fmt.Fprint(a.stdout, &table)
		return err
	}
}

func (a *app) writeLines(ctx context.Context, s session, page []evtoutbox.Record, payloads bool) (err error) {
	for records := range slices.Chunk(page, payloadsAtOnce) {
		if payloads {
			if records, err = s.Outbox.Lookup(ctx, idsOf(records)...); err != nil {
				return err
			}
		}
		for _, r := range records {
			line := jsonOf(r)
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
