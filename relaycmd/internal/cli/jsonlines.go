package cli

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// longestInputLine fits the largest message with every byte escaped.
const longestInputLine = 7 * largestMessage

// input is what enqueue was given.
type input struct {
	messages []evtoutbox.Message
	lines    []int // The line of each, if they came in lines.
}

// readLines reads a message from each line that is not blank.
func readLines(source io.Reader, prepare func(evtoutbox.Message) (evtoutbox.Message, error)) (in input, _ error) {
	lines := bufio.NewScanner(transform.NewReader(source, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, longestInputLine)
	number := 1
	for ; lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		msg, err := parseLine(lines.Bytes())
		if err == nil {
			msg, err = prepare(msg)
		}
		if err != nil {
			return in, fmt.Errorf("line %d: %s", number, err.Error()) // Bad data is a failure, not misuse.
		}
		in.messages, in.lines = append(in.messages, msg), append(in.lines, number)
	}
	if err := lines.Err(); err != nil {
		return in, fmt.Errorf("line %d: %w", number, err)
	}
	return in, nil
}

var (
	messageFields = []string{"id", "topic", "key", "ordering_key", "payload", "payload_base64", "headers", "priority", "deliver_after"}
	knownFields   = slices.Concat(messageFields, stateFields)
)

func parseLine(line []byte) (msg evtoutbox.Message, _ error) {
	if !utf8.Valid(line) {
		return msg, errors.New("it is not UTF-8; save the input as UTF-8, and put binary data in payload_base64")
	}
	if err := json.Unmarshal(line, new(json.RawMessage)); err != nil {
		return msg, fmt.Errorf("it is not JSON (%w); write one whole object on each line, as `jq -c` does", err)
	}
	seen := map[string]bool{}
	err := eachMember("it", line, func(name string, value json.RawMessage) error {
		field, known := spelling.Match(name, knownFields)
		if !known {
			return fmt.Errorf("a message has no field%s%s", spelling.Quoted(name), spelling.Hint(name, messageFields))
		}
		if string(value) == "null" {
			return nil
		}
		meaning := strings.TrimSuffix(strings.TrimPrefix(field, "ordering_"), "_base64")
		if seen[meaning] {
			return fmt.Errorf("the %s is given twice", meaning)
		}
		seen[meaning] = true
		return setField(&msg, field, value)
	})
	if err == nil && !seen["payload"] {
		err = errors.New(`it has no payload; for an empty one, write "payload": ""`)
	}
	return msg, err
}

func setField(msg *evtoutbox.Message, field string, value json.RawMessage) (err error) {
	switch {
	case slices.Contains(stateFields, field):
		return nil
	case field == "payload" && value[0] != '"':
		msg.Payload = value
		return nil
	case field == "headers":
		msg.Headers = map[string]string{}
		return eachMember(field, value, func(name string, value json.RawMessage) (err error) {
			if _, repeated := msg.Headers[name]; repeated {
				return fmt.Errorf("the header %.64q is given twice", name)
			}
			msg.Headers[name], err = scalarText(fmt.Sprintf("the header %.64q", name), value)
			return err
		})
	}
	text, err := scalarText(field, value)
	if err != nil {
		return err
	}
	switch field {
	case "id":
		msg.ID = text
	case "topic":
		msg.Topic = text
	case "key", "ordering_key":
		msg.Key = text
	case "payload":
		msg.Payload = []byte(text)
	case "payload_base64":
		if msg.Payload, err = base64.StdEncoding.DecodeString(text); err != nil {
			err = fmt.Errorf("payload_base64 must be standard base64 with its padding: %w", err)
		}
	case "priority":
		if msg.Priority, err = strconv.Atoi(strings.TrimSuffix(text, ".0")); err != nil {
			err = errors.New("priority must be a whole number")
		}
	case "deliver_after":
		msg.DeliverAfter, err = parseTime(field, text, future)
	}
	return err
}

// eachMember visits the members of valid JSON, with their values as they are written.
// Decoding into a struct or a map would hide a repeated name.
func eachMember(what string, valid []byte, visit func(name string, value json.RawMessage) error) error {
	decoder := json.NewDecoder(bytes.NewReader(valid))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return fmt.Errorf("%s must be a JSON object", what)
	}
	for decoder.More() {
		token, _ := decoder.Token()
		name, _ := token.(string)
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		if err := visit(name, value); err != nil {
			return err
		}
	}
	return nil
}

// escapes matches each of a string's escapes, and captures half a surrogate pair.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

// scalarText returns a string's text, or a number or boolean as it is written.
func scalarText(what string, value json.RawMessage) (text string, err error) {
	switch value[0] {
	case '{', '[', 'n':
		return "", fmt.Errorf("%s must be a string", what)
	case '"':
		err = json.Unmarshal(value, &text)
	default:
		return string(value), nil
	}
	// The decoder silently replaces half a pair.
	if strings.ContainsRune(text, utf8.RuneError) && slices.ContainsFunc(escapes.FindAllSubmatch(value, -1), func(m [][]byte) bool { return m[1] != nil }) {
		return "", fmt.Errorf("%s has half of a surrogate pair, which UTF-8 cannot hold; fix the text, or use payload_base64", what)
	}
	return text, err
}
