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

	leastAllowance, mostAllowance = 4 * time.Second, 2 * time.Minute

	// slowFor is how long a link that has proved slow keeps its larger allowance.
	slowFor = 5 * time.Minute

	probeTimeout = 2 * time.Second

	// catchUp lets an endpoint that had only stalled answer the request, as it has the probe.
	catchUp = 500 * time.Millisecond
)

var errSilent = errors.New("the connection has gone silent, while the endpoint answers a new one")

// A Link is the connections of one client. It ends a request whose connection has gone silent.
type Link struct {
	config aws.Config
	http   aws.HTTPClient

	probing    chan struct{} // A lock, which guards answeredAt.
	answeredAt time.Time

	answers allowance // Slow answers raise it, for requests in flight too.
	retries allowance // A request that was given up raises it, for later ones.
}

// NewLink connects to nothing.
func NewLink(config aws.Config) *Link {
	l := &Link{config: config.Copy(), http: config.HTTPClient, probing: make(chan struct{}, 1)}
	if l.http == nil {
		l.http = awshttp.NewBuildableClient()
	}
	if standard, ok := l.http.(*awshttp.BuildableClient); ok { // It cannot close its connections.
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

// CloseIdleConnections closes those that have no request.
func (l *Link) CloseIdleConnections() {
	if client, ok := l.http.(interface{ CloseIdleConnections() }); ok {
		client.CloseIdleConnections()
	}
}

type waitKey struct{}

// LongPoll returns a context for a request whose answer may rightly take that long.
func LongPoll(ctx context.Context, wait time.Duration) context.Context {
	return context.WithValue(ctx, waitKey{}, wait)
}

// Do is [aws.HTTPClient.Do]. It reads all of the reply, which can go silent too.
func (l *Link) Do(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	defer cancel(nil)
	wait, _ := ctx.Value(waitKey{}).(time.Duration)
	due, allowance := time.Now().Add(wait), max(l.answers.get(), l.retries.get())
	defer time.AfterFunc(wait+allowance, func() {
		if l.isSilent(ctx, req.URL, due, allowance) {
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

// isSilent returns false when the request ends, or true once it should have. Slow answers
// to others give it more time, so that a busy endpoint is not taken for a silent one.
func (l *Link) isSilent(ctx context.Context, endpoint *url.URL, due time.Time, allowance time.Duration) bool {
	for receiverkit.Sleep(ctx, time.Until(due.Add(allowance))) {
		if l.answers.get() <= allowance {
			answered, atOnce := l.awaitEndpoint(ctx, endpoint)
			if !answered || !receiverkit.Sleep(ctx, catchUp) {
				return false
			}
			if l.answers.get() <= allowance {
				if atOnce { // The request may only be slow, and its retry must get further.
					l.retries.raise(2 * allowance)
				}
				return true
			}
		}
		allowance = l.answers.get()
	}
	return false
}

// An allowance is how long a request may go unanswered before its connection is doubted.
type allowance struct {
	mu     sync.Mutex
	raised time.Duration
	until  time.Time
}

func (a *allowance) get() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Now().After(a.until) {
		a.raised = leastAllowance
	}
	return a.raised
}

func (a *allowance) raise(to time.Duration) {
	if to > leastAllowance {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.raised, a.until = min(max(a.raised, to), mostAllowance), time.Now().Add(slowFor)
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
