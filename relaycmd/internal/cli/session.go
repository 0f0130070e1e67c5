package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// target returns the one outbox that the command's flags, variables and file name.
func (a *app) target(cmd *cobra.Command) (*config.Outbox, error) {
	loader, err := config.NewLoader(cmd.Flags(), a.connect.Drivers, a.getenv)
	if err != nil {
		return nil, err
	}
	entry, err := loader.Store()
	if err != nil || !picksTenant(cmd) {
		return entry, err
	}
	found, err := entry.Expand(cmd.Context(), a.connect)
	if err != nil {
		return nil, err
	}
	return found[0], nil
}

func picksTenant(cmd *cobra.Command) bool {
	return strings.Contains(cmd.Flags().Lookup("outbox").Value.String(), ":")
}

// entries returns the command's entries if they stand for several outboxes, and otherwise none.
func (a *app) entries(cmd *cobra.Command) ([]*config.Outbox, error) {
	loader, err := config.NewLoader(cmd.Flags(), a.connect.Drivers, a.getenv)
	if err != nil || picksTenant(cmd) {
		return nil, err
	}
	entries, err := loader.Stores()
	if err != nil || len(entries) > 1 {
		return entries, err
	}
	if isPattern, err := entries[0].HasPattern(a.connect); err != nil || !isPattern {
		return nil, err
	}
	return entries, nil
}

// outboxesAtOnce bounds the connections of a command on many outboxes.
const outboxesAtOnce = 4

// eachOutbox visits a few outboxes at a time. A visit returns the store that it opened, if any.
// That is closed after the next visit, so that a client which they share stays open.
func eachOutbox(ctx context.Context, all []*config.Outbox, visit func(i int, o *config.Outbox) *connect.Store) {
	var workers sync.WaitGroup
	turns := make(chan int)
	for range outboxesAtOnce {
		workers.Go(func() {
			closeLast := func() {}
			for i := range turns {
				if store := visit(i, all[i]); store != nil {
					closeLast()
					closeLast = store.Close
				}
			}
			closeLast()
		})
	}
	for i := 0; i < len(all) && ctx.Err() == nil; i++ {
		turns <- i
	}
	close(turns)
	workers.Wait()
}

// session is an open outbox or inbox.
type session struct {
	*connect.Store

	admin   *evtoutbox.Admin
	command commandLine
}

// withSession opens the command's outbox or inbox for the length of the work.
func (a *app) withSession(cmd *cobra.Command, work func(session) error) error {
	target, err := a.target(cmd)
	if err != nil {
		return err
	}
	open, err := a.openSession(cmd.Context(), target, a.commandLineOf(cmd, sameShell))
	if err != nil {
		return err
	}
	defer open.Close()
	return work(open)
}

// withTables is withSession, and gives the tables that the command is about.
func (a *app) withTables(cmd *cobra.Command, work func(session, []inspect.Table) error) error {
	only, err := subscriptionOf(cmd)
	if err != nil {
		return err
	}
	return a.withSession(cmd, func(s session) error {
		tables, err := s.tables(cmd.Context(), only)
		if err != nil {
			return err
		}
		return work(s, tables)
	})
}

func subscriptionOf(cmd *cobra.Command) (string, error) {
	flag := cmd.Flags().Lookup("subscription")
	if flag.Changed && flag.Value.String() == "" {
		// A script's unset variable must not widen what a command changes.
		return "", connect.Misuse("--subscription is empty, which would mean all of them; give a name, or leave it out")
	}
	return flag.Value.String(), nil
}

func (a *app) openSession(ctx context.Context, target *config.Outbox, command commandLine) (session, error) {
	store, err := a.connect.OpenExisting(ctx, target.Store)
	if err != nil {
		return session{}, err
	}
	admin, err := a.newAdmin(store)
	if err != nil {
		store.Close()
		return session{}, err
	}
	return session{Store: store, admin: admin, command: command}, nil
}

