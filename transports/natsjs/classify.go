package natsjs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/await"
)

// The server's error codes that their status alone would misclassify.
const (
	codeAccountFull     jetstream.ErrorCode = 10002
	codeMessageTooLarge jetstream.ErrorCode = 10054
	codeHeadersTooLarge jetstream.ErrorCode = 10097
	codeStreamSealed    jetstream.ErrorCode = 10109
	codeTooManyRequests jetstream.ErrorCode = 10167
)

// isStillStoring reports whether a cluster refused a copy because it is busy with the first.
func isStillStoring(err error) bool {
	const codeSameIDInProcess jetstream.ErrorCode = 10158
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == codeSameIDInProcess
}

const statusNoResponders = "503"

func classifyReply(subject string, reply *nats.Msg) error {
	// The server's usual ack needs no decoding.
	if bytes.HasPrefix(reply.Data, []byte(`{"stream":"`)) &&
		bytes.Contains(reply.Data, []byte(`"seq":`)) && !bytes.Contains(reply.Data, []byte(`"error"`)) {
		return nil
	}
	if len(reply.Data) == 0 && reply.Header.Get(statusHeader) == statusNoResponders {
		return evtoutbox.Unavailable(fmt.Errorf(
			"natsjs: no stream takes the subject %q; create one, or add the subject to a stream's subjects, on a server with JetStream enabled: %w",
			subject, jetstream.ErrNoStreamResponse))
	}

	var ack struct {
		jetstream.PubAck
		Error *jetstream.APIError `json:"error"`
	}
	err := json.Unmarshal(reply.Data, &ack)
	switch {
	case err == nil && ack.Error != nil:
		return classifyRefusal(subject, ack.Error)
	case err == nil && ack.Stream != "" && ack.Sequence != 0:
		return nil
	}
	return evtoutbox.Unavailable(fmt.Errorf(
		"natsjs: something other than a stream answered on %q; keep services that reply off that subject: %w",
		subject, jetstream.ErrInvalidJSAck))
}

func classifyRefusal(subject string, refusal *jetstream.APIError) error {
	err := fmt.Errorf("natsjs: the stream for %q refused the message: %w", subject, refusal)
	switch refusal.ErrorCode { //nolint:exhaustive // The rest go by their status.
	case codeMessageTooLarge:
		return evtoutbox.Permanent(fmt.Errorf("%w; headers count too: shrink it, or raise the stream's max_msg_size", err))
	case codeHeadersTooLarge:
		return evtoutbox.Permanent(err)
	case codeAccountFull, codeStreamSealed, codeTooManyRequests:
		return evtoutbox.Unavailable(err)
	}
	if refusal.Code >= http.StatusInternalServerError { // A full stream is among these.
		return evtoutbox.Unavailable(err)
	}
	return err
}

func (t *Transport) classifySend(err error) error {
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return evtoutbox.Permanent(fmt.Errorf(
			"natsjs: the message and its headers exceed the server's max_payload of %d bytes; shrink it, or raise that: %w",
			t.conn.MaxPayload(), err))
	case errors.Is(err, nats.ErrBadHeaderMsg), errors.Is(err, nats.ErrBadSubject):
		return evtoutbox.Permanent(fmt.Errorf("natsjs: NATS cannot carry the subject or a header's name: %w", err))
	}
	return evtoutbox.Unavailable(fmt.Errorf("natsjs: %w", err))
}

func (t *Transport) connectionDown() error {
	err := fmt.Errorf("natsjs: not connected: %w", nats.ErrDisconnected)
	if t.conn.IsClosed() {
		err = fmt.Errorf("natsjs: %w and will not reopen; restart, and connect with nats.MaxReconnects(-1)", nats.ErrConnectionClosed)
	}
	if cause := t.conn.LastError(); cause != nil {
		err = fmt.Errorf("%w (last error: %w)", err, cause)
	}
	return evtoutbox.Unavailable(err)
}

// noAck explains a context that ended first. A server that forbids a publish
// sends no reply, and tells only the connection.
func (t *Transport) noAck(ctx context.Context, subject string) error {
	err := fmt.Errorf("natsjs: no ack for %q: %w", subject, ctx.Err())
	if errors.Is(err, context.DeadlineExceeded) {
		const patience = 100 * time.Millisecond
		soon, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		last := await.Call(soon, t.conn.LastError)
		if forbids(last, subject) || forbids(last, t.replyPrefix+"*") {
			err = fmt.Errorf("%w; grant the NATS user that permission: %w", err, last)
		}
	}
	return evtoutbox.Unavailable(err)
}

func forbids(err error, subject string) bool {
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), strconv.Quote(subject))
}
