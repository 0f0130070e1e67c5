package evtoutbox

import (
	"fmt"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxTextBytes   = 255
	maxHeaders     = 128
	maxHeaderBytes = 32 << 10

	// defaultMessageBytes leaves room for the wire headers under the 1 MB
	// that NATS and Kafka allow by default.
	defaultMessageBytes = 960 << 10
	maxMessageBytes     = 8 << 20

	reservedHeaderPrefix = "outbox-"
)

// Validate checks a message against the limits that hold for every store:
//
//   - ID and Topic are required. They and Key hold 255 bytes each.
//   - There are at most 128 headers, of 32 KiB together. Their names are HTTP
//     tokens, distinct ignoring case, and do not begin with "Outbox-".
//   - Text is UTF-8 with no control characters and no space at either end.
//   - Priority fits an int16, and DeliverAfter lies in the years 1 to 9999.
//   - The whole message holds 8 MiB. [EnqueueConfig] sets a lower limit.
//
// The error is an [InvalidMessageError], which names the field.
func (m Message) Validate() error {
	switch {
	case m.ID == "":
		return invalid("ID", "is required")
	case m.Topic == "":
		return invalid("Topic", "is required")
	case m.Priority < math.MinInt16 || m.Priority > math.MaxInt16:
		return invalid("Priority", "is %d; keep it between %d and %d", m.Priority, math.MinInt16, math.MaxInt16)
	}
	for _, field := range [...]struct{ name, text string }{{"ID", m.ID}, {"Topic", m.Topic}, {"Key", m.Key}} {
		if len(field.text) > maxTextBytes {
			return invalid(field.name, "is %d bytes long; the limit is %d", len(field.text), maxTextBytes)
		}
		if fault := textFault(field.text); fault != "" {
			return invalid(field.name, "%s", fault)
		}
	}
	if year := m.DeliverAfter.UTC().Year(); year < 1 || year > 9999 {
		return invalid("DeliverAfter", "is in the year %d; keep it between 1 and 9999", year)
	}
	if err := validateHeaders(m.Headers); err != nil {
		return err
	}
	if size := m.Size(); size > maxMessageBytes {
		return invalid("Payload", "makes the message %d bytes; no outbox takes more than %d, so store the data elsewhere and send a reference", size, maxMessageBytes)
	}
	return nil
}

func validateHeaders(headers map[string]string) error {
	if len(headers) > maxHeaders {
		return invalid("Headers", "has %d entries; the limit is %d", len(headers), maxHeaders)
	}
	if size := headerBytes(headers); size > maxHeaderBytes {
		return invalid("Headers", "holds %d bytes; the limit is %d, so move data to the payload", size, maxHeaderBytes)
	}
	spellings := make(map[string]string, len(headers))
	for name, value := range headers {
		folded := strings.ToLower(name)
		switch {
		case !isToken(name):
			return invalid("Headers", "has the name %.64q; use only letters, digits and %s", name, tokenPunctuation)
		case strings.HasPrefix(folded, reservedHeaderPrefix):
			return invalid("Headers", `has the name %.64q; names that begin with "Outbox-" are reserved`, name)
		case spellings[folded] != "":
			return invalid("Headers", "has both %.64q and %.64q; names must differ by more than case", name, spellings[folded])
		}
		spellings[folded] = name
		// The value is left out of the error, since it may be a secret.
		if fault := textFault(value); fault != "" {
			return invalid("Headers", "has a value for %.64q that %s", name, fault)
		}
	}
	return nil
}

// textFault says why some broker or database would alter or refuse the text.
func textFault(text string) string {
	switch {
	case !utf8.ValidString(text):
		return "is not valid UTF-8; encode binary data, as base64 for example"
	case strings.ContainsFunc(text, unicode.IsControl):
		return "contains a control character, such as a newline or tab; remove or encode it"
	case strings.HasPrefix(text, " ") || strings.HasSuffix(text, " "):
		return "begins or ends with a space; trim it"
	}
	return ""
}

const tokenPunctuation = "!#$%&'*+-.^_`|~"

func isToken(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		return !alphanumeric && !strings.ContainsRune(tokenPunctuation, r)
	})
}

// InvalidMessageError is an [ErrInvalidMessage] about one field of a [Message].
type InvalidMessageError struct {
	// Field is the name of the field, as in "Topic".
	Field string

	// Problem continues a sentence that begins with Field: "is required". It never quotes a
	// header's value.
	Problem string
}

// Error names the field, and says what is wrong with it.
func (e *InvalidMessageError) Error() string {
	return fmt.Sprintf("%v: %s %s", ErrInvalidMessage, e.Field, e.Problem)
}

// Unwrap returns [ErrInvalidMessage].
func (e *InvalidMessageError) Unwrap() error { return ErrInvalidMessage }

func invalid(field, format string, args ...any) error {
	return &InvalidMessageError{Field: field, Problem: fmt.Sprintf(format, args...)}
}
