package natsjs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	apiTimeout    = 2 * time.Second
	violationPoll = 50 * time.Millisecond

	// A server logs each request that it forbids, so one is not repeated for a while.
	forbiddenPause = 10 * time.Minute
)

var (
	errCannotAsk = errors.New("this user may not use the JetStream API")
	errNoAnswer  = errors.New("the server is reachable, but gave no answer")
)

// An api makes requests to the JetStream API. Unlike the client's own calls, it notices a
// forbidden request without waiting for the timeout.
type api struct {
	link           *link
	forbiddenUntil sync.Map // By subject.
}

func (a *api) ask(ctx context.Context, domain, endpoint string, request, response any) error {
	subject := jetstream.DefaultAPIPrefix + endpoint
	if domain != "" {
		subject = "$JS." + domain + ".API." + endpoint
	}
	forbidden, _ := a.forbiddenUntil.Load(subject)
	if until, ok := forbidden.(time.Time); ok && time.Now().Before(until) {
		return errCannotAsk
	}
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	reply, err := a.request(ctx, subject, body)
	if err != nil {
		return err
	}
	var refusal struct {
		Error *jetstream.APIError `json:"error"`
	}
	if json.Unmarshal(reply, &refusal) == nil && refusal.Error != nil {
		return refusal.Error
	}
	return json.Unmarshal(reply, response)
}

func (a *api) request(ctx context.Context, subject string, body []byte) ([]byte, error) {
	conn := a.link.current.Load()
	asking, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	go func() {
		for receiverkit.Sleep(asking, violationPoll) {
			if forbids(lastViolation(conn.Conn), subject) {
				a.forbiddenUntil.Store(subject, time.Now().Add(forbiddenPause))
				cancel()
			}
		}
	}()

	replies := make(chan []byte, 1)
	err := receiverkit.Await(asking, func() error {
		if !conn.IsConnected() {
			return nats.ErrDisconnected
		}
		reply, err := conn.RequestWithContext(asking, subject, body)
		if err == nil {
			replies <- reply.Data
		}
		return err
	})
	switch {
	case err == nil:
		return <-replies, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, context.Canceled):
		return nil, errCannotAsk
	case errors.Is(err, context.DeadlineExceeded) && answersPing(ctx, conn.Conn):
		return nil, fmt.Errorf("%w to %s", errNoAnswer, subject)
	}
	return nil, err
}

func answersPing(ctx context.Context, conn *nats.Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout/2)
	defer cancel()
	return receiverkit.Await(ctx, func() error { return conn.FlushWithContext(ctx) }) == nil
}
