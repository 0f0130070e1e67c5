// Package router makes the record that Debezium's outbox event router and Kafka
// Connect's converters would make from a row. Package debezium says how a row is stored.
package router

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// The headers of a stored row.
const (
	SettingsHeader = "Debezium-Settings"
	ColumnsHeader  = "Debezium-Columns"
)

const versionPrefix = "1."

// Settings say how to convert a table's rows. Every message carries them, so the JSON
// names are short, and they are a stored format: none may change its meaning.
type Settings struct {
	// Columns has the payload first. The ints below are indexes, and 0 means none.
	Columns   []Column `json:"c"`
	ID        int      `json:"i"`
	Key       int      `json:"k"`
	Route     int      `json:"r"`
	Timestamp int      `json:"ts,omitempty"`
	Partition int      `json:"p,omitempty"`
	Trace     int      `json:"tr,omitempty"`
	Version   int      `json:"sv,omitempty"`

	Headers  []Placement `json:"h,omitempty"`
	Envelope []Placement `json:"e,omitempty"`

	// Enveloped is set even if the table lacks every column that the envelope should have.
	Enveloped bool `json:"ev,omitempty"`

	// Regex and Template are in Go's syntax. An empty Regex means "(.*)".
	Regex    string `json:"re,omitempty"`
	Template string `json:"t"`

	KeyConverter    Converter `json:"kc,omitempty"`
	ValueConverter  Converter `json:"vc,omitempty"`
	HeaderConverter Converter `json:"hc,omitempty"`

	Tombstones      bool `json:"d,omitempty"`
	Expand          bool `json:"x,omitempty"`
	KeepNulls       bool `json:"xn,omitempty"`
	KeepEmptyArrays bool `json:"xa,omitempty"`

	// SchemaPrefix begins the name of the envelope's schema.
	SchemaPrefix string `json:"sp,omitempty"`

	// LogicalName and Plugin fill Debezium's context headers, which are off without them.
	LogicalName string `json:"ln,omitempty"`
	Plugin      string `json:"pl,omitempty"`
}

// A Placement puts a column in a header or in the envelope.
type Placement struct {
	Column int    `json:"c"`
	Name   string `json:"n"`
}

// Encode returns the value of [SettingsHeader].
func (s *Settings) Encode() string {
	text, _ := json.Marshal(s) // Every field can be marshalled.
	return versionPrefix + base64.RawURLEncoding.EncodeToString(text)
}

// A router is settings that are ready for use.
type router struct {
	Settings
	schemas      []*schema // One for each column.
	whole, first *regexp.Regexp
}

// routers caches routers by their header. It is emptied when full, since any producer can write
// a new header.
var (
	routers     sync.Map
	routerCount atomic.Int32
)

const maxRouters = 1024

func routerFor(header string) (*router, error) {
	if r, ok := routers.Load(header); ok {
		return r.(*router), nil
	}
	r, err := decode(header)
	if err != nil {
		return nil, fmt.Errorf("the header %s is damaged, or is from a later version of `evtoutbox adopt` than this relay: %w", SettingsHeader, err)
	}
	if routerCount.Add(1)%maxRouters == 0 {
		routers.Clear()
	}
	routers.Store(strings.Clone(header), r)
	return r, nil
}

func decode(header string) (*router, error) {
	encoded, ok := strings.CutPrefix(header, versionPrefix)
	if !ok {
		return nil, errors.New("unknown version")
	}
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return nil, err
	}
	r := new(router)
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r.Settings); err != nil {
		return nil, err
	}
	indexes := []int{r.ID, r.Key, r.Route, r.Timestamp, r.Partition, r.Trace, r.Version}
	for _, placed := range slices.Concat(r.Headers, r.Envelope) {
		indexes = append(indexes, placed.Column)
	}
	if slices.Min(indexes) < 0 || slices.Max(indexes) >= len(r.Columns) {
		return nil, errors.New("it names a column that it lacks")
	}
	for _, column := range r.Columns {
		s, err := column.schema()
		if err != nil {
			return nil, err
		}
		r.schemas = append(r.schemas, s)
	}
	pattern := r.Regex
	if pattern == "" {
		pattern = "(.*)"
	}
	if r.first, err = regexp.Compile(pattern); err != nil {
		return nil, err
	}
	r.whole, err = regexp.Compile(`^(?:` + pattern + `)$`)
	return r, err
}
