package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
	"github.com/evtoutbox/outbox/transports/kafka/debezium"
)

// adopting is one run of adopt.
type adopting struct {
	*app

	from, connectorFile        string
	columns                    handMadeFlags
	onlyPrint, undo, lockFirst bool

	// connector is nil for a hand-made table.
	connector *debezium.Connector
	store     *connect.Store
	command   commandLine
}

func (a *app) adoptCommand() *cobra.Command {
	d := &adopting{app: a}
	cmd := &cobra.Command{
		Use:   "adopt --store URL (--debezium FILE | --from TABLE)",
		Short: "Take over Debezium's outbox table, or a hand-made one",
		Args:  noArguments,
	}
	flags := config.NewFlagSet()
	flags.StringVar(&d.connectorFile, "debezium", "", "the `FILE` of a Debezium connector's configuration, as JSON or properties")
	flags.StringVar(&d.from, "from", "", "the `TABLE` to adopt, or SCHEMA.TABLE (default: every table that the connector captures)")
	columnFlags := d.columns.flags()
	flags.AddFlagSet(columnFlags)
	flags.BoolVar(&d.lockFirst, "writers-lock-first", false, "confirm that writers lock the business row before they insert its event; needed where triggers cannot be deferred")
	flags.BoolVar(&d.onlyPrint, "print", false, "print the SQL, and change nothing")
	flags.BoolVar(&d.undo, "undo", false, "remove the trigger; this needs only --from or --debezium")
	// Variables such as EVTOUTBOX_TOPIC may have been set for another command.
	flags.VisitAll(func(flag *pflag.Flag) { config.OmitVariable(flags, flag.Name) })
	a.storeFlagsOf(cmd).AddFlagSet(flags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		switch {
		case d.connectorFile != "":
			err = cmp.Or(refuseColumnFlags(columnFlags), d.readConnector())
		case d.from == "":
			err = connect.Misuse("give a connector's configuration as --debezium FILE, or a hand-made table as --from TABLE")
		case !d.undo:
			err = d.columns.validate()
		}
		if err != nil {
			return err
		}
		target, err := a.target(cmd)
		if err != nil {
			return err
		}
		if d.store, err = a.connect.OpenStore(target.Store, connect.AsFound); err != nil {
			return err
		}
		defer d.store.Close()
		d.command = a.commandLineOf(cmd, sameShell)
		return d.run(cmd.Context())
	}
	return cmd
}

func (d *adopting) run(ctx context.Context) error {
	tables, err := d.findTables(ctx)
	if err != nil {
		return err
	}
	changes := make([]*driverkit.Change, len(tables))
	for i, table := range tables {
		if changes[i], err = d.plan(ctx, table); err != nil {
			return err
		}
	}
	if !d.lockFirst && slices.ContainsFunc(changes, func(c *driverkit.Change) bool { return c != nil && c.InsertOrder }) {
		if err := d.confirmLocking(ctx); err != nil {
			return err
		}
	}
	var last driverkit.Applied
	for i, change := range changes {
		name := display.Text(tables[i].String())
		switch {
		case change == nil:
			fmt.Fprintf(d.stderr, "%s is not forwarded, so there is nothing to undo.\n", name)
		case d.onlyPrint:
			_, err = fmt.Fprint(d.stdout, change.Script)
		default:
			last, err = change.Apply(ctx)
			err = d.report(name, last, err)
		}
		if err != nil {
			return err
		}
	}
	if d.connector != nil && !d.undo {
		d.explainCutOver(last.Position)
	}
	return nil
}

