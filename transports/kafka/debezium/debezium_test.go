package debezium_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/evtoutbox/outbox/transports/kafka/debezium"
	"github.com/evtoutbox/outbox/transports/kafka/internal/router"
)

func sample(t *testing.T, name string) []byte {
	t.Helper()
	file, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return file
}

// parseWith adds lines to the sample, where "~" stands for the router's prefix. The last of a key wins.
func parseWith(t *testing.T, lines string) (*debezium.Connector, error) {
	t.Helper()
	return debezium.Parse(append(sample(t, "connector.properties"), strings.ReplaceAll(lines, "~", "transforms.outbox.")...))
}

// table returns the usual columns, after others that take their places.
func table(others ...debezium.Column) []debezium.Column {
	return append(others, debezium.Column{Name: "id", Type: "uuid"}, debezium.Column{Name: "aggregatetype", Type: "character varying(255)"},
		debezium.Column{Name: "aggregateid", Type: "text"}, debezium.Column{Name: "type", Type: "text"},
		debezium.Column{Name: "payload", Type: "jsonb", Nullable: true}, debezium.Column{Name: "unused", Type: "point"})
}

func planWith(t *testing.T, lines string, columns ...debezium.Column) (debezium.Plan, error) {
	t.Helper()
	c, err := parseWith(t, lines)
	require.NoError(t, err)
	return c.Plan("public", "outboxevent", table(columns...))
}

