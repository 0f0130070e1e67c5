package debezium

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/evtoutbox/outbox/transports/kafka/internal/router"
)

var kinds = map[string]map[string]router.Kind{
	Postgres: {
		"text": router.String, "character varying": router.String, "character": router.String, "bpchar": router.String, "citext": router.String,
		"uuid": router.UUID, "json": router.JSON, "jsonb": router.JSON, "enum": router.Enum, "boolean": router.Bool, "bytea": router.Bytes,
		"smallint": router.Int16, "integer": router.Int32, "bigint": router.Int64,
		"timestamp without time zone": router.Micros, "timestamp with time zone": router.Zoned,
	},
	MySQL: {
		"char": router.String, "varchar": router.String, "tinytext": router.String, "text": router.String, "mediumtext": router.String, "longtext": router.String,
		"binary": router.Bytes, "varbinary": router.Bytes, "tinyblob": router.Bytes, "blob": router.Bytes, "mediumblob": router.Bytes, "longblob": router.Bytes,
		"tinyint": router.Int8, "tinyint unsigned": router.Int16, "smallint": router.Int16, "smallint unsigned": router.Int32,
		"mediumint": router.Int32, "mediumint unsigned": router.Int32, "int": router.Int32, "int unsigned": router.Int64,
		"bigint": router.Int64, "bigint unsigned": router.Int64,
		"json": router.MySQLJSON, "enum": router.Enum, "bit": router.Bool, "datetime": router.Micros, "timestamp": router.Zoned,
	},
}

var (
	binaryKinds = map[string]router.Kind{"bytes": router.Bytes, "base64": router.Base64, "base64-url-safe": router.Base64URL, "hex": router.Hex}
	modifier    = regexp.MustCompile(`(?s)\((.*)\)`)
)

// describe says what Debezium makes of a column, all but its default.
func (p *planner) describe(column Column) (described router.Column, form Form) {
	name := strings.TrimSuffix(modifier.ReplaceAllString(column.Type, ""), " zerofill")
	kind, ok := kinds[p.Database][name]
	// Debezium takes tinyint(1) for a boolean or a number, by how it learned of the table.
	if !ok || column.Type == "tinyint(1)" || name == "bit" && column.Type != "bit(1)" {
		p.refuseColumn(column, "has the type %.100q, which cannot be matched", column.Type)
	}
	if column.Generated && p.Database == Postgres {
		p.refuseColumn(column, "is generated, and PostgreSQL does not replicate it")
	}
	described = router.Column{Kind: kind, Optional: column.Nullable}
	switch {
	case kind == router.Bytes:
		described.Kind, form = binaryKinds[p.choice("binary.handling.mode", "bytes", "base64", "base64-url-safe", "hex")], Bytes
	case name == "bit":
		form = Bytes
	case name == "bigint unsigned":
		p.choice("bigint.unsigned.handling.mode", "long")
	case kind == router.Zoned:
		described.Digits, form = p.digits(column), Micros
		p.choice("time.precision.mode", "adaptive_time_microseconds", "adaptive", "connect")
	case kind == router.Micros:
		if form = Micros; p.digits(column) <= 3 {
			described.Kind = router.Millis
		}
		described.TwoDigitYears = p.Database == MySQL && p.flag("enable.time.adjuster", true)
		p.choice("time.precision.mode", "adaptive_time_microseconds", "adaptive")
	}
	return described, form
}

// digits returns the precision of a time.
func (p *planner) digits(column Column) int {
	if match := modifier.FindStringSubmatch(column.Type); match != nil {
		digits, _ := strconv.Atoi(match[1])
		return digits
	}
	if p.Database == Postgres {
		return 6
	}
	return 0
}

var (
	postgresCall    = regexp.MustCompile(`(?i)^\(?[\w.]+\(.*\)|^(current_timestamp|current_date|localtimestamp)$`)
	postgresLiteral = regexp.MustCompile(`^'((?:[^']|'')*)'::[^']*$|^(-?\d+|true|false)$`)

	// placeholders has what Debezium takes as the default when that is a function's result.
	placeholders = map[router.Kind]string{
		router.UUID: "00000000-0000-0000-0000-000000000000", router.JSON: "{}", router.Bool: "f",
		router.Int16: "0", router.Int32: "0", router.Int64: "0", router.Millis: "0", router.Micros: "0", router.Zoned: "0",
	}
)

// defaultOf returns the default as Debezium understands it, in the form that a trigger stores.
func (p *planner) defaultOf(column Column, kind router.Kind, form Form) *string {
	if column.Default == nil {
		return nil
	}
	text := *column.Default
	if p.Database == MySQL {
		switch {
		case form == Micros && strings.HasPrefix(strings.ToUpper(text), "CURRENT_TIMESTAMP"):
			return new("0")
		case column.DefaultIsExpression:
			return nil
		case form == Text:
			return &text
		}
	} else {
		literal := postgresLiteral.FindStringSubmatch(text)
		switch {
		case form == Bytes || strings.HasPrefix(text, "NULL::") || column.Type == "citext":
			return nil
		case postgresCall.MatchString(text) && kind != router.Enum:
			return new(placeholders[kind])
		case literal != nil && form == Text:
			return new(strings.ReplaceAll(literal[1], "''", "'") + literal[2])
		}
	}
	p.refuseColumn(column, "has a default that Debezium would send, and that cannot be matched")
	return nil
}
