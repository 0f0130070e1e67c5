package awskit

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"

	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	// idleConnections is enough for a relay's default MaxInFlight in batches. The SDK keeps ten.
	idleConnections = 256

	minSilenceLimit, maxSilenceLimit = 4 * time.Second, 2 * time.Minute

	// slowFor is how long a raised silence limit stays raised.
	slowFor = 5 * time.Minute

	probeTimeout = 2 * time.Second

	// catchUp is the time that a stalled endpoint gets to answer the request, after it has
	// answered a probe.
	catchUp = 500 * time.Millisecond
)

var errSilent = errors.New("the connection has gone silent, while the endpoint answers a new one")

// A Link holds the connections of one AWS client. It cancels a request whose connection has
// gone silent.
type Link struct {
	config aws.Config
	http   aws.HTTPClient

	probing    chan struct{} // A lock, which guards answeredAt.
	answeredAt time.Time

	answers silenceLimit // Slow answers raise it, for requests in flight too.
	retries silenceLimit // A cancelled request raises it, for later requests only.
}

// NewLink returns a link, without connecting.
func NewLink(config aws.Config) *Link {
	l := &Link{config: config.Copy(), http: config.HTTPClient, probing: make(chan struct{}, 1)}
	if l.http == nil {
		l.http = awshttp.NewBuildableClient()
	}
	if standard, ok := l.http.(*awshttp.BuildableClient); ok { // The SDK's own client cannot close its connections.
		transport := standard.GetTransport()
		transport.MaxIdleConns, transport.MaxIdleConnsPerHost = idleConnections, idleConnections
		l.http = &http.Client{
			Transport: transport, Timeout: standard.GetTimeout(),
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
	}
	l.config.HTTPClient, l.config.RetryMaxAttempts = l, 0
	l.config.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	return l
}

// Config returns the configuration for a client that uses the link, and makes no retries.
func (l *Link) Config() aws.Config { return l.config }

// CloseIdleConnections closes the connections that are not in use.
func (l *Link) CloseIdleConnections() {
	if client, ok := l.http.(interface{ CloseIdleConnections() }); ok {
		client.CloseIdleConnections()
	}
}

type waitKey struct{}

// LongPoll returns a context for a request that asks the server to wait that long before
// answering.
func LongPoll(ctx context.Context, wait time.Duration) context.Context {
	return context.WithValue(ctx, waitKey{}, wait)
}

// Do is [aws.HTTPClient.Do]. It reads all of the reply, which can go silent too.
func (l *Link) Do(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	defer cancel(nil)
	wait, _ := ctx.Value(waitKey{}).(time.Duration)
	due, silenceLimit := time.Now().Add(wait), max(l.answers.get(), l.retries.get())
	defer time.AfterFunc(wait+silenceLimit, func() {
		if l.isSilent(ctx, req.URL, due, silenceLimit) {
			cancel(errSilent)
		}
	}).Stop()

	reply, err := l.http.Do(req.WithContext(ctx))
	if err == nil {
		var body []byte
		body, err = io.ReadAll(reply.Body)
		_ = reply.Body.Close()
		reply.Body = io.NopCloser(bytes.NewReader(body))
	}
	if err != nil && errors.Is(context.Cause(ctx), errSilent) {
		return nil, errSilent
	}
	if err != nil {
		return nil, err
	}
	l.answers.raise(2 * time.Since(due))
	return reply, nil
}

// isSilent waits, and returns true if the request's connection is silent, or false if the
// request ends first. Slow answers to other requests extend the wait, so that a busy endpoint
// is not taken for a silent one.
func (l *Link) isSilent(ctx context.Context, endpoint *url.URL, due time.Time, silenceLimit time.Duration) bool {
	for receiverkit.Sleep(ctx, time.Until(due.Add(silenceLimit))) {
		if l.answers.get() <= silenceLimit {
			answered, atOnce := l.awaitEndpoint(ctx, endpoint)
			if !answered || !receiverkit.Sleep(ctx, catchUp) {
				return false
			}
			if l.answers.get() <= silenceLimit {
				if atOnce { // The request may only be slow, so give its retry longer.
					l.retries.raise(2 * silenceLimit)
				}
				return true
			}
		}
		silenceLimit = l.answers.get()
	}
	return false
}

// A silenceLimit is how long a request may go unanswered before the endpoint is probed.
type silenceLimit struct {
	mu     sync.Mutex
	raised time.Duration
	until  time.Time
}

func (a *silenceLimit) get() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Now().After(a.until) {
		a.raised = minSilenceLimit
	}
	return a.raised
}

func (a *silenceLimit) raise(to time.Duration) {
	if to > minSilenceLimit {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.raised, a.until = min(max(a.raised, to), maxSilenceLimit), time.Now().Add(slowFor)
	}
}

// awaitEndpoint waits until the endpoint answers a new connection. Callers share the probes.
func (l *Link) awaitEndpoint(ctx context.Context, endpoint *url.URL) (answered, atOnce bool) {
	began := time.Now()
	select {
	case l.probing <- struct{}{}:
		defer func() { <-l.probing }()
	case <-ctx.Done():
		return false, false
	}
	for !l.answeredAt.After(began) {
		if ctx.Err() != nil {
			return false, false
		}
		l.probe(ctx, endpoint)
	}
	return true, time.Since(began) < probeTimeout
}

// probe sends no credentials, since a refusal is an answer too.
func (l *Link) probe(ctx context.Context, endpoint *url.URL) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	l.CloseIdleConnections()
	req := &http.Request{Method: http.MethodHead, URL: &url.URL{Scheme: endpoint.Scheme, Host: endpoint.Host, Path: "/"}, Header: http.Header{}}
	reply, err := l.http.Do(req.WithContext(ctx))
	if err != nil {
		receiverkit.Sleep(ctx, probeTimeout)
		return
	}
	_ = reply.Body.Close()
	l.answeredAt = time.Now()
}
