package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
	"github.com/evtoutbox/outbox/relaycmd/internal/migrationfiles"
	"github.com/evtoutbox/outbox/storekit"
)

// migration is one run of migrate.
type migration struct {
	*app

	onlyPrint, inbox bool
	from             int

	// format and dir are for the files of a migration tool.
	format, dir string

	// kindGiven says that --inbox was set, to true or false.
	kindGiven bool

	// hasFile says that there is a file, which should name every subscription.
	hasFile bool
}

func (a *app) migrateCommand() *cobra.Command {
	m := &migration{app: a}
	cmd := &cobra.Command{
		Use:   "migrate (--store URL | --config FILE)",
		Short: "Create an outbox or inbox, or bring it up to date",
		Args:  noArguments,
	}
	flags := a.storeFlagsOf(cmd)
	flags.BoolVar(&m.inbox, "inbox", false, "create an inbox in place of an outbox; its default name is inbox")
	flags.BoolVar(&m.onlyPrint, "print", false, "print the script, and change nothing")
	flags.IntVar(&m.from, "from", 0, "with --print, only the steps after this `VERSION` of the stored format")
	flags.StringVar(&m.format, "format", "", "with --print, write files for this `TOOL`: "+oneOf(migrationfiles.Names()))
	flags.StringVar(&m.dir, "dir", "", "with --format, the `DIRECTORY` of that tool's migrations")
	config.OmitVariable(flags, "from")
	config.OmitVariable(flags, "format")
	config.OmitVariable(flags, "dir") // A script may have EVTOUTBOX_DIR for where the binary is.
	flags.Bool("no-notify", false, "leave out or drop the store's wake-up trigger, as for producers that use PREPARE TRANSACTION")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := m.checkPrintFlags(flags); err != nil {
			return err
		}
		m.kindGiven, m.hasFile = flags.Changed("inbox"), flags.Lookup("config").Value.String() != ""
		if !m.onlyPrint { // A script is for one database.
			if entries, err := a.entries(cmd); err != nil {
				return err
			} else if entries != nil {
				return m.applyToAll(cmd, entries)
			}
		}
		target, err := a.target(cmd)
		if err != nil {
			return err
		}
		if target.Store.Inbox = m.inbox; m.inbox {
			target.Subscriptions = nil // They are the outbox's.
		}
		if m.onlyPrint {
			return m.print(target)
		}
		var report strings.Builder
		store, failure := m.apply(cmd.Context(), target, a.commandLineOf(cmd, sameShell), &report)
		if store != nil {
			store.Close()
		}
		_, err = fmt.Fprint(m.stdout, report.String())
		return errors.Join(failure, err)
	}
	return cmd
}

// applyToAll goes on past an outbox that fails.
func (m *migration) applyToAll(cmd *cobra.Command, entries []*config.Outbox) error {
	ctx := cmd.Context()
	for _, entry := range entries {
		if entry.Store.Inbox = m.inbox; m.inbox {
			entry.Subscriptions = nil
		}
	}
	all, notFound := config.Expand(ctx, m.connect, entries)
	if len(all) == 0 && notFound == nil {
		fmt.Fprintln(m.stderr, "The pattern finds no tenant, so there is nothing to do.")
	}
	var (
		mu        sync.Mutex
		done      int
		unwritten error
	)
	command := m.commandLineOf(cmd, sameShell)
	eachOutbox(ctx, all, func(_ int, o *config.Outbox) *connect.Store {
		var report strings.Builder
		store, err := m.apply(ctx, o, command.with("--outbox", o.Name), &report)
		mu.Lock()
		defer mu.Unlock()
		for line := range strings.Lines(report.String()) {
			_, unwritten = fmt.Fprint(m.stdout, o.Name, ": ", line)
		}
		if err != nil {
			fmt.Fprintf(m.stderr, "evtoutbox: outbox %s: %s\n", o.Name, evtoutbox.CleanErrorText(err.Error()))
		} else {
			done++
		}
		return store
	})
	if done < len(all) {
		return joined(fmt.Errorf("%d of %d outboxes were not migrated; fix the cause, and run the same command again", len(all)-done, len(all)), notFound)
	}
	return joined(notFound, unwritten)
}