func TestEachFormOfAFileGivesTheSamePlan(t *testing.T) {
	wrapped, properties := sample(t, "connector.json"), sample(t, "connector.properties")
	var outer struct{ Config json.RawMessage }
	require.NoError(t, json.Unmarshal(wrapped, &outer))
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(wrapped)
	require.NoError(t, err)
	want, err := planWith(t, "")
	require.NoError(t, err)
	assert.Equal(t, []string{"id", "aggregateid", "", "aggregatetype", ".events"}, []string{want.ID, want.Key.Name, want.TopicPrefix, want.Route, want.TopicSuffix})

	for name, file := range map[string][]byte{
		"wrapped": wrapped, "bare": outer.Config, "UTF-16": utf16, "byte order mark": append([]byte("\ufeff"), wrapped...),
		"CRLF":            bytes.ReplaceAll(properties, []byte("\n"), []byte("\r\n")),
		"trailing spaces": bytes.ReplaceAll(properties, []byte("r\n"), []byte("r \n")),
	} {
		c, err := debezium.Parse(file)
		require.NoError(t, err, name)
		assert.Equal(t, []string{debezium.Postgres, "shop", "debezium"}, []string{c.Database, c.DatabaseName, c.Slot}, name)
		got, err := c.Plan("public", "outboxevent", table())
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestAnUnreadableFileIsNotQuoted(t *testing.T) {
	for file, want := range map[string]string{
		"":                               `no "connector.class"`,
		"hunter2":                        `no "connector.class"`,
		"=hunter2":                       "neither JSON nor",
		`password=hunter2\u12`:           "neither JSON nor",
		"{\n\"password\": hunter2}":      "line 2",
		"{\"password\": \"hunter2\",\n}": "line 2",
		"// hunter2\n{\n\"connector.class\": \"\"}": "line 1",
		`["hunter2"]`:                           "one JSON object",
		`{"config": "hunter2"}`:                 `"config" must be`,
		`{"config": {"password": ["hunter2"]}}`: `"password" must be a string`,
	} {
		_, err := debezium.Parse([]byte(file))
		require.ErrorContains(t, err, want, file)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestWhatCannotBeMatchedIsRefusedByName(t *testing.T) {
	for _, lines := range []string{ // The first key is the one to blame.
		"connector.class=io.debezium.connector.mongodb.MongoDbConnector",
		"value.converter=io.confluent.connect.avro.AvroConverter\nvalue.converter.basic.auth.user.info=me:hunter2",
		"key.converter=", "header.converter=com.example.Mine", "key.converter.converter.encoding=UTF-16",
		"value.converter.schemas.enable=yes", "value.converter=${env:hunter2}", "topic.prefix=${PREFIX}", "topic.prefix=",
		"value.converter.delegate.converter.type=com.example.Mine\nvalue.converter=io.debezium.converters.BinaryDataConverter",
		"transforms=", "transforms.mask.type=org.apache.kafka.connect.transforms.MaskField$Value\ntransforms=outbox,mask",
		"transforms.again.type=EventRouter\ntransforms=outbox,again",
		"~predicate=isOutbox", "~table.field.event.payload.id=key", "~field.name.adjustment.mode=avro",
		"~table.fields.additional.placement=type", "~table.fields.additional.placement=type:footer",
		"~route.topic.regex=(?=a).*", "~route.topic.regex=a*+", `~route.topic.regex=(a)\\1`, "~route.topic.regex=[a-z&&[^b]]", "~route.topic.regex=[[:alpha:]]", "~route.topic.regex=(?U).*",
		"~route.topic.replacement=$${routedByValue}", "~route.topic.replacement=${other}", "~route.topic.replacement=$2", "~route.topic.replacement=${env:TOPIC}",
		"table.include.list=", "table.include.list=(?!x).*", "converters=boolean", "post.processors=reselect",
		"column.mask.hash.SHA-256.with.salt.hunter2=public.outboxevent.type", "column.exclude.list=public.outboxevent.type",
		"producer.override.partitioner.class=com.example.Mine", "producer.override.partitioner.ignore.keys=true",
		"skipped.operations=u, c", "exactly.once.support=required", "provide.transaction.metadata=true",
	} {
		_, err := parseWith(t, lines)
		key, _, _ := strings.Cut(strings.ReplaceAll(lines, "~", "transforms.outbox."), "=")
		require.ErrorContains(t, err, `"`+strings.TrimSuffix(key, ".with.salt.hunter2"), lines)
		assert.NotContains(t, err.Error(), "hunter2")
	}

	_, err := parseWith(t, "converters=a\nkey.converter=")
	require.Error(t, err)
	assert.Len(t, strings.Split(err.Error(), "\n"), 2, "all faults are named at once")
}

func TestATableThatCannotBeMatchedIsRefusedByName(t *testing.T) {
	const schemas = "value.converter.schemas.enable=true\n"
	for _, c := range []struct {
		lines  string
		column debezium.Column
		blamed string
	}{
		{lines: "~table.field.event.key=AggregateId", blamed: "table.field.event.key"},
		{lines: "~table.fields.additional.placement=absent:header", blamed: "placement"},
		{lines: "~table.fields.additional.placement=type:partition", blamed: "placement"},
		{lines: "~table.fields.additional.placement=type:envelope:payload", blamed: "placement"},
		{lines: "value.converter=ByteArrayConverter", blamed: "value.converter"},
		{lines: "header.converter=ByteArrayConverter", blamed: "header.converter"},
		{column: debezium.Column{Name: "aggregateid", Type: "bytea"}, blamed: "key.converter"},
		{column: debezium.Column{Name: "aggregatetype", Type: "integer"}, blamed: "route.by.field"},
		{column: debezium.Column{Name: "type", Type: "numeric(5,2)"}, blamed: "type"},
		{column: debezium.Column{Name: "type", Type: "character varying(5)[]"}, blamed: "type"},
		{column: debezium.Column{Name: "type", Type: "text", Generated: true}, blamed: "type"},
		{column: debezium.Column{Name: "type", Type: "text", Nullable: true, Default: new("('a'::text || 'b'::text)")}, blamed: "type"},
		{"~table.field.event.timestamp=at", debezium.Column{Name: "at", Type: "timestamp with time zone"}, "table.field.event.timestamp"},
		{"time.precision.mode=connect", debezium.Column{Name: "type", Type: "timestamp without time zone"}, "time.precision.mode"},
		{schemas + "~table.fields.additional.placement=type:envelope", debezium.Column{Name: "type", Type: "enum"}, "type"},
		{lines: schemas + "~table.fields.additional.placement=type:envelope\nschema.name.adjustment.mode=avro", blamed: "schema.name.adjustment.mode"},
	} {
		_, err := planWith(t, c.lines, c.column)
		assert.ErrorContains(t, err, c.blamed+`" `, c)
	}
}

func TestCaptures(t *testing.T) {
	c, err := parseWith(t, "table.include.list=.*\\\\.outbox, app.events\nschema.exclude.list=test_.*")
	require.NoError(t, err)
	for table, want := range map[string]bool{"public.outbox": true, "App.Events": true, "public.outbox_claims": false, "myapp.events": false, "test_1.outbox": false} {
		schema, name, _ := strings.Cut(table, ".")
		assert.Equal(t, want, c.Captures(schema, name), table)
	}
}

func TestANumberIsNotTakenAsTheMessagesID(t *testing.T) {
	plan, err := planWith(t, "", debezium.Column{Name: "id", Type: "bigint"})
	require.NoError(t, err)
	assert.Empty(t, plan.ID)
}

func TestTopics(t *testing.T) {
	for _, c := range []struct{ regex, replacement, stored, sent string }{
		{"(?<routedByValue>.*)", "a.${routedByValue}.b", "a.Order-Line.b", "a.Order-Line.b"},
		{"(.*)", "all", "all", "all"},
		{"(.*)", "$1.$10", "Order-Line", "Order-Line.Order-Line0"},
		{`(\\w+)-(\\w+)`, `$2\\.$1`, "Order-Line", "Line.Order"},
		{`Order`, "unmatched", "Order-Line", "Order-Line"},
		{`(.*?)`, "lazy.$1", "Order-Line", "lazy.Order-Line"},
	} {
		plan, err := planWith(t, "~route.topic.regex="+c.regex+"\n~route.topic.replacement="+c.replacement)
		require.NoError(t, err)
		stored := plan.TopicPrefix + map[string]string{"aggregatetype": "Order-Line"}[plan.Route] + plan.TopicSuffix
		assert.Equal(t, c.stored, stored, c)

		entries := slices.Repeat([]string{base64.StdEncoding.EncodeToString([]byte("Order-Line"))}, len(plan.Fields))
		record, err := router.Convert(map[string]string{debezium.SettingsHeader: plan.Settings, debezium.ColumnsHeader: "-," + strings.Join(entries, ",")}, nil)
		require.NoError(t, err)
		assert.Equal(t, c.sent, record.Topic, c)
	}
}

func TestALargerRecordLimitIsPassedOn(t *testing.T) {
	for size, flag := range map[string]string{"5242880": "5242880.", "2147483647": "67108864.", "900000": "", "${env:SIZE}": ""} {
		c, err := parseWith(t, "producer.override.max.request.size="+size)
		require.NoError(t, err)
		_, advised, _ := strings.Cut(strings.Join(c.Notes, " "), "--kafka-max-batch-bytes ")
		assert.Equal(t, flag, advised, size)
	}
}
