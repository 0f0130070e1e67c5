package debezium

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/evtoutbox/outbox/transports/kafka/internal/router"
)

// The databases whose connectors are supported.
const (
	Postgres = "postgres"
	MySQL    = "mysql"
)

const eventRouter = "io.debezium.transforms.outbox.EventRouter"

// A Connector holds the settings of a Debezium connector that affect its records. It holds no
// secret.
type Connector struct {
	// Database is [Postgres] or [MySQL].
	Database string

	// Name is the connector's name. DatabaseName and Slot are the database and replication slot
	// that it reads on PostgreSQL. Each is empty if the file does not give it.
	Name, DatabaseName, Slot string

	// Notes warn the user of things that the connector did and a relay will not, such as
	// creating topics.
	Notes []string

	tables, schemas, skippedSchemas []*regexp.Regexp

	// options is the prefix of the router's keys.
	options string

	// settings lacks whatever depends on the table.
	settings    router.Settings
	replacement replacement

	// columns has the column that each of the router's options names.
	columns       map[string]string
	placements    []placement
	ignoreMissing bool

	key, value, header converter

	// These keys matter only for some tables, so Plan looks at them.
	late map[string]string
}

type placement struct{ column, place, alias string }

// The router's options that name a column.
const (
	optionID        = "table.field.event.id"
	optionKey       = "table.field.event.key"
	optionPayload   = "table.field.event.payload"
	optionTimestamp = "table.field.event.timestamp"
	optionVersion   = "table.field.event.schema.version"
	optionRoute     = "route.by.field"
	optionTrace     = "tracing.span.context.field"
	optionPlacement = "table.fields.additional.placement"
)

// Parse reads a connector's configuration: Java properties, a JSON object of its keys, or
// the JSON with "name" and "config" that Kafka Connect takes and gives. If a relay could not
// make the same records, the error has a line for each key that is to blame.
func Parse(file []byte) (*Connector, error) {
	values, err := readFile(file)
	if err != nil {
		return nil, err
	}
	if _, ok := values["connector.class"]; !ok {
		return nil, errors.New(`the file has no "connector.class"; give one connector's configuration, as JSON or Java properties`)
	}
	r := &reader{values: values, read: map[string]bool{}, faults: map[string]string{}}
	c := &Connector{Name: r.hint("name", ""), columns: map[string]string{}, late: map[string]string{}}
	c.readSource(r)
	c.readTransforms(r)
	c.key, c.value, c.header = readConverter(r, "key.converter"), readConverter(r, "value.converter"), readConverter(r, "header.converter")
	c.readTheRest(r)
	if err := r.err(); err != nil {
		return nil, err
	}
	return c, nil
}

// Captures reports whether the connector reads a table. On MySQL the schema is the database.
func (c *Connector) Captures(schema, table string) bool {
	matches := func(patterns []*regexp.Regexp, name string) bool {
		return slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(name) })
	}
	return matches(c.tables, schema+"."+table) && (c.schemas == nil || matches(c.schemas, schema)) && !matches(c.skippedSchemas, schema)
}

// isClass also takes the short names that Kafka Connect does.
func isClass(given, class, suffix string) bool {
	simple := class[strings.LastIndex(class, ".")+1:]
	return given == class || given == simple || given == strings.TrimSuffix(simple, suffix)
}

func (c *Connector) readSource(r *reader) {
	plugin, schemas := "mysql", "database"
	switch class := r.text("connector.class", ""); {
	case isClass(class, "io.debezium.connector.postgresql.PostgresConnector", "Connector"):
		c.Database, plugin, schemas = Postgres, "postgresql", "schema"
		c.DatabaseName, c.Slot = r.hint("database.dbname", ""), r.hint("slot.name", "debezium")
	case isClass(class, "io.debezium.connector.mysql.MySqlConnector", "Connector"):
		c.Database = MySQL
	default:
		r.refuse("connector.class", "is %.100q; only Debezium's PostgreSQL and MySQL connectors can be replaced", class)
	}
	if c.tables = readPatterns(r, "table.include.list"); c.tables == nil {
		r.refuse("table.include.list", "is missing; add it, with the outbox table as SCHEMA.TABLE")
	}
	c.schemas, c.skippedSchemas = readPatterns(r, schemas+".include.list"), readPatterns(r, schemas+".exclude.list")

	if r.flag("extended.headers.enabled", true) {
		c.settings.Plugin, c.settings.LogicalName = plugin, r.text("topic.prefix", "")
		if c.settings.LogicalName == "" {
			r.refuse("topic.prefix", `is missing, and Debezium sends it in a header; add it, or if your records have no "__debezium" headers, add extended.headers.enabled=false`)
		}
	}
	for _, key := range []string{"topic.prefix", "topic.delimiter", "topic.naming.strategy", "schema.name.adjustment.mode",
		"binary.handling.mode", "time.precision.mode", "bigint.unsigned.handling.mode", "enable.time.adjuster"} {
		if value, ok := r.values[key]; ok {
			c.late[key] = value
		}
	}
}

