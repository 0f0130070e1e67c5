//go:build unix

package debezium

import (
	"fmt"
	"slices"
	"strings"
)

// A configuration is a connector, its table and the rows to insert.
type configuration struct {
	name  string
	mysql bool
	inCI  bool

	// connector has lines of KEY=VALUE, where "~" stands for the router's prefix.
	connector []string

	// columns replace those of the usual table that have their names, and add to them.
	// renamed then gives some other names.
	columns []string
	renamed map[string]string

	// id makes the nth row's ID, if that is not a UUID.
	id   func(n int) any
	rows []row

	// unsendable counts the rows of which no record can be made.
	unsendable int
}

const (
	stringConverter = "org.apache.kafka.connect.storage.StringConverter"
	jsonConverter   = "org.apache.kafka.connect.json.JsonConverter"
	bytesConverter  = "org.apache.kafka.connect.converters.ByteArrayConverter"
	binaryConverter = "io.debezium.converters.BinaryDataConverter"

	expand     = "~table.expand.json.payload=true"
	tombstones = "~route.tombstone.on.empty.payload=true"
	place      = "~table.fields.additional.placement="
)

func asStrings(more ...string) []string {
	return append([]string{"key.converter=" + stringConverter, "value.converter=" + stringConverter}, more...)
}

func asJSON(more ...string) []string {
	return append(withSchemas("key.converter.schemas.enable=false", "value.converter.schemas.enable=false"), more...)
}

func withSchemas(more ...string) []string {
	return append([]string{"key.converter=" + jsonConverter, "value.converter=" + jsonConverter}, more...)
}

func numbered(n int) any { return n + 1 }

func binaryID(n int) any { return fmt.Appendf([]byte{0xfb, 0xff}, "%013d\x00", n) }

// eachColumn gives each value to all the columns at once.
func eachColumn(values []any, columns ...string) (rows []row) {
	for _, value := range values {
		r := row{}
		for _, column := range columns {
			r[column] = value
		}
		rows = append(rows, r)
	}
	return rows
}

func everywhere(columns ...string) string {
	placements := []string{"type:header"}
	for _, column := range columns {
		placements = append(placements, column+":header", column+":envelope")
	}
	return place + strings.Join(placements, ",")
}

var (
	anyJSON = slices.Concat(documents, randomDocuments(100))
	anyText = slices.Concat(anyJSON, texts)

	partitions = slices.Concat(rowsWith("part", nil, 0, 1, 4), []row{{"part": 3, "aggregateid": nil}, {"part": 2, "aggregateid": "42"}})
	traces     = rowsWith("tracingspancontext", nil,
		"#Thu Jan 01 00:00:00 UTC 2020\ntraceparent=00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01\n",
		"#comment\r\ntracestate=a\\=1,b\\=2\r\nbaggage=user\\=ada\r\ntraceparent=00-1af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01\r\n")
	routes = rowsWith("aggregatetype", "@-Order", "@-Order-Line", "@Unmatched", "@-")
)

