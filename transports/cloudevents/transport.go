package cloudevents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"mime"
	"net/url"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Config holds the options of a [Transport]. Binding and Source are required.
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Binding must match the wrapped transport.
	Binding Binding

	// Source names the producer, as a URI reference such as "/shop/orders".
	// Consumers tell events apart by source and ID, so keep it stable.
	Source string

	// TypePrefix goes before each topic to make the type, as in "com.example.".
	TypePrefix string

	// ContentType is for messages with no Content-Type header of their own. The
	// default is "application/json".
	ContentType string
}

// Transport adds CloudEvents attributes and passes the message on. It is an
// [evtoutbox.Transport].
type Transport struct {
	next     evtoutbox.Transport
	cfg      Config
	spelling spelling
}

// New wraps a transport.
func New(next evtoutbox.Transport, cfg Config) (*Transport, error) {
	cfg.ContentType = cmp.Or(cfg.ContentType, "application/json")
	spelling, known := cfg.Binding.spelling()
	_, sourceErr := url.Parse(cfg.Source)
	var err error
	switch {
	case next == nil:
		err = fmt.Errorf("%w: the transport to wrap is nil; pass one", evtoutbox.ErrSetup)
	case !known:
		err = evtoutbox.BadSetting("Binding", "is %.64q; use %q, %q, %q, %q, %q or %q, to match the wrapped transport", cfg.Binding, HTTP, NATS, Kafka, AMQP, Redis, AWS)
	case cfg.Source == "" || sourceErr != nil || !isText(cfg.Source) || strings.Contains(cfg.Source, " "):
		err = evtoutbox.BadSetting("Source", `is %.64q; make it a URI reference such as "/shop/orders"`, cfg.Source)
	case !isText(cfg.TypePrefix + "topic"):
		err = evtoutbox.BadSetting("TypePrefix", `is %.64q; make it plain text such as "com.example."`, cfg.TypePrefix)
	case !isDataType(cfg.ContentType):
		err = evtoutbox.BadSetting("ContentType", "is %.64q; make it the media type of the payload", cfg.ContentType)
	default:
		return &Transport{next: next, cfg: cfg, spelling: spelling}, nil
	}
	return nil, fmt.Errorf("cloudevents: %w", err)
}

// Unwrap returns the wrapped transport.
func (t *Transport) Unwrap() evtoutbox.Transport { return t.next }

// Publish sends the message as an event. One whose headers would make an
// invalid event is refused as permanent.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	headers, err := t.headers(msg)
	if err != nil {
		return evtoutbox.Permanent(fmt.Errorf("cloudevents: %w", err))
	}
	msg.Headers = headers
	return t.next.Publish(ctx, msg)
}

func (t *Transport) headers(msg evtoutbox.ClaimedMessage) (map[string]string, error) {
	const added = 7
	headers := make(map[string]string, len(msg.Headers)+added)
	set := func(attribute, value string) { t.spelling.set(headers, t.spelling.prefix+attribute, value) }
	has := func(attribute string) bool { _, ok := headers[t.spelling.prefix+attribute]; return ok }

	contentType := t.cfg.ContentType
	for name, value := range msg.Headers {
		attribute, isAttribute := t.spelling.attribute(name)
		switch {
		case isAttribute:
			if err := checkAttribute(attribute, value); err != nil {
				return nil, fmt.Errorf("the header %.64q %w", name, err)
			}
			if has(attribute) {
				return nil, fmt.Errorf("two headers set the attribute %.64q; remove one", attribute)
			}
			set(attribute, value)
		case strings.EqualFold(name, "Content-Type"):
			if !isDataType(value) {
				return nil, fmt.Errorf("the Content-Type is %.64q; make it the media type of the payload, not of an envelope", value)
			}
			contentType = value
		default:
			headers[name] = value
		}
	}

	set("specversion", "1.0")
	set("id", msg.ID)
	set("source", t.cfg.Source)
	set("time", msg.CreatedAt.UTC().Format(time.RFC3339Nano))
	if !has("type") {
		set("type", t.cfg.TypePrefix+msg.Topic)
	}
	if msg.Key != "" {
		set("partitionkey", msg.Key)
	}
	t.spelling.set(headers, t.spelling.contentTypeHeader, contentType)
	return headers, nil
}

func checkAttribute(name, value string) error {
	switch name {
	case "specversion", "id", "source", "time", "partitionkey", "datacontenttype", "data":
		return errors.New("names an attribute that comes from the message or the configuration; remove it")
	case "type", "subject":
		if value == "" {
			return errors.New("is empty; give it a value or remove it")
		}
	case "dataschema":
		if schema, err := url.Parse(value); err != nil || !schema.IsAbs() {
			return errors.New("is not an absolute URI; correct it")
		}
	}
	if name == "" || strings.ContainsFunc(name, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }) {
		return errors.New("is not an attribute's name; use only letters and digits after the prefix")
	}
	return nil
}

// isDataType excludes the types that tell a consumer to look for the attributes
// in the body.
func isDataType(contentType string) bool {
	mediaType, _, err := mime.ParseMediaType(contentType)
	return err == nil && isText(contentType) && !strings.HasPrefix(mediaType, "application/cloudevents")
}

// isText reports whether every transport can carry the value in a header.
func isText(value string) bool {
	return evtoutbox.Message{ID: "-", Topic: "-", Headers: map[string]string{"-": value}}.Validate() == nil
}