// newAdmin logs only the record of each deletion, since the command prints its own result.
func (a *app) newAdmin(store *connect.Store) (*evtoutbox.Admin, error) {
	return evtoutbox.NewAdmin(store.Outbox, evtoutbox.AdminConfig{Logger: a.newLog("text", slog.LevelWarn)})
}

// tables returns the outbox and its queues, or only the queue of that name.
func (s session) tables(ctx context.Context, only string) ([]inspect.Table, error) {
	all, err := inspect.Tables(ctx, s.admin)
	if err != nil || only == "" {
		return all, err
	}
	var names []string
	for _, queue := range all[1:] {
		names = append(names, queue.Name)
	}
	if i := slices.Index(names, only); i >= 0 {
		return all[i+1 : i+2], nil
	} else if len(names) == 0 {
		return nil, connect.Misuse("%q in %s has no subscriptions", s.Table, s.Name)
	}
	return nil, connect.Misuse("the subscription must be %s%s", oneOf(names), spelling.Hint(only, names))
}

// storeOf returns what lies beneath a table's Admin.
func (s session) storeOf(table inspect.Table) (evtoutbox.Store, error) {
	if outbox, ok := evtoutbox.As[evtoutbox.SubscriptionStore](s.Outbox); ok && table.Name != "" {
		return outbox.QueueOf(table.Name)
	}
	return s.Outbox, nil
}

// originalOf turns the stored ID of a later copy into its message's, and leaves any other.
func (s session) originalOf(ctx context.Context, id string) (string, error) {
	if !evtoutbox.IsCopyID(id) {
		return id, nil
	}
	details, err := s.admin.Show(ctx, id)
	if errors.Is(err, evtoutbox.ErrNotFound) {
		return id, nil
	}
	return details.ID, err
}

// hasQueue reports whether what a command prints must say which table it is about.
func hasQueue(tables []inspect.Table) bool { return tables[len(tables)-1].Name != "" }

// whereText says which table a message is in, by the name of its subscription.
func whereText(subscription string) string {
	if subscription == "" {
		return "in the outbox"
	}
	return "for " + subscription
}

// subscriptionTable begins with a column of subscriptions, if they are to be named.
type subscriptionTable struct {
	display.Table

	named bool
}

// outboxCell stands for the outbox in that column. No name has its brackets.
const outboxCell = "(outbox)"

func (t *subscriptionTable) headings(cells ...any) { t.row("SUBSCRIPTION", cells...) }

func (t *subscriptionTable) row(subscription string, cells ...any) {
	if t.named {
		cells = append([]any{cmp.Or(subscription, outboxCell)}, cells...)
	}
	t.Row(cells...)
}

// inTable says which queue an error is about.
func inTable(table inspect.Table, err error) error {
	if err == nil || table.Name == "" {
		return err
	}
	return fmt.Errorf("subscription %s: %w", table.Name, err)
}

// tally counts messages by the name of their subscription, which for the outbox's own is empty.
type tally map[string]int

func (t tally) total() (total int) {
	for _, n := range t {
		total += n
	}
	return total
}

// ofQueues is for JSON. It leaves out the outbox.
func (t tally) ofQueues() tally {
	queues := tally{}
	for name, n := range t {
		if name != "" {
			queues[name] = n
		}
	}
	return queues
}

// text is as in " (1 in the outbox, 2 for partner)". It is empty if there is no queue to tell of.
func (t tally) text(tables []inspect.Table) string {
	var parts []string
	for _, table := range tables {
		if n := t[table.Name]; n > 0 && hasQueue(tables) {
			parts = append(parts, fmt.Sprint(n, " ", whereText(table.Name)))
		}
	}
	return bracketed(parts)
}

func bracketed(parts []string) string {
	if len(parts) == 0 {
		return ""
	}
	return " (" + strings.Join(parts, ", ") + ")"
}
