package router

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"
)

// A Record is what Debezium would hand to its producer. A nil key or value is Kafka's null.
type Record struct {
	Topic      string
	Key, Value []byte
	Headers    []Header
	Partition  int32     // -1 leaves it to the key.
	Timestamp  time.Time // Zero leaves it to the producer.
}

// A Header may repeat another's name, and may have a nil value.
type Header struct {
	Name  string
	Value []byte
}

// runID names this process, as Debezium's names one run of a task.
var runID = uuid.NewString()

// Convert makes the record for a message that has [SettingsHeader]. Every error is permanent.
func Convert(headers map[string]string, payload []byte) (*Record, error) {
	r, err := routerFor(headers[SettingsHeader])
	if err != nil {
		return nil, err
	}
	row, err := r.read(headers[ColumnsHeader], payload)
	if err != nil {
		return nil, fmt.Errorf("the header %s is damaged: %w", ColumnsHeader, err)
	}
	record, err := r.convert(row)
	if err != nil {
		return nil, fmt.Errorf("no record can be made of the adopted row: %w", err)
	}
	return record, nil
}

// read returns each column's value.
func (r *router) read(header string, payload []byte) ([]any, error) {
	entries := strings.Split(header, ",")
	if len(entries) != len(r.Columns) {
		return nil, fmt.Errorf("it has %d entries, not %d", len(entries), len(r.Columns))
	}
	row := make([]any, len(entries))
	for i, entry := range entries {
		column, raw, err := r.Columns[i], payload, error(nil)
		switch isTime := column.Kind == Millis || column.Kind == Micros || column.Kind == Zoned; {
		case entry == "-" && isTime && !column.Optional:
			raw = []byte("0") // MySQL's zero date.
		case entry == "-":
			row[i] = r.schemas[i].fallback
			continue
		case i > 0:
			raw, err = base64.StdEncoding.DecodeString(entry)
		}
		if err == nil {
			row[i], err = column.value(raw)
		}
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
	}
	return row, nil
}

func (r *router) convert(row []any) (record *Record, err error) {
	route, ok := row[r.Route].(string)
	if !ok {
		return nil, errors.New("the column that gives the topic is NULL")
	}
	record = &Record{
		Topic:     r.topic(route),
		Key:       r.KeyConverter.convert(r.schemas[r.Key], row[r.Key], 0),
		Headers:   r.headers(row),
		Partition: -1,
	}
	if partition, ok := row[r.Partition].(int64); ok && r.Partition > 0 {
		if partition < 0 || partition > math.MaxInt32 {
			return nil, fmt.Errorf("the partition is %d", partition)
		}
		record.Partition = int32(partition)
	}
	if millis, ok := row[r.Timestamp].(int64); ok && r.Timestamp > 0 {
		if r.Columns[r.Timestamp].Kind == Micros {
			millis /= 1000
		}
		if millis < 0 || millis > math.MaxInt64/int64(time.Millisecond) {
			return nil, errors.New("the timestamp is before 1970, or centuries ahead")
		}
		record.Timestamp = time.UnixMilli(millis)
	}
	record.Value, err = r.value(row, route)
	return record, err
}

// topic replaces the first match, but only if the pattern can match the whole.
func (r *router) topic(route string) string {
	if !r.whole.MatchString(route) {
		return route
	}
	match := r.first.FindStringSubmatchIndex(route)
	return route[:match[0]] + string(r.first.ExpandString(nil, r.Template, route, match)) + route[match[1]:]
}

// The tracing column is what Java's Properties.store writes.
var (
	traceLine = regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*[=:][ \t]*([^\r\n]*)`)
	escaped   = regexp.MustCompile(`\\(.)`)
)

func (r *router) headers(row []any) []Header {
	headers := make([]Header, 0, 6+len(r.Headers))
	add := func(name string, s *schema, value any) {
		headers = append(headers, Header{name, r.HeaderConverter.convertHeader(s, value)})
	}
	if r.Plugin != "" {
		add("__debezium.context.connectorLogicalName", plainString, r.LogicalName)
		add("__debezium.context.taskId", plainString, "0")
		add("__debezium.context.connectorName", plainString, r.Plugin)
		add("__debezium.context.runId", plainString, runID)
	}
	if context, ok := row[r.Trace].(string); ok && r.Trace > 0 {
		given := map[string]string{}
		for _, line := range traceLine.FindAllStringSubmatch(context, -1) {
			given[line[1]] = escaped.ReplaceAllString(line[2], "$1")
		}
		for _, name := range []string{"traceparent", "tracestate", "baggage"} {
			if given[name] != "" {
				add(name, plainString, given[name])
			}
		}
	}
	add("id", r.schemas[r.ID], row[r.ID])
	for _, placed := range r.Headers {
		add(placed.Name, r.schemas[placed.Column], row[placed.Column])
	}
	return headers
}

func (r *router) value(row []any, route string) ([]byte, error) {
	s, payload := r.schemas[0], row[0]
	text, isText := payload.(string)
	isBlank := payload == nil || isText && !strings.ContainsFunc(text, func(r rune) bool { return r > ' ' })
	if isBlank && r.Tombstones {
		return nil, nil
	}
	if isText && r.Expand {
		var err error
		if s, payload, err = r.expand(s, text); err != nil {
			return nil, err
		}
	}
	if !r.Enveloped {
		return r.ValueConverter.convert(s, payload, len(text)), nil
	}
	// Debezium names the schema after the first row of its run that has this payload schema.
	envelope := &schema{typ: typeStruct, name: r.SchemaPrefix + route + ".Value", fields: []field{{"payload", s}}}
	if r.Version > 0 {
		envelope.version = row[r.Version]
	}
	values := members{{"payload", payload}}
	for _, placed := range r.Envelope {
		envelope.fields = append(envelope.fields, field{placed.Name, r.schemas[placed.Column]})
		values = append(values, member{placed.Name, row[placed.Column]})
	}
	return r.ValueConverter.convert(envelope, values, len(text)), nil
}