func readPatterns(r *reader, key string) (patterns []*regexp.Regexp) {
	for _, text := range r.list(key) {
		pattern, err := compileJava(`(?i)^(?:` + text + `)$`)
		if err != nil {
			r.refuse(key, "has a regular expression that cannot be matched: %v", err)
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

func (c *Connector) readTransforms(r *reader) {
	for _, alias := range r.list("transforms") {
		prefix := "transforms." + alias + "."
		if class := r.text(prefix+"type", ""); !isClass(class, eventRouter, "") || c.options != "" {
			r.refuse(prefix+"type", "is %.100q; no transform but one EventRouter can be matched", class)
			continue
		}
		c.options = prefix
		c.readRouter(r)
		c.readRouting(r)
		for key := range r.values {
			switch option, ok := strings.CutPrefix(key, prefix); {
			case ok && (option == "predicate" || option == "negate"):
				r.refuse(key, "cannot be matched; if the predicate only picks the outbox table's records, remove it from this copy of the file")
			case ok && !r.read[key]:
				r.refuse(key, "is not an option of Debezium 3.7's EventRouter")
			}
		}
	}
	if c.options == "" {
		r.refuse("transforms", "has no %s, so this is not an outbox connector", eventRouter)
	}
}

func (c *Connector) readRouter(r *reader) {
	for option, fallback := range map[string]string{
		optionID: "id", optionKey: "aggregateid", optionPayload: "payload", optionRoute: "aggregatetype",
		optionTimestamp: "", optionVersion: "", optionTrace: "tracingspancontext",
	} {
		c.columns[option] = r.text(c.options+option, fallback)
	}
	for _, harmless := range []string{"table.field.event.type", "table.op.invalid.behavior", "tracing.operation.name", "tracing.with.context.field.only"} {
		r.read[c.options+harmless] = true
	}
	s := &c.settings
	s.Tombstones = r.flag(c.options+"route.tombstone.on.empty.payload", false)
	s.Expand = r.flag(c.options+"table.expand.json.payload", false)
	s.KeepNulls = r.choice(c.options+"table.json.payload.null.behavior", "ignore", "optional_bytes") != "ignore"
	s.KeepEmptyArrays = r.choice(c.options+"table.json.payload.empty.array.behavior", "ignore", "optional_string") != "ignore"
	r.choice(c.options+"field.name.adjustment.mode", "none")

	olderIgnores := !r.flag(c.options+"table.fields.additional.error.on.missing", true)
	c.ignoreMissing = r.choice(c.options+"table.field.additional.missing", "error", "ignore") == "ignore" || olderIgnores
	for _, entry := range r.list(c.options + optionPlacement) {
		parts := strings.Split(strings.TrimRight(entry, ":"), ":")
		for i := range parts {
			parts[i] = strings.TrimSpace(parts[i])
		}
		if len(parts) == 2 {
			parts = append(parts, parts[0])
		}
		if len(parts) != 3 || !slices.Contains([]string{"header", "envelope", "partition"}, strings.ToLower(parts[1])) {
			r.refuse(c.options+optionPlacement, "has %.100q; write COLUMN:PLACE or COLUMN:PLACE:ALIAS, where PLACE is header, envelope or partition", entry)
			continue
		}
		c.placements = append(c.placements, placement{parts[0], strings.ToLower(parts[1]), parts[2]})
	}
}

func (c *Connector) readRouting(r *reader) {
	regexKey, replacementKey := c.options+"route.topic.regex", c.options+"route.topic.replacement"
	text, replacementText := r.text(regexKey, "(?<routedByValue>.*)"), r.text(replacementKey, "outbox.event.${routedByValue}")
	pattern, err := compileJava(text)
	if err != nil {
		r.refuse(regexKey, "cannot be matched: %v", err)
		return
	}
	if c.replacement, err = parseReplacement(replacementText, pattern); err != nil {
		r.refuse(replacementKey, "is not valid: %v", err)
	}
	c.settings.Template = c.replacement.template()
	if !everything.MatchString(text) {
		c.settings.Regex = text
	}
}

// alters matches the keys outside the router that change records, whatever their values.
var alters = regexp.MustCompile(`^(converters|post\.processors|column\.(include|exclude|mask|truncate|propagate)\..*|datatype\.propagate\..*|` +
	`producer\.override\.(partitioner\.class|interceptor\.classes|(key|value)\.serializer))$`)

// The default and the limit of the relay's --kafka-max-batch-bytes.
const usualBatchBytes, mostBatchBytes = 1_000_012, 64 << 20

func (c *Connector) readTheRest(r *reader) {
	createsTopics := false
	for key, value := range r.values {
		if alters.MatchString(key) && strings.TrimSpace(value) != "" {
			name, _, _ := strings.Cut(key, ".with.salt.") // The salt is a secret.
			r.refuse(name, "changes records in a way that cannot be matched")
		}
		createsTopics = createsTopics || strings.HasPrefix(key, "topic.creation.")
	}
	r.choice("field.name.adjustment.mode", "none")
	r.choice("producer.override.partitioner.ignore.keys", "false")
	if r.flag("provide.transaction.metadata", false) {
		r.refuse("provide.transaction.metadata", "fills a topic that a relay does not; if nothing reads it, remove the key from this copy of the file")
	}
	if r.choice("exactly.once.support", "requested", "required") == "required" {
		r.refuse("exactly.once.support", "is required, and a relay delivers at least once")
	}
	if slices.Contains(r.list("skipped.operations"), "c") {
		r.refuse("skipped.operations", "skips inserts, so the connector sends no events")
	}
	if createsTopics {
		c.Notes = append(c.Notes, "Kafka Connect created missing topics by topic.creation.*. A relay does not, so create a new topic before its first event.")
	}
	if interval := r.hint("heartbeat.interval.ms", "0"); interval != "0" {
		c.Notes = append(c.Notes, "A relay sends no heartbeats. Move any alarm that watches for them.")
	}
	if size, err := strconv.ParseUint(r.hint("producer.override.max.request.size", ""), 10, 31); err == nil && size > usualBatchBytes {
		c.Notes = append(c.Notes, fmt.Sprintf("The connector sent records of up to %d bytes. A relay abandons those over %d, so give it --kafka-max-batch-bytes %d.",
			size, usualBatchBytes, min(size, mostBatchBytes)))
	}
}

// A converter is the Kafka Connect converter that a key names.
type converter struct {
	key string

	// forBytes and forOthers are nil if the converter fails on, or loses, that kind of value.
	forBytes, forOthers *router.Converter
}

func readConverter(r *reader, key string) converter {
	const connect, simpleHeader = "org.apache.kafka.connect.", "org.apache.kafka.connect.storage.SimpleHeaderConverter"
	isHeader, fallback := key == "header.converter", ""
	if isHeader {
		fallback = simpleHeader
	}
	class := r.text(key, fallback)
	is := func(name string) bool { return isClass(class, name, "Converter") }
	c := converter{key: key}
	switch {
	case class == "":
		r.refuse(key, "is not in the file, so the worker's default applies; copy it here from the worker's properties, with any %s.* keys", key)
	case is(simpleHeader) && isHeader:
		c.forBytes, c.forOthers = new(router.Plain), new(router.Plain)
	case is(connect + "storage.StringConverter"):
		r.choice(key+".converter.encoding", "utf-8", "utf8")
		c.forOthers = new(router.Plain)
	case is(connect + "json.JsonConverter"):
		c.forOthers = new(router.Schemaless)
		if r.flag(key+".schemas.enable", true) {
			c.forOthers = new(router.WithSchemas)
		}
		c.forBytes = c.forOthers
	case is(connect + "converters.ByteArrayConverter"):
		c.forBytes = new(router.RawBytes)
	case is("io.debezium.converters.BinaryDataConverter"), is("io.debezium.converters.ByteBufferConverter"):
		c.forBytes = new(router.RawBytes)
		if delegate := key + ".delegate.converter.type"; r.text(delegate, "") != "" && !isHeader {
			c.forOthers = readConverter(r, delegate).forOthers
		}
	default:
		r.refuse(key, "is %.100q; only the String, JSON, ByteArray and BinaryData converters can be matched, and none that needs a schema registry", class)
	}
	return c
}
