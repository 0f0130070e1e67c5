package cloudevents

import (
	"fmt"
	"strings"
)

// Binding says how attributes are written for the wrapped transport's protocol.
type Binding string

// The bindings of the transports in this module.
const (
	HTTP  Binding = "http"
	NATS  Binding = "nats"
	Kafka Binding = "kafka"

	// AMQP applies the names of the AMQP 1.0 binding to RabbitMQ's 0-9-1, which
	// has no binding of its own.
	AMQP Binding = "amqp"

	// Redis applies Kafka's names to the fields of a stream's entry, which have no
	// binding of their own.
	Redis Binding = "redis"

	// AWS applies Kafka's names to the message attributes of SQS and SNS, which have no
	// binding of their own.
	AWS Binding = "aws"
)

type spelling struct {
	prefix            string
	contentTypeHeader string
	percentEncoded    bool
}

func (b Binding) spelling() (spelling, bool) {
	switch b {
	case HTTP:
		return spelling{prefix: "ce-", contentTypeHeader: "Content-Type", percentEncoded: true}, true
	case NATS:
		return spelling{prefix: "ce-", contentTypeHeader: "ce-datacontenttype", percentEncoded: true}, true
	case Kafka, Redis, AWS:
		return spelling{prefix: "ce_", contentTypeHeader: "content-type"}, true
	case AMQP:
		return spelling{prefix: "cloudEvents_", contentTypeHeader: "Content-Type"}, true
	}
	return spelling{}, false
}

// attribute returns the attribute that a message's header names, if any.
func (s spelling) attribute(header string) (string, bool) {
	for _, prefix := range [...]string{"ce-", s.prefix} {
		if len(header) >= len(prefix) && strings.EqualFold(header[:len(prefix)], prefix) {
			return strings.ToLower(header[len(prefix):]), true
		}
	}
	return "", false
}

// set writes a header, encoded if it is an attribute and the binding says so.
func (s spelling) set(headers map[string]string, name, value string) {
	if s.percentEncoded && strings.HasPrefix(name, s.prefix) {
		value = percentEncode(value)
	}
	headers[name] = value
}

func percentEncode(value string) string {
	unsafe := func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '%' }
	if !strings.ContainsFunc(value, unsafe) {
		return value
	}
	var encoded []byte
	for _, b := range []byte(value) {
		if unsafe(rune(b)) {
			encoded = fmt.Appendf(encoded, "%%%02X", b)
		} else {
			encoded = append(encoded, b)
		}
	}
	return string(encoded)
}
