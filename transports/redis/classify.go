package redis

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// A setupError is an error that waiting will not fix. It stops a relay or receiver at start.
// Later it counts as an outage, since someone may be changing the server.
type setupError struct {
	cause  error
	remedy string
}

func (m *setupError) Error() string { return m.remedy + ": " + m.cause.Error() }
func (m *setupError) Unwrap() error { return m.cause }

var (
	errCluster  = &setupError{errors.New("the server is part of a Redis Cluster"), "Redis Cluster is not supported; use one server, or Sentinel"}
	errSentinel = &setupError{errors.New("the server is a Sentinel"), "add ?master_name=NAME to the URL"}
	errReplica  = errors.New("the server is a replica; unless a failover is under way, name the primary or its Sentinels")
	errTooLarge = errors.New("shrink the message, or raise the server's proto-max-bulk-len and client-query-buffer-limit")
	errClosed   = evtoutbox.ClientUnusable(errors.New("the transport is closed; keep it open until Run returns"))
)

// atStart turns a setupError into an [evtoutbox.ErrSetup].
func atStart(err error) error {
	if m, ok := errors.AsType[*setupError](err); ok {
		return evtoutbox.BadSetup(m.cause, "%s", m.remedy)
	}
	return err
}

// isReply reports whether the error is the server's own.
func isReply(err error) bool {
	_, ok := errors.AsType[goredis.Error](err)
	return ok
}

// replied reports whether the server's error begins with one of the texts, after any "ERR ".
func replied(err error, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if goredis.HasErrorPrefix(err, prefix) {
			return true
		}
	}
	return false
}

// isForbidden reports whether the server lacks the command, or keeps it from this user.
func isForbidden(err error) bool { return replied(err, "NOPERM", "unknown command") }

func explainLogin(err error) error {
	switch {
	case replied(err, "NOAUTH", "WRONGPASS", "DENIED"):
		return &setupError{err, "the server rejected the credentials; correct them"}
	case replied(err, "NOPERM"):
		return &setupError{err, "grant the user that command"}
	case replied(err, "DB index"):
		return &setupError{err, "correct the number of the database"}
	case replied(err, "SELECT is not allowed in cluster mode"):
		return errCluster
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return &setupError{err, "the server's certificate is not trusted; supply its CA"}
	}
	return err
}

// explainStream adds the remedy to the refusal of a command on a stream.
func explainStream(err error) error {
	switch {
	case replied(err, "WRONGTYPE"):
		return &setupError{err, "that key is not a stream; rename one of them, or use a prefix"}
	case replied(err, "NOPERM"):
		return &setupError{err, "grant the user that command on the stream"}
	case replied(err, "OOM"):
		return fmt.Errorf("trim the streams, or raise maxmemory: %w", err)
	case replied(err, "Protocol error: invalid bulk length"):
		return fmt.Errorf("%w: %w", errTooLarge, err)
	}
	return err
}

// classify treats only a message's size as permanent, since Redis takes any name and any bytes.
func (t *Transport) classify(topic string, cause error) error {
	if cause == nil {
		return nil
	}
	class, advice := evtoutbox.Unavailable, ""
	switch {
	case errors.Is(cause, errTooLarge):
		class = evtoutbox.Permanent
	case errors.Is(cause, context.DeadlineExceeded):
		advice = "not confirmed in time: "
	}
	return class(fmt.Errorf("redis: stream %q: %s%w", t.cfg.StreamPrefix+topic, advice, cause))
}