func (d *adopting) findTables(ctx context.Context) ([]driverkit.Table, error) {
	adopter := d.store.Opened.Adopter
	if adopter == nil {
		return nil, fmt.Errorf("%w: the driver for %s cannot adopt a table", errors.ErrUnsupported, d.store.Driver.Name)
	}
	isInbox, unusable := d.store.IsInbox(ctx)
	all, err := adopter.Tables(ctx)
	if err != nil {
		return nil, cmp.Or(unusable, err)
	}
	// Both Debezium's table and ours are called outbox by default.
	if i := slices.IndexFunc(all, func(t driverkit.Table) bool { return t.IsOutbox && !t.Ours }); i >= 0 {
		return nil, connect.Misuse("%q was not made by evtoutbox, so its own outbox needs another name; run %s, and give adopt and relay the same --table",
			all[i], d.command.with("--table", "evtoutbox").of("migrate"))
	}
	switch {
	case unusable != nil:
		return nil, unusable
	case isInbox:
		return nil, connect.Misuse("%q is an inbox; give an outbox's name as --table", d.store.Table)
	case d.store.IsOutdated(ctx):
		return nil, fmt.Errorf("%q has an older format; run %s first", d.store.Table, d.command.of("migrate"))
	}
	var tables []driverkit.Table
	if d.connector != nil {
		if tables, err = d.captured(all); err != nil || d.from == "" {
			return tables, err
		}
	}
	table, err := d.named(all)
	if err == nil && d.connector != nil && !slices.ContainsFunc(tables, func(t driverkit.Table) bool { return t.String() == table.String() }) {
		err = connect.Misuse("the connector does not capture %q", table)
	}
	return []driverkit.Table{table}, err
}

// named looks --from up in the catalog, so that a name needs no quotes and may have dots.
func (d *adopting) named(all []driverkit.Table) (driverkit.Table, error) {
	var names []string
	for _, table := range all {
		name := table.String()
		if table.Default && name != d.from {
			name = table.Name
		}
		switch names = append(names, name); {
		case name != d.from:
		case table.Ours:
			return table, connect.Misuse("%q is evtoutbox's own; --from names the table that your writers fill, and --table the outbox", table)
		default:
			return table, nil
		}
	}
	return driverkit.Table{}, connect.Misuse("this login sees no table %.128q in %s%s", d.from, d.store.Name, spelling.Hint(d.from, names))
}

func (d *adopting) plan(ctx context.Context, table driverkit.Table) (*driverkit.Change, error) {
	adopter := d.store.Opened.Adopter
	if d.undo {
		return adopter.PlanUndo(ctx, table)
	}
	columns, err := adopter.Columns(ctx, table)
	if err != nil {
		return nil, err
	}
	// The script may be printed to a terminal, which would act on control characters.
	for _, column := range columns {
		if name := table.String() + "." + column.Name; display.Text(name) != name {
			return nil, fmt.Errorf("the name %q has a control character; rename it", name)
		}
	}
	adoption := driverkit.Adoption{Table: table, Columns: columns, OnlyScript: d.onlyPrint}
	if d.connector != nil {
		err = d.mapConnector(&adoption)
	} else {
		err = d.columns.mapTo(&adoption)
	}
	if err != nil {
		return nil, err
	}
	return adopter.Plan(ctx, adoption)
}

func (d *adopting) confirmLocking(ctx context.Context) error {
	why := d.store.Driver.Name + " has no deferred triggers, so a key's events are ordered by their inserts, not their commits. " +
		"Each writer must lock or update the business row before it inserts the event; Hibernate does that only if it is flushed first"
	switch {
	case d.onlyPrint:
		fmt.Fprintf(d.stderr, "%s.\n", why)
	case !d.process.StdinIsTerminal:
		return connect.Misuse("%s. If yours do, add --writers-lock-first", why)
	case !d.agrees(ctx, why+".\nDo all your writers lock first?"):
		return errors.New("nothing was changed")
	}
	return nil
}

func (d *adopting) report(table string, applied driverkit.Applied, failure error) error {
	var text strings.Builder
	if applied.Copied > 0 {
		fmt.Fprintf(&text, "Copied %s of %s.\n", display.Count(applied.Copied, "unsent row"), table)
	}
	switch {
	case failure != nil:
		failure = fmt.Errorf("%s: %w; it is safe to run adopt again", table, failure)
	case d.undo:
		fmt.Fprintf(&text, "New rows of %s are no longer forwarded. Let a relay send what is left in %q.\n", table, d.store.Table)
	default:
		fmt.Fprintf(&text, "New rows of %s are forwarded to %q.\n", table, d.store.Table)
	}
	_, err := fmt.Fprint(d.stdout, text.String())
	return cmp.Or(failure, err)
}
