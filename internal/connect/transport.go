package connect

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
	"github.com/evtoutbox/outbox/transports/cloudevents"
)

// TransportForms lists the URLs of transports, for help and error texts.
const TransportForms = "nats://HOST, kafka://HOST, amqp(s)://HOST/VHOST, http(s)://HOST/PATH or stdout:"

// TransportSettings say where messages go.
type TransportSettings struct {
	URL Secret
	TLS TLSSettings

	// TopicPrefix is for NATS and Kafka.
	TopicPrefix string

	NATSCredentialsFile string

	KafkaKeyHeader string
	SASLMechanism  string
	SASLUser       string
	SASLPassword   Secret

	AMQPExchange string

	// BearerToken is for a webhook or NATS.
	BearerToken Secret

	// WebhookSecrets is one signing secret, or several between spaces or lines.
	WebhookSecrets Secret

	// CloudEvents turns wrapping on if it has a Source. Its binding follows the URL.
	CloudEvents EventSettings
}

// EventSettings are the fields of a [cloudevents.Config] that have flags.
type EventSettings struct{ Source, TypePrefix, ContentType string }

// Transport is a destination and the client beneath it. Its errors, which end up
// in the store, have their secrets masked.
type Transport struct {
	// Name says where it goes, with no secret.
	Name string

	// System is its kind, as OpenTelemetry names it.
	System string

	// NATS is set for that broker.
	NATS *nats.Conn

	// Broken yields an error if the destination is gone for good, as a closed
	// standard output is.
	Broken <-chan error

	// Close closes the client.
	Close func()

	inner   evtoutbox.Transport
	secrets *redact.Filter

	// These are for a webhook.
	endpoint string
	dial     func(context.Context) error
}

// SameAs reports whether the two go to one broker, or to one webhook.
func (t *Transport) SameAs(other *Transport) bool {
	return t.Name == other.Name && t.endpoint == other.endpoint
}

// Probe is Check, and also connects to a webhook, which Check leaves alone.
func (t *Transport) Probe(ctx context.Context) error {
	if t.dial != nil {
		return t.explain(t.dial(ctx))
	}
	return t.Check(ctx)
}

// Publish implements [evtoutbox.Transport].
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	return t.secrets.Error(t.inner.Publish(ctx, msg))
}

// Check implements [evtoutbox.Checker].
func (t *Transport) Check(ctx context.Context) error {
	checker, ok := evtoutbox.As[evtoutbox.Checker](t.inner)
	if !ok {
		return nil
	}
	return t.explain(checker.Check(ctx))
}

func (t *Transport) explain(err error) error {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		err = fmt.Errorf("%w: %w; give the server's authority as --tls-ca, or its name as --tls-server-name", evtoutbox.ErrSetup, untrusted)
	}
	return t.secrets.Error(err)
}

// Unwrap lets [evtoutbox.As] find the transport's other abilities.
func (t *Transport) Unwrap() evtoutbox.Transport { return t.inner }

// transportKind is how to deal with one scheme.
type transportKind struct {
	open    func(Connector, address, TransportSettings) (*Transport, error)
	system  string
	binding cloudevents.Binding
	takes   []string // The flags that apply.
}

const (
	tlsFlags  = "the --tls flags"
	saslFlags = "the --sasl flags"
)

func transportKinds() map[string]transportKind {
	return map[string]transportKind{
		"nats":   {Connector.openNATS, "nats", cloudevents.NATS, []string{tlsFlags, "--nats-creds", "--topic-prefix", "--bearer-token"}},
		"kafka":  {Connector.openKafka, "kafka", cloudevents.Kafka, []string{tlsFlags, saslFlags, "--topic-prefix", "--kafka-key-header"}},
		"amqp":   {Connector.openRabbitMQ, "rabbitmq", cloudevents.AMQP, []string{"--amqp-exchange"}},
		"amqps":  {Connector.openRabbitMQ, "rabbitmq", cloudevents.AMQP, []string{tlsFlags, "--amqp-exchange"}},
		"http":   {Connector.openWebhook, "webhook", cloudevents.HTTP, []string{"--bearer-token", "--webhook-secret"}},
		"https":  {Connector.openWebhook, "webhook", cloudevents.HTTP, []string{tlsFlags, "--bearer-token", "--webhook-secret"}},
		"stdout": {Connector.openStdout, "stdout", cloudevents.HTTP, nil},
	}
}

func (s TransportSettings) given() map[string]bool {
	return map[string]bool{
		tlsFlags:             s.TLS != TLSSettings{},
		saslFlags:            s.SASLMechanism != "" || s.SASLUser != "" || s.SASLPassword.IsSet(),
		"--nats-creds":       s.NATSCredentialsFile != "",
		"--topic-prefix":     s.TopicPrefix != "",
		"--kafka-key-header": s.KafkaKeyHeader != "",
		"--amqp-exchange":    s.AMQPExchange != "",
		"--bearer-token":     s.BearerToken.IsSet(),
		"--webhook-secret":   s.WebhookSecrets.IsSet(),
	}
}

// OpenTransport returns the transport, whose server need not be up. If schemes are
// given, it refuses any other.
func (c Connector) OpenTransport(settings TransportSettings, schemes ...string) (*Transport, error) {
	kinds := transportKinds()
	addr, err := c.address("--transport", settings.URL, slices.Collect(maps.Keys(kinds)), TransportForms)
	if err != nil {
		return nil, err
	}
	if len(schemes) > 0 && !slices.Contains(schemes, addr.scheme) {
		return nil, Misuse("for this command, --transport must begin with %s://", schemes[0])
	}
	// To ignore a setting could mean sending in the clear what was meant to be secured.
	kind, given := kinds[addr.scheme], settings.given()
	for _, flag := range slices.Sorted(maps.Keys(given)) {
		if given[flag] && !slices.Contains(kind.takes, flag) {
			return nil, Misuse("%s cannot be used when --transport begins with %s:; change the URL, or unset the flag or its variable", flag, addr.scheme)
		}
	}
	transport, err := kind.open(c, addr, settings)
	if err != nil {
		return nil, err
	}
	transport.secrets, transport.System = c.Secrets, kind.system
	if err := transport.wrapEvents(settings.CloudEvents, kind.binding); err != nil {
		transport.Close()
		return nil, err
	}
	return transport, nil
}

func (t *Transport) wrapEvents(events EventSettings, binding cloudevents.Binding) (err error) {
	if events == (EventSettings{}) {
		return nil
	}
	cfg := cloudevents.Config{Binding: binding, Source: events.Source, TypePrefix: events.TypePrefix, ContentType: events.ContentType}
	if t.inner, err = cloudevents.New(t.inner, cfg); err != nil {
		asFlags := strings.NewReplacer("Source is", "--cloudevents-source is",
			"TypePrefix is", "--cloudevents-type-prefix is", "ContentType is", "--cloudevents-content-type is")
		return Misuse("%s", asFlags.Replace(err.Error()))
	}
	return nil
}

// Secret reads a secret, and has it masked from then on.
func (c Connector) Secret(flag string, source Secret) (string, error) {
	value, err := source.read(flag)
	c.Secrets.Add(value)
	return value, err
}
