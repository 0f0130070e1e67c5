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
	"github.com/evtoutbox/outbox/redact"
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
	secrets     *redact.Filter
	limit       limit
}

// New returns a transport that sends through a copy of the client, which may be nil.
// It never follows a redirect, whatever the client's policy.
//
// The client's http.Transport is copied too, with its TLS and proxy settings. The copy closes
// connections that are idle for two seconds, so there is nothing for you to close.
//
// Another kind of RoundTripper, such as a tracing wrapper, cannot be adjusted. On the
// http.Transport behind it, set MaxIdleConnsPerHost to the most requests at once,
// IdleConnTimeout to 2 seconds and HTTP2.SendPingTimeout to 1 second, and use
// [Config.MaxConnections] in place of MaxConnsPerHost.
func New(client *http.Client, cfg Config) (*Transport, error) {
	endpoint, endpointErr := cfg.endpoint()
	keys, secretsErr := parseSecrets(cfg.Secrets)
	fixedHeader, headerErr := cfg.fixedHeader()
	if err := cmp.Or(endpointErr, secretsErr, headerErr); err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	if cfg.MaxConnections < 0 {
		return nil, fmt.Errorf("webhook: %w", evtoutbox.BadSetting("MaxConnections", "is %d; make it positive, or 0 for the default", cfg.MaxConnections))
	}
	request, err := http.NewRequest(http.MethodPost, cfg.URL, http.NoBody)
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", errBadURL)
	}
	t := &Transport{
		request:     request,
		host:        endpoint.Host,
		keys:        keys,
		fixedHeader: fixedHeader,
		contentType: cmp.Or(cfg.ContentType, defaultContentType),
		secrets:     cfg.secretFilter(endpoint),
	}
	t.client, t.pools = ownClient(client)
	t.limit = newLimit(cfg.MaxConnections, t.pools.maxConnections())
	t.link = linkWatch{probe: t.probe, waiting: map[*activeRequest]struct{}{}, cutOff: map[string]bool{}}
	return t, nil
}

// MaxConcurrency is [Config.MaxConnections] or the client's MaxConnsPerHost, whichever
// is lower, and zero if neither is set. It makes the transport an [evtoutbox.Limiter].
func (t *Transport) MaxConcurrency() int { return t.limit.hard }

// DefaultConcurrency is 64, or zero if [Config.MaxConnections] is set. It makes the
// transport an [evtoutbox.SoftLimiter].
func (t *Transport) DefaultConcurrency() int { return t.limit.soft }

// Publish posts one message and classifies the reply.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	waited, err := t.limit.acquire(ctx)
	if err != nil {
		return evtoutbox.Unavailable(fmt.Errorf("webhook: not sent to %s: %w", t.host, err))
	}
	defer t.limit.release(ctx)
	header, err := t.header(msg)
	if err != nil {
		return err
	}

	watched, activeRequest := t.link.begin(ctx, msg.ID)
	defer activeRequest.cancel(nil)
	request := t.request.WithContext(watched)
	setBody(request, msg.Payload)
	t.stamp(header, msg)
	request.Header = header

	reply, err := t.client.Do(request)
	link := t.link.end(activeRequest, err == nil)
	if err == nil {
		defer reply.Body.Close()
		return t.classifyReply(reply, header)
	}
	healed := errors.Is(context.Cause(watched), errLinkHealed)
	t.dropDeadConnections(link, healed, errors.Is(err, context.DeadlineExceeded))

	unsent := link.connecting || errors.Is(err, errNoConnection)
	err = t.secrets.Error(withoutURL(err)) // It may quote a malformed reply.
	switch {
	case unsent || isTLSAlert(err):
		return evtoutbox.Unavailable(fmt.Errorf("webhook: cannot connect to %s: %w", t.host, err))
	case healed || link.silent || t.gaveUpConnection(err):
		return evtoutbox.Unavailable(fmt.Errorf("webhook: the connection to %s went silent: %w", t.host, err))
	case waited && ctx.Err() != nil:
		// The endpoint was not given its full time, so this is not the message's failure.
		return evtoutbox.Unavailable(fmt.Errorf("webhook: no reply from %s in the time left after waiting for a connection: %w", t.host, ctx.Err()))
	}
	return fmt.Errorf("webhook: no reply from %s: %w", t.host, err)
}

// dropDeadConnections closes the connections that a failed request has shown to be dead.
func (t *Transport) dropDeadConnections(link linkState, healed, timedOut bool) {
	// An HTTP/2 connection outlives its requests, and a pool that is not ours may not ping it.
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

// withoutURL strips the address, which may hold a token, from a client's error.
func withoutURL(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	}
	return err
}