// apply returns the store if it could be opened, even with an error.
func (m *migration) apply(ctx context.Context, target *config.Outbox, command commandLine, report *strings.Builder) (*connect.Store, error) {
	store, err := m.connect.OpenStore(target.Store, connect.Create)
	if err != nil {
		return nil, err
	}
	err = store.Migrate(ctx)
	if errors.Is(err, evtoutbox.ErrSetup) && !m.kindGiven && !target.Store.Inbox {
		// An outbox refuses an inbox's tables before it changes anything.
		if target.Store.Inbox, _ = store.IsInbox(ctx); target.Store.Inbox {
			defer store.Close()
			target.Store.Table = store.Table
			return m.apply(ctx, target, command, report)
		}
	}
	if err != nil {
		return store, err
	}
	kind := storekit.KindOutbox
	if target.Store.Inbox {
		kind = storekit.KindInbox
	}
	fmt.Fprintf(report, "The %s %q in %s is up to date.\n", kind, store.Table, store.Name)
	_, canSubscribe := evtoutbox.As[evtoutbox.SubscriptionStore](store.Outbox)
	if target.Store.Inbox || !m.hasFile || !canSubscribe && len(target.Subscriptions) == 0 {
		return store, nil
	}
	admin, err := m.newAdmin(store)
	if err != nil {
		return store, err
	}
	return store, subscribeAll(ctx, admin, target.Subscriptions, command, report)
}

func subscribeAll(ctx context.Context, admin *evtoutbox.Admin, wanted []*config.Subscription, command commandLine, report *strings.Builder) error {
	stored, err := admin.Subscriptions(ctx)
	if err != nil {
		return err
	}
	before := map[string]evtoutbox.Subscription{}
	for _, sub := range stored {
		before[sub.Name] = sub
	}
	// Subscriptions that lose topics are changed last, so that a topic that moves from one to another always has one.
	var first, last []evtoutbox.Subscription
	for _, sub := range wanted {
		if old, known := before[sub.Name]; known && !sub.Stored().Matches(old.Topic) {
			last = append(last, sub.Stored())
		} else {
			first = append(first, sub.Stored())
		}
	}
	for _, sub := range slices.Concat(first, last) {
		if err := admin.Subscribe(ctx, sub); err != nil {
			return fmt.Errorf("subscription %s: %w", sub.Name, err)
		}
		switch old, known := before[sub.Name]; {
		case !known:
			fmt.Fprintf(report, "Added the subscription %s, for %q.\n", sub.Name, sub.Topic)
		case old != sub:
			fmt.Fprintf(report, "Changed the subscription %s from %q to %q.\n", sub.Name, old.Topic, sub.Topic)
		default:
			fmt.Fprintf(report, "The subscription %s is up to date.\n", sub.Name)
		}
		if slices.Contains(last, sub) {
			if err := reportStranded(ctx, admin, sub, command, report); err != nil {
				return fmt.Errorf("subscription %s: %w", sub.Name, err)
			}
		}
		delete(before, sub.Name)
	}
	for _, sub := range stored {
		if _, left := before[sub.Name]; left {
			fmt.Fprintf(report, "The subscription %s is not in the file, and still gets copies. To remove it, run %s.\n", display.Text(sub.Name), command.of("unsubscribe", sub.Name))
		}
	}
	return nil
}

// reportStranded names the copies that a subscription's earlier topic has left in its queue.
func reportStranded(ctx context.Context, admin *evtoutbox.Admin, sub evtoutbox.Subscription, command commandLine, report *strings.Builder) error {
	queue, err := admin.Queue(sub.Name)
	if err != nil {
		return err
	}
	groups, err := queue.Summarize(ctx, evtoutbox.SummarizeRequest{By: evtoutbox.GroupByTopic, Limit: evtoutbox.MaxPerRequest})
	for _, g := range groups {
		if count := sum(g.Counts) - g.ByStatus[evtoutbox.StatusPublished]; count > 0 && !sub.Matches(g.Value) {
			discard := command.with("--subscription", sub.Name).with(inspect.TopicFlag(g.Value), g.Value).of("discard --status pending,retrying,abandoned")
			fmt.Fprintf(report, "It still has %s on %s. Only a relay with the old topic sends those, and they hold their keys. To delete them, run %s.\n",
				display.Count(count, "undelivered message"), display.Text(g.Value), discard)
		}
	}
	return err
}

// joined is [errors.Join] on one line.
func joined(first, second error) error {
	if first == nil || second == nil {
		return errors.Join(first, second)
	}
	return fmt.Errorf("%w; %w", first, second)
}
