package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
	"github.com/evtoutbox/outbox/transports/cloudevents"
)

// TransportSettings say where messages go.
type TransportSettings struct {
	Address

	TLS TLSSettings

	// CloudEvents turns wrapping on if it has a Source. Its binding follows the URL.
	CloudEvents EventSettings
}

// IsSet reports whether any of them is given.
func (s TransportSettings) IsSet() bool {
	return s.isSet() || s.TLS != TLSSettings{} || s.CloudEvents != EventSettings{}
}

// Key is the same for settings that could share a client. It holds their secrets.
func (s TransportSettings) Key() string {
	return fmt.Sprintf("%s %#v %#v", s.key(), s.TLS, s.CloudEvents)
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

	// Opened is what the driver returned.
	Opened *driverkit.Transport

	// Broken yields an error if the destination is gone for good, as a closed
	// standard output is.
	Broken <-chan error

	// Close closes the client.
	Close func()

	inner    evtoutbox.Transport
	secrets  *redact.Filter
	origin   Origin
	endpoint string
}

// OpenTransport returns the transport, whose server need not be up.
func (c Connector) OpenTransport(settings TransportSettings) (*Transport, error) {
	driver, common, err := c.request(c.Transports, "transport", settings.Address)
	if err != nil {
		return nil, err
	}
	if scheme := common.URL.Scheme; settings.TLS != (TLSSettings{}) && !slices.Contains(driver.TLSSchemes, scheme) {
		return nil, settings.Origin.Misuse("the %s flags cannot be used when %s begins with %s:; change the URL, or unset the flag or its variable", Flag("tls"), Flag("transport"), scheme)
	}
	req := driverkit.TransportRequest{Request: common}
	if req.Flags, err = c.readOptions(driver, settings.Address, req.Flags); err != nil {
		return nil, err
	}
	if req.TLS, err = settings.TLS.config(settings.Origin); err != nil {
		return nil, err
	}
	opened, err := driver.OpenTransport(req)
	if err != nil {
		return nil, settings.Origin.Blame(err, fieldsOf(driver, "transport"))
	}
	if opened == nil || opened.Transport == nil {
		return nil, openedNothing(driver, "transport")
	}
	t := &Transport{
		Name: cmp.Or(opened.Name, req.URL.Server()), System: cmp.Or(driver.System, driver.Schemes[0]), Opened: opened, Close: closeSoon(opened.Close),
		inner: opened.Transport, secrets: c.Secrets, origin: settings.Origin,
	}
	if t.endpoint = opened.Endpoint; t.endpoint == "" && req.URL.Hosts == nil {
		t.endpoint = req.URL.Path // The default name is only the scheme.
	}
	if stdout, ok := opened.Transport.(*lineWriter); ok {
		t.Broken = stdout.broken
	}
	if err := t.wrapEvents(settings.CloudEvents, cmp.Or(driver.Events, cloudevents.HTTP)); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Transport) wrapEvents(events EventSettings, binding cloudevents.Binding) (err error) {
	if events == (EventSettings{}) {
		return nil
	}
	t.inner, err = cloudevents.New(t.inner, cloudevents.Config{Binding: binding, Source: events.Source, TypePrefix: events.TypePrefix, ContentType: events.ContentType})
	return t.origin.Blame(err, Fields{"Source": "cloudevents-source", "TypePrefix": "cloudevents-type-prefix", "ContentType": "cloudevents-content-type"})
}

// SameAs reports whether the two go to one broker, or to one webhook.
func (t *Transport) SameAs(other *Transport) bool {
	return t.Name == other.Name && t.endpoint == other.endpoint
}

// OnlyDials says that [Transport.Probe] connects, and asks the destination nothing.
func (t *Transport) OnlyDials() bool { return t.Opened.Dial != nil }

// Probe is Check, and also connects to a destination that Check leaves alone.
func (t *Transport) Probe(ctx context.Context) error {
	if t.OnlyDials() {
		return t.explain(t.Opened.Dial(ctx))
	}
	return t.Check(ctx)
}

// Publish implements [evtoutbox.Transport].
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	return t.secrets.Error(ofOwnClient(t.inner.Publish(ctx, msg)))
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
		err = evtoutbox.BadSetup(untrusted, "give the server's authority as %s, or its name as %s", t.origin.Name("tls-ca"), t.origin.Name("tls-server-name"))
	}
	return t.secrets.Error(ofOwnClient(err))
}

// ofOwnClient drops the remedy for a client that has failed for good. That is advice to
// the program which made the client, and a relay makes a new one by itself.
func ofOwnClient(err error) error {
	if setup, ok := errors.AsType[*evtoutbox.SetupError](err); ok && errors.Is(err, evtoutbox.ErrClientUnusable) {
		return evtoutbox.ClientUnusable(setup.Cause)
	}
	return err
}

// Unwrap lets [evtoutbox.As] find the transport's other abilities.
func (t *Transport) Unwrap() evtoutbox.Transport { return t.inner }
