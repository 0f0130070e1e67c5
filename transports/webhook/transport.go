package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/secret"
)

// Transport posts messages to one endpoint. It is an [evtoutbox.Transport].
type Transport struct {
	client      *http.Client
	pools       *pools // Nil if the client's connections are out of reach.
	link        linkWatch
	droppedAt   atomic.Pointer[time.Time] // When a connection was last closed as dead.
	request     *http.Request             // Copied for each message.
	host        string                    // All of the address that errors may show.
	keys        signingKeys
	fixedHeader http.Header
	contentType string
	secrets     *secret.Filter
	slots       chan struct{} // Holds a value for each request in flight.
}

// New returns a transport that sends through a copy of the client, which may be nil.
// It never follows a redirect, whatever the client's policy.
//
// The client's http.Transport, with its TLS and proxy settings, is copied too. The
// copy closes a connection that is idle for two seconds, so there is nothing to close.
func New(client *http.Client, cfg Config) (*Transport, error) {
	endpoint, endpointErr := cfg.endpoint()
	keys, secretsErr := parseSecrets(cfg.Secrets)
	fixedHeader, headerErr := cfg.fixedHeader()
	if err := cmp.Or(endpointErr, secretsErr, headerErr); err != nil {
		return nil, fmt.Errorf("webhook: %w: %w", evtoutbox.ErrSetup, err)
	}
	if cfg.MaxConnections < 0 {
		return nil, fmt.Errorf("webhook: %w: MaxConnections is %d; make it positive, or 0 for the default", evtoutbox.ErrSetup, cfg.MaxConnections)
	}
	request, err := http.NewRequest(http.MethodPost, cfg.URL, http.NoBody)
	if err != nil {
		return nil, fmt.Errorf("webhook: %w: %w", evtoutbox.ErrSetup, withoutURL(err))
	}
	maxConnections := cmp.Or(cfg.MaxConnections, defaultMaxConnections)
	t := &Transport{
		request:     request,
		host:        endpoint.Host,
		keys:        keys,
		fixedHeader: fixedHeader,
		contentType: cmp.Or(cfg.ContentType, defaultContentType),
		secrets:     cfg.secretFilter(endpoint),
		slots:       make(chan struct{}, maxConnections),
	}
	t.client, t.pools = ownClient(client, maxConnections)
	t.link = linkWatch{probe: t.probe, waiting: map[*exchange]struct{}{}, cutOff: map[string]bool{}}
	return t, nil
}

// Publish posts one message and classifies the reply.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	delayed, err := t.takeSlot(ctx)
	if err != nil {
		return evtoutbox.Unavailable(fmt.Errorf("webhook: not sent to %s: %w", t.host, err))
	}
	defer func() { <-t.slots }()
	// Only now, so that the many that wait for a slot hold nothing.
	header, err := t.header(msg)
	if err != nil {
		return evtoutbox.Permanent(err)
	}

	watched, exchange := t.link.begin(ctx, msg.ID)
	defer exchange.cancel(nil)
	request := t.request.WithContext(watched)
	setBody(request, msg.Payload)
	t.stamp(header, msg)
	request.Header = header

	reply, err := t.client.Do(request)
	link := t.link.end(exchange, err == nil)
	if err == nil {
		defer reply.Body.Close()
		return t.classifyReply(reply, header)
	}
	healed := errors.Is(context.Cause(watched), errLinkHealed)
	t.dropDeadConnections(link, healed, errors.Is(err, context.DeadlineExceeded))

	err = t.secrets.Error(withoutURL(err)) // It may quote a malformed reply.
	switch {
	case link.connecting || isTLSAlert(err):
		return evtoutbox.Unavailable(fmt.Errorf("webhook: cannot connect to %s: %w", t.host, err))
	case healed || link.silent || t.gaveUpConnection(err):
		return evtoutbox.Unavailable(fmt.Errorf("webhook: the connection to %s went silent: %w", t.host, err))
	case delayed && ctx.Err() != nil:
		// The endpoint was not given its full time, so this is not the message's failure.
		return evtoutbox.Unavailable(fmt.Errorf("webhook: no reply from %s in the time left after waiting for a connection: %w", t.host, ctx.Err()))
	}
	return fmt.Errorf("webhook: no reply from %s: %w", t.host, err)
}

// dropDeadConnections keeps the next attempt off what a failed one has shown to be dead.
func (t *Transport) dropDeadConnections(link ending, healed, timedOut bool) {
	// An HTTP/2 connection outlives its requests, and another's pool may have no pings.
	if link.conn != nil && (healed || t.pools == nil && timedOut && link.alone) {
		t.droppedAt.Store(new(time.Now()))
		_ = link.conn.Close()
	}
	if healed && t.pools != nil {
		t.pools.closeIdle()
	}
}

// gaveUpConnection reports whether this side closed a request's connection as dead.
func (t *Transport) gaveUpConnection(err error) bool {
	if at := t.droppedAt.Load(); at != nil && time.Since(*at) < time.Second && errors.Is(err, net.ErrClosed) {
		return true
	}
	return isLostPing(err)
}

// takeSlot waits for room in flight, and reports whether that took over a tenth
// of the attempt's time. It gives up at half: a request sent later would likely
// be cut off after the endpoint had begun on it.
func (t *Transport) takeSlot(ctx context.Context) (delayed bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	select {
	case t.slots <- struct{}{}:
		return false, nil
	default:
	}

	start := time.Now()
	deadline, limited := ctx.Deadline()
	allowed := deadline.Sub(start)
	var giveUp <-chan time.Time
	if limited {
		timer := time.NewTimer(allowed / 2)
		defer timer.Stop()
		giveUp = timer.C
	}
	select {
	case t.slots <- struct{}{}:
		return limited && time.Since(start) > allowed/10, nil
	case <-giveUp:
	case <-ctx.Done():
	}
	return false, fmt.Errorf("all %d connections stayed busy; speed up the endpoint or raise MaxConnections: %w",
		cap(t.slots), cmp.Or(ctx.Err(), context.DeadlineExceeded))
}

// withoutURL strips the address, which may hold a token, from a client's error.
func withoutURL(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	}
	return err
}
