package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	defaultTolerance    = 5 * time.Minute
	defaultMaxBodyBytes = 1 << 20
	defaultTopic        = "webhook"
	bodyTimeout         = 30 * time.Second
)

// ReceiverConfig holds the options of a [Receiver]. Secrets or AllowUnsigned is required.
type ReceiverConfig struct {
	// Secrets verify each request, which must be signed with one of them. To rotate,
	// list the new one beside the old until senders have changed over.
	Secrets []string

	// AllowUnsigned accepts requests with no signature. Set it in place of Secrets only if a
	// proxy or middleware has already authenticated the sender.
	AllowUnsigned bool

	// Tolerance is how far a signed request's timestamp may be from this machine's
	// clock, either way. The default is five minutes.
	Tolerance time.Duration

	// MaxBodyBytes bounds a request's body. The default is 1 MiB.
	MaxBodyBytes int

	// Topic is for requests with no Outbox-Topic header. The default is "webhook".
	Topic string

	// BatchSize is the most concurrent requests that share one commit. The default
	// is 256.
	BatchSize int

	// Logger gets the receiver's log. The default is slog.Default().
	Logger *slog.Logger
}

// Receiver is an [http.Handler] that puts each POST into an inbox. It answers 204 once the
// message is committed there, including a duplicate or a message that was set aside. It answers
// 401 to a bad signature or timestamp, 405 to another method, 413 to a body that is too large,
// and 503 while the inbox cannot store.
//
// Serve it over TLS, since a signature does not cover the topic, the key or any other header.
// Give the server a ReadHeaderTimeout, and stop it with Shutdown. A body has 30 seconds to
// arrive unless the server has a ReadTimeout, and gets 408 if it is cut short. To keep a key in
// order, a sender must wait for each reply before it sends the next message, as a relay does.
//
// The message's ID comes from the signed webhook-id, so a captured request cannot be replayed
// as a new message. Headers are stored with their names in HTTP's letter case, except for
// Webhook-*, Authorization, Cookie, and those that HTTP clients and proxies add. If a header of
// your own holds a credential, remove it in middleware.
type Receiver struct {
	keys         signingKeys
	tolerance    time.Duration
	maxBodyBytes int64
	topic        string
	kit          *receiverkit.Receiver
}

// NewReceiver returns a receiver. An error wraps [evtoutbox.ErrSetup].
func NewReceiver(inbox evtoutbox.Inbox, cfg ReceiverConfig) (*Receiver, error) {
	keys, secretsErr := parseSecrets(cfg.Secrets)
	if err := cmp.Or(secretsErr, cfg.validate()); err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	kit, err := receiverkit.New("webhook", inbox, receiverkit.Config{BatchSize: cfg.BatchSize, Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	return &Receiver{
		keys:         keys,
		tolerance:    cmp.Or(cfg.Tolerance, defaultTolerance),
		maxBodyBytes: int64(cmp.Or(cfg.MaxBodyBytes, defaultMaxBodyBytes)),
		topic:        cmp.Or(cfg.Topic, defaultTopic),
		kit:          kit,
	}, nil
}

func (c ReceiverConfig) validate() error {
	switch {
	case len(c.Secrets) == 0 && !c.AllowUnsigned:
		return evtoutbox.BadSetting("Secrets", "is empty, so anyone could write to the inbox; set it, or AllowUnsigned if senders are checked elsewhere")
	case len(c.Secrets) > 0 && c.AllowUnsigned:
		return evtoutbox.BadSetting("AllowUnsigned", "would make Secrets useless; set only one of them")
	case c.Tolerance < 0:
		return evtoutbox.BadSetting("Tolerance", "is negative, which lets nothing in; leave it zero for the default")
	case c.MaxBodyBytes < 0:
		return evtoutbox.BadSetting("MaxBodyBytes", "is negative, which lets nothing in; leave it zero for the default")
	}
	return checkAsMessage("Topic", evtoutbox.Message{Topic: c.Topic})
}

// ServeHTTP receives one message. Only 413 tells a [Transport] to give up.
func (r *Receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if server, _ := request.Context().Value(http.ServerContextKey).(*http.Server); server != nil && server.ReadTimeout <= 0 && request.ContentLength != 0 {
		// It fails only behind middleware that hides the connection.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
	}
	if request.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "use POST", http.StatusMethodNotAllowed)
		return
	}
	id, timestamp, signature := request.Header.Get(headerID), request.Header.Get(headerTimestamp), request.Header.Get(headerSignature)
	signed := len(r.keys) > 0
	if signed && (id == "" || signature == "") {
		http.Error(w, "webhook-id or webhook-signature is missing; sign the request as Standard Webhooks describes", http.StatusUnauthorized)
		return
	}
	if signed && !r.isRecent(timestamp) {
		http.Error(w, fmt.Sprintf("webhook-timestamp is not Unix seconds within %s of now; check both clocks", r.tolerance), http.StatusUnauthorized)
		return
	}

	body, err := io.ReadAll(http.MaxBytesReader(w, request.Body, r.maxBodyBytes))
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		http.Error(w, fmt.Sprintf("the body is over %d bytes; shrink it, or raise the receiver's MaxBodyBytes", r.maxBodyBytes), http.StatusRequestEntityTooLarge)
	case err != nil:
		http.Error(w, "the body did not arrive whole; send it again", http.StatusRequestTimeout)
	case signed && !r.keys.verifies(signature, id, timestamp, body):
		http.Error(w, "no signature matches; check the secret", http.StatusUnauthorized)
	case r.kit.Submit(request.Context(), r.message(request.Header, body)) != nil:
		http.Error(w, "the message could not be stored; send it again", http.StatusServiceUnavailable)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}

func (r *Receiver) isRecent(timestamp string) bool {
	seconds, err := strconv.ParseUint(timestamp, 10, 40)
	return err == nil && time.Since(time.Unix(int64(seconds), 0)).Abs() <= r.tolerance
}

func (r *Receiver) message(header http.Header, body []byte) evtoutbox.Message {
	wire := receiverkit.Delivery{ID: messageID(header.Get(headerID)), Topic: r.topic, Body: body}
	for name, values := range header {
		// Outbox-Id is not signed. If it counted, a captured request could be sent
		// again and again as a new message.
		if isAboutTheRequest(name) || name == evtoutbox.HeaderID && wire.ID != "" {
			continue
		}
		wire.AddHeader(name, strings.Join(values, ", "))
	}
	return wire.Message()
}

// isAboutTheRequest reports whether a canonical name is one that clients and
// proxies add, or one that holds a credential.
func isAboutTheRequest(name string) bool {
	switch name {
	case "Authorization", "Cookie", "User-Agent", "Accept", "Accept-Encoding", "Forwarded", "Via", "X-Real-Ip":
		return true
	}
	return isProtocolHeader(name) || strings.HasPrefix(name, "X-Forwarded-")
}
