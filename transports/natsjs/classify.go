package natsjs

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The server's error codes that their status alone would misclassify.
const (
	codeAccountFull     jetstream.ErrorCode = 10002
	codeMessageTooLarge jetstream.ErrorCode = 10054
	codeHeadersTooLarge jetstream.ErrorCode = 10097
	codeStreamSealed    jetstream.ErrorCode = 10109
	codeSameIDInProcess jetstream.ErrorCode = 10158
	codeTooManyRequests jetstream.ErrorCode = 10167
	codeCounterStream   jetstream.ErrorCode = 10169
)

// errNotStoredYet is a cluster's answer to a duplicate while it is still processing the first
// copy. It may never store that copy: nats-server 2.10 also answers this way for a message that
// it refused.
var errNotStoredYet = errors.New("the stream knows the message's ID and has not stored it; it may be full, or short of replicas")

const statusNoResponders = "503"

// A pubAck is a stream's acknowledgement, with the message's sequence number.
type pubAck struct {
	jetstream.PubAck
	resent bool // The message went more than once, so it may be its own duplicate.
}

func classifyReply(subject string, reply *nats.Msg) (pubAck, error) {
	if ack, ok := parseUsualAck(reply.Data); ok {
		return ack, nil
	}
	if len(reply.Data) == 0 && reply.Header.Get(statusHeader) == statusNoResponders {
		return pubAck{}, evtoutbox.Unavailable(fmt.Errorf(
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
		return pubAck{}, classifyRefusal(subject, ack.Error)
	case err == nil && ack.Stream != "" && ack.Sequence != 0:
		return pubAck{PubAck: ack.PubAck}, nil
	case err == nil && ack.Stream != "" && ack.Duplicate:
		return pubAck{}, evtoutbox.Unavailable(fmt.Errorf("natsjs: on %q, %w", subject, errNotStoredYet))
	}
	return pubAck{}, evtoutbox.Unavailable(fmt.Errorf(
		"natsjs: something other than a stream answered on %q; keep services that reply off that subject: %w",
		subject, jetstream.ErrInvalidJSAck))
}

// parseUsualAck reads {"stream":"NAME","seq":N} without the cost of decoding JSON.
func parseUsualAck(data []byte) (pubAck, bool) {
	rest, begins := strings.CutPrefix(string(data), `{"stream":"`)
	stream, rest, _ := strings.Cut(rest, `","seq":`)
	digits, ends := strings.CutSuffix(rest, "}")
	sequence, err := strconv.ParseUint(digits, 10, 64)
	ok := begins && ends && err == nil && sequence != 0 && stream != "" && !strings.ContainsAny(stream, `"\`)
	return pubAck{PubAck: jetstream.PubAck{Stream: stream, Sequence: sequence}}, ok
}

func classifyRefusal(subject string, refusal *jetstream.APIError) error {
	err := fmt.Errorf("natsjs: the stream for %q refused the message: %w", subject, refusal)
	switch refusal.ErrorCode { //nolint:exhaustive // The rest go by their status.
	case codeMessageTooLarge:
		return evtoutbox.Permanent(fmt.Errorf("%w; headers count too: shrink it, or raise the stream's max_msg_size", err))
	case codeHeadersTooLarge:
		return evtoutbox.Permanent(err)
	case codeSameIDInProcess:
		return evtoutbox.Unavailable(fmt.Errorf("%w: %w", err, errNotStoredYet))
	case codeAccountFull, codeStreamSealed, codeTooManyRequests, codeCounterStream:
		return evtoutbox.Unavailable(err)
	}
	if refusal.Code >= http.StatusInternalServerError { // A full stream is among these.
		return evtoutbox.Unavailable(err)
	}
	return err
}

func classifySend(conn *nats.Conn, err error) error {
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return evtoutbox.Permanent(fmt.Errorf(
			"natsjs: the message and its headers exceed the server's max_payload of %d bytes; shrink it, or raise that: %w",
			conn.MaxPayload(), err))
	case errors.Is(err, nats.ErrBadHeaderMsg), errors.Is(err, nats.ErrBadSubject):
		return evtoutbox.Permanent(fmt.Errorf("natsjs: NATS cannot carry the subject or a header's name: %w", err))
	}
	return evtoutbox.Unavailable(fmt.Errorf("natsjs: %w", err))
}

func forbids(err error, subject string) bool {
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), strconv.Quote(subject))
}
