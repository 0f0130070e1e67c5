package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// handMadeFlags say how a hand-made table's rows become messages.
type handMadeFlags struct {
	topic, idPrefix                              string
	id, topicColumn, key, payload, headers, sent string
	order, sentValues, unsentValues              []string
	deleteSent                                   bool
}

func (h *handMadeFlags) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.StringVar(&h.payload, "payload-column", "", "the `COLUMN` of the payload")
	flags.StringVar(&h.topicColumn, "topic-column", "", "the `COLUMN` of the topic")
	flags.StringVar(&h.topic, "topic", "", "the `TOPIC` of every row; with --topic-column, a * in it is replaced by that column")
	flags.StringVar(&h.key, "key-column", "", "the `COLUMN` of the ordering key (default: no order)")
	flags.StringVar(&h.id, "id-column", "", "the `COLUMN` of the message's ID (default: a new UUID)")
	flags.StringVar(&h.idPrefix, "id-prefix", "", "`TEXT` to put before that ID")
	flags.StringVar(&h.headers, "headers-column", "", "a `COLUMN` with a JSON object of strings")
	flags.StringArrayVar(&h.order, "order-column", nil, "a `COLUMN` that sorts the unsent rows; may be repeated (default: a numeric primary key)")
	flags.StringVar(&h.sent, "sent-column", "", "the `COLUMN` that is NULL, false or 0 until a row is sent, or that has its status")
	flags.StringArrayVar(&h.sentValues, "sent-value", nil, "a `STATUS` of rows that were already sent; may be repeated, and adopt sets the first on rows that it forwards")
	flags.StringArrayVar(&h.unsentValues, "unsent-value", nil, "a `STATUS` of rows to send; may be repeated")
	flags.BoolVar(&h.deleteSent, "delete-sent", false, "in place of --sent-column: every row is unsent, and is deleted once forwarded")
	return flags
}

func refuseColumnFlags(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = cmp.Or(err, connect.Misuse("--%s is for a hand-made table; with --debezium, the connector names the columns", flag.Name))
		}
	})
	return err
}

func (h *handMadeFlags) validate() error {
	sample := evtoutbox.Message{ID: h.idPrefix + "1", Topic: cmp.Or(h.topic, "t")}
	switch {
	case h.payload == "":
		return connect.Misuse("--payload-column is required")
	case h.topic == "" && h.topicColumn == "":
		return connect.Misuse("give the topic as --topic-column, or as --topic if every row has the same")
	case h.topic != "" && (strings.Count(h.topic, "*") > 1 || strings.Contains(h.topic, "*") != (h.topicColumn != "")):
		return connect.Misuse("--topic must have one * if there is a --topic-column, as in shop.*, and otherwise none")
	case h.idPrefix != "" && h.id == "":
		return connect.Misuse("--id-prefix needs --id-column")
	case (h.sent != "") == h.deleteSent:
		return connect.Misuse("say which rows are unsent, by either --sent-column or, if the old relay deletes what it has sent, --delete-sent")
	case (len(h.sentValues) > 0) != (len(h.unsentValues) > 0) || len(h.sentValues) > 0 && h.deleteSent:
		return connect.Misuse("a column of statuses needs all of --sent-column, --sent-value and --unsent-value")
	case slices.ContainsFunc(h.sentValues, func(value string) bool { return slices.Contains(h.unsentValues, value) }):
		return connect.Misuse("a status cannot be both a --sent-value and an --unsent-value")
	}
	if err := sample.Validate(); err != nil {
		return connect.Misuse("--topic or --id-prefix would make every message invalid: %v", err)
	}
	return nil
}

func (h *handMadeFlags) mapTo(a *driverkit.Adoption) (err error) {
	var names []string
	for _, column := range a.Columns {
		names = append(names, column.Name)
	}
	find := func(flag, name string, form driverkit.Form) driverkit.Value {
		if i := slices.Index(names, name); i >= 0 {
			return driverkit.Value{Column: a.Columns[i], Form: form}
		} else if name != "" || flag == "order" {
			err = cmp.Or(err, connect.Misuse("--%s-column is %.64q, which %q lacks%s", flag, name, a.Table, spelling.Hint(name, names)))
		}
		return driverkit.Value{}
	}
	a.IDPrefix, a.ID = h.idPrefix, find("id", h.id, driverkit.AsName)
	a.TopicPrefix, a.TopicSuffix, _ = strings.Cut(h.topic, "*")
	a.Topic, a.Key = find("topic", h.topicColumn, driverkit.AsName), find("key", h.key, driverkit.AsName)
	if a.Payload = find("payload", h.payload, driverkit.AsText); a.Payload.Kind == driverkit.BinaryColumn {
		a.Payload.Form = driverkit.AsBytes
	}
	made := &driverkit.HandMade{
		Headers: find("headers", h.headers, driverkit.AsName), Sent: find("sent", h.sent, driverkit.AsText).Column, SentValues: h.sentValues, UnsentValues: h.unsentValues,
	}
	for _, name := range h.order {
		made.Order = append(made.Order, find("order", name, driverkit.AsText).Column)
	}
	key := slices.DeleteFunc(slices.Clone(a.Columns), func(c driverkit.Column) bool { return !c.InPrimaryKey })
	if len(key) == 1 && key[0].Kind == driverkit.NumberColumn {
		made.Order = append(made.Order, key[0])
	}
	a.HandMade = made
	switch sent := made.Sent; {
	case err != nil:
		return err
	case len(made.Order) == 0:
		return connect.Misuse("%q has no numeric primary key; give the order of its unsent rows as --order-column", a.Table)
	case sent.Name == "":
	case sent.Generated || sent.InPrimaryKey && len(key) == 1 || slices.Contains([]string{h.id, h.topicColumn, h.key, h.payload, h.headers}, sent.Name):
		return connect.Misuse("--sent-column must be one that adopt can set, and %q is generated or has another use", sent.Name)
	case sent.Kind == driverkit.TimeColumn && (!sent.Nullable || len(h.sentValues) > 0):
		return connect.Misuse("--sent-column is a time, so it must be NULL in unsent rows, and takes no --sent-value")
	case len(h.sentValues) == 0 && (sent.Kind == driverkit.OtherColumn || sent.Kind == driverkit.BinaryColumn):
		return connect.Misuse("--sent-column is of the type %.64q; give its statuses as --sent-value and --unsent-value", sent.Type)
	}
	return nil
}
