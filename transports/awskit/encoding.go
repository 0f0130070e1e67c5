package awskit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The attributes that declare an encoding. No message's own header begins with "Outbox-".
const (
	// attributeEncoding is "base64" or "empty" if the body is not the payload.
	attributeEncoding = "Outbox-Encoding"

	// AttributeHeaders is a JSON object of the headers that are not attributes themselves.
	AttributeHeaders = "Outbox-Headers"
)

const (
	maxAttributes = 10
	maxNameLength = 256
	maxIDLength   = 128
)

// An Entry is a message in the form that SQS and SNS take.
type Entry struct {
	// ID identifies the entry within one request.
	ID string

	Body string

	// Attributes all have the type String.
	Attributes map[string]string

	// GroupID and DeduplicationID are nil unless the destination is FIFO.
	GroupID, DeduplicationID *string
}

// Attributes returns the entry's attributes in a client's own type, which convert makes.
func Attributes[V any](e Entry, convert func(dataType, value *string) V) map[string]V {
	converted, dataType := make(map[string]V, len(e.Attributes)), new("String")
	for name, value := range e.Attributes {
		converted[name] = convert(dataType, &value)
	}
	return converted
}

// size is what AWS counts against its limits.
func (e Entry) size() int {
	size := len(e.Body)
	for name, value := range e.Attributes {
		size += len(name) + len("String") + len(value)
	}
	return size
}

func encode(msg evtoutbox.ClaimedMessage, fifo bool) (Entry, error) {
	e, encoding := Entry{Attributes: msg.WireHeaders()}, ""
	switch {
	case len(msg.Payload) == 0:
		e.Body, encoding = "-", "empty"
	case utf8.Valid(msg.Payload) && !bytes.ContainsFunc(msg.Payload, isForbidden) && len(bytes.TrimSpace(msg.Payload)) > 0:
		e.Body = string(msg.Payload)
	default:
		e.Body, encoding = base64.StdEncoding.EncodeToString(msg.Payload), "base64"
	}
	if encoding != "" {
		e.Attributes[attributeEncoding] = encoding
	}
	if fifo {
		id := deduplicationID(msg)
		e.GroupID, e.DeduplicationID = new(cmp.Or(groupID(msg.Key), id)), &id
	}
	return e, pack(e.Attributes)
}

// isForbidden reports whether the character is illegal in XML, and so in SQS.
func isForbidden(r rune) bool {
	return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
}

func canBeAttribute(name, value string) bool {
	outsideAlphabet := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '-' && r != '.'
	}
	first, _, dotted := strings.Cut(name, ".")
	if dotted && (first == "" || strings.HasSuffix(name, ".") || strings.Contains(name, "..") || strings.EqualFold(first, "aws") || strings.EqualFold(first, "amazon")) {
		return false
	}
	return name != "" && len(name) <= maxNameLength && !strings.ContainsFunc(name, outsideAlphabet) &&
		value != "" && utf8.ValidString(value) && !strings.ContainsFunc(value, isForbidden)
}

// rank orders the headers that compete for the ten attributes, which are all that an SNS filter
// sees.
func rank(name string) int {
	switch name {
	case evtoutbox.HeaderID, evtoutbox.HeaderTopic, evtoutbox.HeaderKey, evtoutbox.HeaderCreatedAt, attributeEncoding:
		return 0
	case "ce_id", "ce_source", "ce_specversion", "ce_type":
		return 1
	case "content-type":
		return 2
	case "ce_partitionkey", "ce_time": // Outbox-Key and Outbox-Created-At say the same.
		return 4
	}
	return 3
}

// pack moves what cannot be an attribute into [AttributeHeaders].
func pack(attributes map[string]string) error {
	plain := len(attributes) <= maxAttributes
	for name, value := range attributes {
		plain = plain && canBeAttribute(name, value)
	}
	if plain {
		return nil
	}
	packed := map[string]string{}
	for name, value := range attributes {
		if !canBeAttribute(name, value) {
			if !utf8.ValidString(name) || !utf8.ValidString(value) { // JSON would alter it.
				return fmt.Errorf("the header %.64q is not valid UTF-8; encode it", name)
			}
			packed[name] = value
			delete(attributes, name)
		}
	}
	names := slices.SortedFunc(maps.Keys(attributes), func(a, b string) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a, b)) })
	for _, name := range names[min(len(names), maxAttributes-1):] {
		packed[name] = attributes[name]
		delete(attributes, name)
	}
	var object strings.Builder
	encoder := json.NewEncoder(&object)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(packed)
	attributes[AttributeHeaders] = escapeForXML.Replace(object.String())
	return err
}

var escapeForXML = strings.NewReplacer("\uFFFE", `\ufffe`, "\uFFFF", `\uffff`, "\n", "")

func fits(id string) bool {
	return len(id) <= maxIDLength && !strings.ContainsFunc(id, func(r rune) bool { return r < '!' || r > '~' })
}

func groupID(key string) string {
	if fits(key) {
		return key
	}
	return fmt.Sprintf("sha256-%x", sha256.Sum256([]byte(key)))
}

// deduplicationID hashes everything that stays the same in a retry. AWS drops a repeated ID and
// reports success, so with the message's ID alone, a different message that reused it would be
// lost.
func deduplicationID(msg evtoutbox.ClaimedMessage) string {
	fields := binary.AppendVarint(make([]byte, 0, 256), msg.CreatedAt.UnixMicro())
	fields = binary.AppendVarint(fields, int64(msg.Replays))
	payload := sha256.Sum256(msg.Payload)
	fields = append(fields, payload[:]...)
	add := func(texts ...string) {
		for _, text := range texts {
			fields = append(binary.AppendVarint(fields, int64(len(text))), text...)
		}
	}
	add(msg.ID, msg.Topic, msg.Key, msg.Subscription)
	for _, name := range slices.Sorted(maps.Keys(msg.Headers)) {
		switch strings.ToLower(name) {
		case "traceparent", "tracestate", "baggage": // Tracing sets them anew for each attempt.
		default:
			add(name, msg.Headers[name])
		}
	}
	sum := sha256.Sum256(fields)
	digest := hex.EncodeToString(sum[:16])
	if id := msg.ID + "~" + digest; fits(id) {
		return id
	}
	return digest
}

// Decode returns the headers and payload of an SQS or SNS message, ready for
// [evtoutbox.FromWire]. A message from another producer is returned unchanged.
func Decode(body string, attributes map[string]string) (headers map[string]string, payload []byte, err error) {
	headers = make(map[string]string, len(attributes))
	if object, ok := attributes[AttributeHeaders]; ok && (json.Unmarshal([]byte(object), &headers) != nil || headers == nil) {
		return nil, nil, errors.New("the attribute " + AttributeHeaders + " is not a JSON object of strings")
	}
	maps.Copy(headers, attributes)
	delete(headers, AttributeHeaders)
	delete(headers, attributeEncoding)
	switch encoding := attributes[attributeEncoding]; encoding {
	case "":
		return headers, []byte(body), nil
	case "empty":
		return headers, []byte{}, nil
	case "base64":
		if payload, err = base64.StdEncoding.DecodeString(body); err != nil {
			return nil, nil, fmt.Errorf("the body is not base64, as the attribute %s says: %w", attributeEncoding, err)
		}
		return headers, payload, nil
	default:
		return nil, nil, fmt.Errorf("the attribute %s is %.32q, which this version cannot decode", attributeEncoding, encoding)
	}
}