var configurations = []configuration{
	{name: "strings", connector: asStrings(), rows: slices.Concat(awkwardKeys, documents)},
	{name: "JSON", connector: asJSON(), columns: []string{"payload text"}, rows: slices.Concat(awkwardKeys, anyText)},
	{name: "JSON with schemas", connector: withSchemas(), columns: []string{"payload json"}, rows: slices.Concat(awkwardKeys, documents)},
	{
		name: "expanded", inCI: true, connector: asJSON(expand, place+"type:header:eventType", "key.converter="+stringConverter),
		columns: []string{"payload text"}, rows: slices.Concat(awkwardKeys, awkwardTypes, anyText),
	},
	{name: "expanded from jsonb, with schemas", connector: withSchemas(expand), rows: anyJSON},
	{
		name: "expanded with nulls and empty arrays", columns: []string{"payload text"}, rows: anyText,
		connector: withSchemas(expand, "~table.json.payload.null.behavior=optional_bytes", "~table.json.payload.empty.array.behavior=optional_string"),
	},
	{name: "expanded into strings", connector: asStrings(expand), columns: []string{"payload text"}, rows: anyText},
	{
		name: "expanded into an envelope", connector: asJSON(expand, tombstones, place+"type:envelope:eventType, aggregateid : envelope"),
		columns: []string{"payload text"}, rows: slices.Concat(awkwardTypes, anyText),
	},
	{
		name: "an envelope with schemas", inCI: true, columns: []string{"version integer NOT NULL DEFAULT 3"},
		connector: withSchemas(place+"type:envelope:eventType,id:envelope,type:header", "~table.field.event.schema.version=version"),
		rows:      slices.Concat(awkwardTypes, documents, rowsWith("version", 1, 2)),
	},
	{name: "an envelope as a string", connector: asStrings(place + "type:envelope"), rows: slices.Concat(awkwardTypes, documents)},
	{name: "tombstones", connector: withSchemas(tombstones), columns: []string{"payload text"}, rows: slices.Concat(texts, rowsWith("payload", nil))},
	{
		name: "renamed columns", id: numbered, columns: []string{"id bigserial PRIMARY KEY", "aggregateid bigint"},
		renamed: map[string]string{"id": "event_id", "aggregatetype": "Kind", "aggregateid": "order", "payload": "body"},
		connector: withSchemas("~table.field.event.id=event_id", "~route.by.field=Kind", "~table.field.event.key=order",
			"~table.field.event.payload=body", "~route.topic.replacement=${routedByValue}.events", "extended.headers.enabled=false"),
		rows: rowsWith("aggregateid", nil, 0, -1, int64(1)<<62),
	},
	{name: "no route", connector: asStrings(), columns: []string{"aggregatetype text"}, rows: rowsWith("aggregatetype", nil, "@Order"), unsendable: 1},
	{name: "one topic", connector: asStrings("~route.topic.replacement=@.all"), rows: rowsWith("aggregatetype", "any thing", awkwardText[:7], "@Order")},
	{name: "a regex", connector: asStrings(`~route.topic.regex=(?<service>\w+)-(\p{L}+)(-Line)?`, `~route.topic.replacement=$2\.${service}$3.$10`), rows: routes},
	{name: "a lazy regex", connector: asStrings(`~route.topic.regex=(\w+?)-(.*?)`, "~route.topic.replacement=$1.v1."), rows: routes},
	{
		name: "partitions and timestamps", columns: []string{"part integer", "at timestamp"},
		connector: asStrings(place+"part:partition,part:header", "~table.field.event.timestamp=at"), rows: slices.Concat(partitions, rowsWith("at", times...)),
	},
	{name: "tracing", connector: asStrings(), columns: []string{"tracingspancontext varchar(256)"}, rows: traces},
	{name: "bytes", connector: asStrings("value.converter=" + bytesConverter), columns: []string{"payload bytea"}, rows: blobs},
	{
		name: "binary data", columns: []string{"payload bytea", "aggregateid bytea"}, rows: slices.Concat(blobs, rowsWith("aggregateid", nil, []byte{}, []byte{0, 0xff})),
		connector: []string{tombstones, "key.converter=" + binaryConverter, "value.converter=" + binaryConverter,
			"value.converter.delegate.converter.type=" + jsonConverter, "value.converter.delegate.converter.type.schemas.enable=false"},
	},
	{name: "bytes in JSON", connector: withSchemas(expand), columns: []string{"payload bytea"}, rows: blobs},
	{name: "bytes in hex", connector: asStrings("binary.handling.mode=hex", tombstones), columns: []string{"payload bytea"}, rows: blobs},
	{
		name: "types", connector: withSchemas(everywhere("small", "big", "flag", "code", "ref", "doc", "blob", "us", "ms", "s", "tz", "tz3", "tz0")),
		columns: []string{"small smallint", "big bigint", "flag boolean", "code char(5)", "ref uuid", "doc jsonb", "blob bytea",
			"us timestamp", "ms timestamp(3)", "s timestamp(0)", "tz timestamptz", "tz3 timestamptz(3)", "tz0 timestamptz(0)"},
		rows: append(eachColumn(append(times, "1969-12-31 23:59:59.9994", "0001-01-01", "9999-12-31 23:59:59", "infinity", "-infinity"), "us", "ms", "s", "tz", "tz3", "tz0"),
			row{"small": -32768, "big": int64(-1) << 63, "flag": true, "code": "ab", "ref": "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "doc": `{"b":1,"a":2}`, "blob": []byte{0xfb, 0}},
			row{"flag": false, "code": "", "blob": []byte{}}),
	},
	{
		name: "defaults", connector: withSchemas(everywhere("word", "number", "below", "flag", "doc", "made", "at", "tz", "none"), "header.converter="+jsonConverter),
		columns: []string{"id uuid PRIMARY KEY DEFAULT gen_random_uuid()", "aggregateid text DEFAULT 'nobody'", "payload jsonb DEFAULT '{}'",
			"word varchar(9) DEFAULT 'it''s'", "number integer DEFAULT 7", "below bigint DEFAULT -1", "flag boolean DEFAULT true", `doc json DEFAULT '{"a": 1}'`,
			"made text DEFAULT md5('x')", "at timestamp DEFAULT now()", "tz timestamptz NOT NULL DEFAULT CURRENT_TIMESTAMP", "none varchar(9) DEFAULT NULL"},
		rows: eachColumn([]any{nil}, "aggregateid", "payload", "word", "number", "below", "flag", "doc", "made", "at", "none"),
	},
	{
		name: "an enum, string headers and a missing column", columns: []string{"type mood", "flag boolean"}, rows: []row{{"type": "OrderPlaced", "flag": true}, {"type": nil}},
		connector: asJSON("header.converter="+stringConverter, "~table.field.additional.missing=ignore", place+"type:header:id,flag:header:is it?,absent:header,gone:envelope"),
	},
	{
		name: "a repeated ID", connector: asStrings(), columns: []string{"id text", "n serial PRIMARY KEY"},
		rows: rowsWith("id", "same", "same", nil, "", " padded ", awkwardText, "same"),
	},

	{name: "strings", mysql: true, connector: asStrings(place + "type:header"), rows: slices.Concat(awkwardKeys, awkwardTypes, anyJSON)},
	{name: "expanded", mysql: true, inCI: true, connector: asJSON(expand, tombstones), rows: slices.Concat(awkwardKeys, anyJSON)},
	{name: "text with schemas", mysql: true, connector: withSchemas(expand), columns: []string{"payload longtext"}, rows: anyText},
	{
		name: "binary", mysql: true, id: binaryID, columns: []string{"id binary(16) PRIMARY KEY", "payload mediumblob", "aggregateid varbinary(16)"},
		connector: []string{"key.converter=" + bytesConverter, "value.converter=" + binaryConverter}, rows: slices.Concat(blobs, rowsWith("aggregateid", nil, []byte{}, []byte{0, 0xff})),
	},
	{
		name: "base64", mysql: true, id: binaryID, columns: []string{"id binary(16) PRIMARY KEY", "payload mediumblob"},
		connector: asJSON("binary.handling.mode=base64-url-safe"), rows: blobs,
	},
	{
		name: "partitions and timestamps", mysql: true, id: numbered, columns: []string{"id bigint AUTO_INCREMENT PRIMARY KEY", "part int", "at datetime(3)"},
		connector: asJSON(place+"part:partition,part:header", "~table.field.event.timestamp=at"), rows: slices.Concat(partitions, rowsWith("at", times...)),
	},
	{
		name: "types", mysql: true, connector: withSchemas(everywhere("tiny", "byte", "small", "medium", "plain", "big", "flag", "code", "latin", "doc", "us", "ms", "s", "tz6", "tz3", "tz0")),
		columns: []string{"tiny tinyint", "byte tinyint unsigned", "small smallint unsigned", "medium mediumint", "plain int unsigned", "big bigint unsigned", "flag bit(1)", "code char(5)",
			"latin varchar(9) CHARACTER SET latin1", "doc json", "us datetime(6)", "ms datetime(3)", "s datetime", "tz6 timestamp(6) NULL", "tz3 timestamp(3) NULL", "tz0 timestamp NULL"},
		rows: slices.Concat(eachColumn(times, "us", "ms", "s", "tz6", "tz3", "tz0"), eachColumn([]any{"1969-12-31 23:59:59.9994", "0001-01-01", "9999-12-31 23:59:59"}, "us", "ms", "s"),
			[]row{{"tiny": -128, "byte": 255, "small": 65535, "medium": -5, "plain": 4294967295, "big": "18446744073709551615", "flag": 1, "code": "ab ", "latin": "é€", "doc": `{"b":1,"a":2}`}, {"flag": 0}}),
	},
	{
		name: "defaults", mysql: true, connector: withSchemas(everywhere("word", "number", "made", "at", "tz")),
		columns: []string{"id char(36) PRIMARY KEY DEFAULT (uuid())", "aggregateid varchar(255) DEFAULT 'nobody'", "word varchar(9) DEFAULT 'plain'", "number int NOT NULL DEFAULT 7",
			"made varchar(36) DEFAULT (uuid())", "at datetime(6) DEFAULT CURRENT_TIMESTAMP(6)", "tz timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP"},
		rows: eachColumn([]any{nil}, "aggregateid", "word", "made", "at"),
	},
	{
		name: "an enum and tracing", mysql: true, columns: []string{"type enum('OrderPlaced', 'a (b)')", "tracingspancontext text"},
		connector: asJSON(place + "type:header,type:envelope"), rows: slices.Concat(traces, rowsWith("type", nil, "a (b)")),
	},
}
