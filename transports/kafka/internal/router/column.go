package router

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// A Kind is what Debezium makes of a column's type.
type Kind string

// The kinds. Base64, Base64URL and Hex are binary columns that Debezium turns into text.
const (
	String    Kind = ""
	UUID      Kind = "uuid"
	JSON      Kind = "json"
	MySQLJSON Kind = "myjson"
	Enum      Kind = "enum"
	Int8      Kind = "i8"
	Int16     Kind = "i16"
	Int32     Kind = "i32"
	Int64     Kind = "i64"
	Bool      Kind = "bool"
	Bytes     Kind = "bytes"
	Base64    Kind = "b64"
	Base64URL Kind = "b64url"
	Hex       Kind = "hex"
	Millis    Kind = "ms"
	Micros    Kind = "us"
	Zoned     Kind = "zoned"
)

// kinds has each one's type in Kafka Connect, and the name of its schema.
var kinds = map[Kind]struct{ typ, name string }{
	String:    {typeString, ""},
	UUID:      {typeString, "io.debezium.data.Uuid"},
	JSON:      {typeString, "io.debezium.data.Json"},
	MySQLJSON: {typeString, "io.debezium.data.Json"},
	Enum:      {typeString, "io.debezium.data.Enum"},
	Int8:      {"int8", ""},
	Int16:     {"int16", ""},
	Int32:     {typeInt32, ""},
	Int64:     {typeInt64, ""},
	Bool:      {typeBool, ""},
	Bytes:     {typeBytes, ""},
	Base64:    {typeString, ""},
	Base64URL: {typeString, ""},
	Hex:       {typeString, ""},
	Millis:    {typeInt64, "io.debezium.time.Timestamp"},
	Micros:    {typeInt64, "io.debezium.time.MicroTimestamp"},
	Zoned:     {typeString, "io.debezium.time.ZonedTimestamp"},
}

// IsString reports whether Debezium holds such a value as a string.
func (k Kind) IsString() bool { return kinds[k].typ == typeString }

// A Column says how to read the bytes that a trigger stored.
type Column struct {
	Kind     Kind `json:"k,omitempty"`
	Optional bool `json:"o,omitempty"`

	// Default is in the form that the trigger stores.
	Default *string `json:"d,omitempty"`

	// Digits is the width of a zoned time's fraction.
	Digits int `json:"f,omitempty"`

	// TwoDigitYears moves the years up to 99 into 1970 to 2069.
	TwoDigitYears bool `json:"y,omitempty"`
}

func (c Column) schema() (*schema, error) {
	kind, ok := kinds[c.Kind]
	if !ok || c.Digits < 0 || c.Digits > 9 {
		return nil, fmt.Errorf("unknown kind of column %.20q", c.Kind)
	}
	s := &schema{typ: kind.typ, name: kind.name, optional: c.Optional}
	if s.name != "" {
		s.version = int64(1)
	}
	var err error
	if c.Default != nil {
		s.fallback, err = c.value([]byte(*c.Default))
	}
	return s, err
}

func (c Column) value(raw []byte) (any, error) {
	switch c.Kind {
	case Bytes:
		return append([]byte{}, raw...), nil
	case Base64:
		return base64.StdEncoding.EncodeToString(raw), nil
	case Base64URL:
		return base64.URLEncoding.EncodeToString(raw), nil
	case Hex:
		return hex.EncodeToString(raw), nil
	case MySQLJSON:
		return binlogJSON(raw)
	case Bool:
		return string(raw) == "t" || string(raw) == "true" || string(raw) == "\x01", nil
	case Int8, Int16, Int32, Int64:
		if unsigned, err := strconv.ParseUint(string(raw), 10, 64); err == nil {
			return int64(unsigned), nil // Debezium lets MySQL's largest wrap around.
		}
		return strconv.ParseInt(string(raw), 10, 64)
	case Millis, Micros, Zoned:
		return c.time(string(raw))
	default:
		return string(raw), nil
	}
}

// infinities has what Debezium sends for PostgreSQL's.
var infinities = map[string]map[Kind]any{
	"infinity":  {Zoned: "infinity", Micros: int64(math.MaxInt64), Millis: int64(9223372036825200000)},
	"-infinity": {Zoned: "-infinity", Micros: int64(math.MinInt64), Millis: int64(-9223372036832400000)},
}

func (c Column) time(raw string) (any, error) {
	if values, ok := infinities[raw]; ok {
		return values[c.Kind], nil
	}
	micros, err := strconv.ParseInt(raw, 10, 64)
	if err != nil {
		return nil, err
	}
	t := time.UnixMicro(micros).UTC()
	switch year := t.Year(); {
	case c.TwoDigitYears && year < 70:
		t = t.AddDate(2000, 0, 0)
	case c.TwoDigitYears && year < 100:
		t = t.AddDate(1900, 0, 0)
	}
	switch c.Kind {
	case Millis:
		return t.UnixMilli(), nil
	case Micros:
		return t.UnixMicro(), nil
	default:
		text := t.Format(strings.TrimSuffix("2006-01-02T15:04:05."+strings.Repeat("0", c.Digits), ".")) + "Z"
		if t.Year() > 9999 {
			text = "+" + text
		}
		return text, nil
	}
}
