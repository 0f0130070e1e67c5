package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
	"github.com/evtoutbox/outbox/transports/kafka/debezium"
)

func (d *adopting) readConnector() error {
	file, err := os.ReadFile(d.connectorFile)
	if err != nil {
		return connect.Misuse("--debezium: %v", err)
	}
	if d.connector, err = debezium.Parse(file); err != nil {
		return d.refuseConnector(err)
	}
	return nil
}

// refuseConnector prints each cause on its own line, since a command's error is only one line.
func (d *adopting) refuseConnector(causes error) error {
	for line := range strings.SplitSeq(causes.Error(), "\n") {
		fmt.Fprintf(d.stderr, "%s: %s\n", display.Text(d.connectorFile), display.Text(line))
	}
	return connect.Misuse("this connector cannot be replaced as it is, and nothing was changed")
}

// captured returns the connector's tables. A partitioned one stands for its partitions, so
// that later ones are forwarded too.
func (d *adopting) captured(all []driverkit.Table) (tables []driverkit.Table, _ error) {
	c := d.connector
	if !slices.Contains(d.store.Driver.Schemes, c.Database) {
		return nil, connect.Misuse("the connector is for %s, and the store is %s", c.Database, d.store.Driver.Name)
	}
	captures := func(t driverkit.Table) bool { return c.Captures(t.Schema, t.Name) }
	// whole says of each partitioned table whether all its rows are captured.
	whole := map[string]bool{}
	for _, table := range all {
		if soFar, seen := whole[table.Root]; table.Root != "" {
			whole[table.Root] = (soFar || !seen) && captures(table)
		}
	}
	for _, table := range all {
		if _, partitioned := whole[table.String()]; partitioned && captures(table) {
			whole[table.String()] = true
		}
	}
	for _, table := range all {
		switch {
		case c.DatabaseName != "" && c.DatabaseName != table.Database:
			return nil, connect.Misuse("the connector reads the database %.64q, and the store is in %q; the outbox must be beside the connector's table", c.DatabaseName, table.Database)
		case table.Ours && captures(table) && !d.undo:
			return nil, connect.Misuse("the connector's table.include.list matches %q, which is evtoutbox's own and would make Debezium fail; "+
				"narrow the list, or give the outbox another name by --table", table)
		case !table.Ours && !whole[table.Root] && (captures(table) || whole[table.String()]):
			tables = append(tables, table)
		}
	}
	if len(tables) == 0 {
		return nil, connect.Misuse("this login sees no table in %s that the connector's table.include.list matches", d.store.Name)
	}
	return tables, nil
}

func (d *adopting) mapConnector(a *driverkit.Adoption) error {
	var columns []debezium.Column
	byName := map[string]driverkit.Column{}
	for _, c := range a.Columns {
		byName[c.Name] = c
		columns = append(columns, debezium.Column{Name: c.Name, Type: c.Type, Nullable: c.Nullable, Default: c.Default, DefaultIsExpression: c.DefaultIsExpression, Generated: c.Generated})
	}
	plan, err := d.connector.Plan(a.Table.Schema, a.Table.Name, columns)
	if err != nil {
		return d.refuseConnector(fmt.Errorf("in %s, %w", a.Table, err))
	}
	if !d.connector.Captures(a.Table.Schema, a.Table.Name) {
		if other, _ := d.connector.Plan(a.Table.Schema, a.Table.Name+"_partition", columns); other.Settings != plan.Settings {
			return connect.Misuse("the connector's records name each partition of %q in their schemas, which one trigger cannot match", a.Table)
		}
	}
	forms := map[debezium.Form]driverkit.Form{debezium.Text: driverkit.AsText, debezium.Bytes: driverkit.AsBytes, debezium.Micros: driverkit.AsMicros}
	value := func(field debezium.Field) driverkit.Value {
		return driverkit.Value{Column: byName[field.Name], Form: forms[field.Form]}
	}
	a.ID, a.Key, a.Payload = value(debezium.Field{Name: plan.ID}), value(plan.Key), value(plan.Payload)
	a.TopicPrefix, a.Topic, a.TopicSuffix = plan.TopicPrefix, value(debezium.Field{Name: plan.Route}), plan.TopicSuffix
	a.Raw = &driverkit.RawRows{SettingsHeader: debezium.SettingsHeader, Settings: plan.Settings, ColumnsHeader: debezium.ColumnsHeader, Unroutable: debezium.Unroutable}
	for _, field := range plan.Fields {
		a.Raw.Values = append(a.Raw.Values, value(field))
	}
	return nil
}

func (d *adopting) explainCutOver(position string) {
	c := d.connector
	for _, note := range c.Notes {
		fmt.Fprintln(d.stderr, note)
	}
	if d.onlyPrint {
		return
	}
	fmt.Fprint(d.stdout, "Earlier rows are Debezium's to send. Start the relay only when Debezium has passed this point")
	switch {
	case position == "":
		fmt.Fprintln(d.stdout, " in the database's log, which this login cannot read.")
	case c.Database == debezium.Postgres && c.Slot != "":
		fmt.Fprintf(d.stdout, ", which is when this is true:\n\n  SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots WHERE slot_name = '%s';\n",
			position, display.Text(strings.ReplaceAll(c.Slot, "'", "''")))
	default:
		fmt.Fprintf(d.stdout, ", as Kafka Connect's GET /connectors/NAME/offsets shows:\n\n  %s\n", display.Text(position))
	}
}
