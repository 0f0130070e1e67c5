package debezium

import "github.com/evtoutbox/outbox/transports/kafka/internal/router"

// The headers that mark a message as a row of Debezium's table. The Kafka transport
// consumes them. Other destinations get the message as it is stored.
const (
	SettingsHeader = router.SettingsHeader
	ColumnsHeader  = router.ColumnsHeader
)

// A Column describes one column of the connector's table, as the catalog does.
type Column struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	Name string

	// Type is what format_type gives on PostgreSQL, or "enum" for an enumerated type.
	// On MySQL it is COLUMN_TYPE.
	Type string

	Nullable bool

	// Default is what pg_get_expr gives on PostgreSQL, and COLUMN_DEFAULT on MySQL. It is
	// nil if there is none. Debezium sends the default in place of a NULL.
	Default *string

	// DefaultIsExpression is for MySQL, where EXTRA then has DEFAULT_GENERATED.
	DefaultIsExpression bool

	// Generated is set if the value is computed from other columns.
	Generated bool
}

// A Form says how a trigger turns a column's value into bytes.
type Form int

// The forms.
const (
	// Text is the value as the database prints it, in UTF-8. On PostgreSQL that is
	// concat(value), since a cast would trim a char(n).
	Text Form = iota

	// Bytes is the value of a binary column, as it is.
	Bytes

	// Micros is the microseconds since 1970, in decimal. A timestamp with no zone is
	// read as UTC. PostgreSQL's infinities are "infinity" and "-infinity", and
	// MySQL's zero date counts as NULL.
	Micros
)

// A Field is a column that the trigger reads.
type Field struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	Name string
	Form Form
}

// A Plan says what a trigger writes to the outbox for each inserted row. Updates and deletes
// write nothing. Below, text "fits" if it is a valid message ID, topic or key of 1 to 255
// bytes.
//
// The trigger does not validate rows: the transport abandons any that Debezium would have
// failed on. The trigger stores a row as abandoned only if it is over the outbox's limits,
// which are 32 KiB of headers and 8 MiB in all.
type Plan struct {
	// Settings is the value of [SettingsHeader]. It has only letters, digits and ".-_". Each
	// message carries it, and so is converted with the settings that it was written under.
	Settings string

	// Payload is the message's payload, which is empty for a NULL.
	Payload Field

	// Fields make up [ColumnsHeader], whose entries are joined by commas. The first entry
	// is "-" if the payload is NULL, and otherwise "+". One follows for each field: "-" for
	// NULL, and otherwise the standard base64 of its bytes, padded, on one line.
	Fields []Field

	// ID names the column whose text is the message's ID. The outbox makes an ID instead if
	// ID is empty, or the text is NULL, does not fit, or is already stored. Debezium sends
	// both of two rows with one ID, so neither may be dropped.
	ID string

	// Key is the ordering key. NULL is no key. The key is the field's bytes if its form is
	// not Bytes and they fit, and otherwise "sha256-" and their SHA-256 in lower-case hex.
	Key Field

	// The message's topic is TopicPrefix, the text of the column that Route names, and
	// TopicSuffix. Route is empty if the topic is constant. If the whole is NULL or does
	// not fit, the topic is [Unroutable]. This is the record's topic too, unless the
	// connector has a regular expression of its own, which only the transport applies.
	TopicPrefix, Route, TopicSuffix string
}

// Unroutable is the topic of a message whose row gives it none.
const Unroutable = "debezium.unroutable"
