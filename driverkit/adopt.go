package driverkit

import "context"

// Adopter forwards each row that is inserted in another table to the outbox, in its writer's
// transaction. It is for the command adopt. No method changes anything.
type Adopter interface {
	// Tables lists the tables that the login can see, but not the system's.
	Tables(ctx context.Context) ([]Table, error)

	// Columns lists a table's columns, in order.
	Columns(ctx context.Context, table Table) ([]Column, error)

	// Plan checks all that it can, and returns the change that starts the forwarding, or that
	// replaces how a table is forwarded. Writers must need no new privilege, and no value in
	// a row may fail their insert: a row that cannot be a valid message is stored so that it is abandoned.
	Plan(ctx context.Context, adoption Adoption) (*Change, error)

	// PlanUndo returns the change that ends the forwarding, or nil if there is none.
	PlanUndo(ctx context.Context, table Table) (*Change, error)
}

// Table is a table in the outbox's database, or on MySQL its server.
type Table struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	Database, Schema, Name string

	// Default says that the table can be named without its schema.
	Default bool

	// Ours says that evtoutbox made it.
	Ours bool

	// IsOutbox says that it has the outbox's name, whoever made it.
	IsOutbox bool

	// Root is the [Table.String] of the table that this is a partition of, if any.
	Root string
}

// String returns the schema and the name, unquoted.
func (t Table) String() string { return t.Schema + "." + t.Name }

// Column describes a column as the catalog does.
type Column struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	Name string

	// Type is in the database's own words.
	Type string
	Kind ColumnKind

	Nullable, Generated, InPrimaryKey bool

	// Default is nil if there is none.
	Default             *string
	DefaultIsExpression bool
}

// ColumnKind groups the types that adopt tells apart.
type ColumnKind int

// The kinds of column.
const (
	OtherColumn ColumnKind = iota
	BinaryColumn
	BooleanColumn
	NumberColumn
	TimeColumn
)

// Value is a column, and how its value becomes bytes. With no name it is always NULL.
type Value struct {
	Column

	Form Form
}

// Form says how a value becomes bytes. No session's settings may change the result.
type Form int

// The forms.
const (
	AsText   Form = iota // As the database prints it, in UTF-8.
	AsBytes              // A binary column as it is.
	AsMicros             // Microseconds since 1970, in decimal. A time with no zone is in UTC.
	AsName               // As text, but without the padding of a char(n), and a binary(16) as a UUID.
)

// FitsInHex is a regular expression for the lower-case hex of a valid ID, topic or key of any
// length. In hex, no character set or collation has a say.
const FitsInHex = "^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$"

// Adoption says how a table's rows become messages. It has either HandMade or Raw.
type Adoption struct {
	Table   Table
	Columns []Column

	// The message's ID is IDPrefix and ID. If that is NULL, the outbox makes one.
	IDPrefix string
	ID       Value

	// The topic is TopicPrefix, Topic if that has a name, and TopicSuffix.
	TopicPrefix, TopicSuffix string
	Topic                    Value

	Key, Payload Value

	HandMade *HandMade
	Raw      *RawRows

	// OnlyScript says that the change will not be applied, so the login's privileges do not matter.
	OnlyScript bool
}

// HandMade is a table that a relay of the user's own has polled. Its unsent rows are forwarded
// too, before any later row. A row with a NULL payload or a stored ID cannot be carried.
type HandMade struct {
	// Headers holds a JSON object.
	Headers Value

	// Order sorts the unsent rows.
	Order []Column

	// Sent tells which rows were sent, and is set in those that are forwarded. If it has no
	// name, every row is unsent, and is deleted in place of that.
	Sent Column

	// SentValues and UnsentValues are all that a column of statuses may hold, but for NULL, which
	// is unsent. A forwarded row gets the first. Without them, NULL, false and 0 are unsent.
	SentValues, UnsentValues []string
}

// RawRows has columns copied as they are, for a transport to convert. A release that cannot
// do that must be kept from claiming them.
//
// An ID that is not valid, or is stored, is left to the outbox. A key that is not valid, or is
// [AsBytes], becomes "sha256-" and its SHA-256 in hex. A NULL payload is empty.
type RawRows struct {
	// SettingsHeader is the name of a header whose value is Settings.
	SettingsHeader, Settings string

	// ColumnsHeader is the name of a header whose entries are joined by commas: "-" if the payload
	// is NULL and otherwise "+", and then for each of Values "-" or its base64.
	ColumnsHeader string
	Values        []Value

	// Unroutable replaces a topic that is NULL or not valid.
	Unroutable string
}

// Change is what adopt prints or runs.
type Change struct {
	// Script does what Apply does, in the database's own client.
	Script string

	// InsertOrder says that messages are ordered by their inserts and not by their commits, so
	// that writers must lock the business row first.
	InsertOrder bool

	// Apply may be repeated after any failure, and holds writers up only for moments.
	Apply func(ctx context.Context) (Applied, error)
}

// Applied is the result of a [Change].
type Applied struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Copied counts the unsent rows that were forwarded.
	Copied int

	// Position is a place in the database's log after the change, if the login may read it.
	Position string
}
