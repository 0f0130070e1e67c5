package debezium

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var meantAsJSON = regexp.MustCompile(`^\s*[{[]|\n\s*"connector\.class"`)

// readFile returns a file's keys and values. Its errors quote nothing, since the file has passwords.
func readFile(file []byte) (map[string]string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), file)
	if err != nil {
		return nil, fmt.Errorf("the file is not text: %w", err)
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	if meantAsJSON.Match(text) {
		return readJSON(text)
	}
	loaded, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes(text)
	if err != nil {
		return nil, errors.New(`the file is neither JSON nor Java properties; look for a line with no key, or a "\" that begins no escape`)
	}
	return loaded.Map(), nil
}

func readJSON(text []byte) (map[string]string, error) {
	var object map[string]json.RawMessage
	if err := json.Unmarshal(text, &object); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("the file is not valid JSON at line %d; JSON has no comments, and no comma before a closing brace",
				1+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")))
		}
		return nil, errors.New("the file must be one JSON object, with one connector's configuration")
	}
	if inner, ok := object["config"]; ok {
		object = map[string]json.RawMessage{"name": object["name"]}
		if json.Unmarshal(inner, &object) != nil {
			return nil, errors.New(`"config" must be a JSON object`)
		}
	}
	values := map[string]string{}
	for key, raw := range object {
		var value string
		switch {
		case len(raw) == 0 || string(raw) == "null":
			continue
		case raw[0] == '{' || raw[0] == '[':
			return nil, fmt.Errorf("%.100q must be a string; Kafka Connect takes no lists or objects", key)
		case json.Unmarshal(raw, &value) != nil:
			value = string(raw) // A number or a boolean.
		}
		values[key] = value
	}
	return values, nil
}

// A reader takes values from a configuration, and collects what is wrong with them.
type reader struct {
	values map[string]string
	read   map[string]bool
	faults map[string]string
}

// refuse keeps only the first fault of a key.
func (r *reader) refuse(key, format string, args ...any) {
	if r.faults[key] == "" {
		r.faults[key] = fmt.Sprintf(format, args...)
	}
}

func (r *reader) err() error {
	var lines []string
	for key, fault := range r.faults {
		lines = append(lines, fmt.Sprintf("%.100q %s", key, fault))
	}
	if len(lines) == 0 {
		return nil
	}
	slices.Sort(lines)
	return errors.New(strings.Join(lines, "\n"))
}

// text returns the value of a key that decides what records look like.
func (r *reader) text(key, fallback string) string {
	value, ok := r.values[key]
	r.read[key] = true
	switch {
	case !ok:
		return fallback
	case provider.MatchString(value) || strings.Contains(value, "${") && !strings.HasSuffix(key, ".route.topic.replacement"):
		r.refuse(key, "comes from a config provider or a variable; write its value in the file")
		return fallback
	}
	return strings.TrimSpace(value)
}

// hint returns the value of a key that does not affect records, or "" if it comes from a
// variable.
func (r *reader) hint(key, fallback string) string {
	value, ok := r.values[key]
	switch {
	case !ok:
		return fallback
	case strings.Contains(value, "${"):
		return ""
	}
	return strings.TrimSpace(value)
}

// choice returns one of the values, of which the first is the default.
func (r *reader) choice(key string, values ...string) string {
	value := strings.ToLower(r.text(key, values[0]))
	if !slices.Contains(values, value) {
		r.refuse(key, "is %.100q; only %s can be matched", value, strings.Join(values, " or "))
		return values[0]
	}
	return value
}

func (r *reader) flag(key string, fallback bool) bool {
	if fallback {
		return r.choice(key, "true", "false") == "true"
	}
	return r.choice(key, "false", "true") == "true"
}

func (r *reader) list(key string) (items []string) {
	for item := range strings.SplitSeq(r.text(key, ""), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
