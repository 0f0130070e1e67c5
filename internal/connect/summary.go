package connect

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Summary says what went wrong in none of a server's words, for pages that anyone may
// read. A server can repeat a secret or a payload in a form that no filter knows.
func Summary(err error) string {
	if misuse, ok := errors.AsType[misuseError](err); ok {
		return string(misuse) // It was found before any server was asked.
	}
	if text := mistakeIn(err); text != "" {
		return text
	}
	return kindOf(err)
}

// mistakeIn returns the text that we wrote around [evtoutbox.ErrSetup], which has the
// remedy. Any other error that the text wraps is replaced by its kind.
func mistakeIn(err error) string {
	var causes []error
	switch wrapper := err.(type) { //nolint:errorlint // This walks the chain itself.
	case interface{ Unwrap() error }:
		causes = []error{wrapper.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = wrapper.Unwrap()
	}
	if !slices.Contains(causes, evtoutbox.ErrSetup) {
		for _, cause := range causes {
			if text := mistakeIn(cause); text != "" {
				return text
			}
		}
		return ""
	}
	text := err.Error()
	for _, cause := range causes {
		switch {
		case cause == evtoutbox.ErrSetup, cause == fs.ErrNotExist, cause == ErrNotMigrated, cause.Error() == "": //nolint:errorlint // A wrapper could add a server's words.
		case strings.Contains(text, cause.Error()):
			text = strings.ReplaceAll(text, cause.Error(), Summary(cause))
		default:
			return "" // It was reworded, so there is no telling whose words are whose.
		}
	}
	return text
}

var (
	webhookReply = regexp.MustCompile(`^webhook: \S+ answered (\d{3})\b`)
	silence      = regexp.MustCompile(`^the (destination|store) has not answered`) // The relay's own words.
	sqlState     = regexp.MustCompile(`^[0-9A-Z]{5}$`)
)

var knownCauses = []struct {
	err  error
	kind string
}{
	{jetstream.ErrNoStreamResponse, "no stream takes the subject"},
	{nats.ErrAuthorization, "the login was refused"},
	{nats.ErrPermissionViolation, "permission was denied"},
	{nats.ErrDisconnected, "it is not connected"},
	{nats.ErrConnectionClosed, "the connection is closed"},
	{context.DeadlineExceeded, "it did not answer in time"},
	{io.EOF, "it closed the connection"},
	{io.ErrUnexpectedEOF, "it closed the connection"},
	{evtoutbox.ErrClientUnusable, "its client has failed, and is being replaced"},
}

// WebhookStatus returns the status of the reply behind a webhook's error, or zero.
func WebhookStatus(err error) (status int) {
	if reply := webhookReply.FindStringSubmatch(err.Error()); reply != nil {
		status, _ = strconv.Atoi(reply[1])
	}
	return status
}

// kindOf takes only numbers and codes from a server's reply.
func kindOf(err error) string {
	if status := WebhookStatus(err); status != 0 {
		return strings.TrimSpace(fmt.Sprintf("it answers %d %s", status, http.StatusText(status)))
	}
	if silence.MatchString(err.Error()) {
		return "it does not answer"
	}
	if code := codeOf(err); code != "" {
		if IsReadOnly(err) {
			code += " (it is read-only, or a standby)"
		}
		return "it answers with the error " + code
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if errors.As(err, new(*net.DNSError)) {
		return "its name cannot be looked up"
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return "its certificate is not trusted"
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return "it refused the TLS handshake"
	}
	for _, known := range knownCauses {
		if errors.Is(err, known.err) {
			return known.kind
		}
	}
	return "an error whose text is in the log"
}

// IsReadOnly reports whether a database refused a write because it takes none.
func IsReadOnly(err error) bool {
	const postgresReadOnly, sqliteReadOnly, mongodbNotPrimary = "25006", 8, 10107
	var (
		postgres interface{ SQLState() string }
		sqlite   interface{ Code() int }
		mongodb  mongo.CommandError
	)
	return errors.As(err, &postgres) && postgres.SQLState() == postgresReadOnly ||
		errors.As(err, &sqlite) && sqlite.Code()&0xff == sqliteReadOnly ||
		errors.As(err, &mongodb) && mongodb.Code == mongodbNotPrimary
}

func codeOf(err error) string {
	var (
		postgres interface{ SQLState() string }
		sqlite   interface{ Code() int }
		mongodb  mongo.CommandError
		kafka    *kerr.Error
		rabbitmq *amqp.Error
		stream   *jetstream.APIError
	)
	switch {
	case errors.As(err, &postgres):
		return sqlState.FindString(postgres.SQLState())
	case errors.As(err, &sqlite):
		return strconv.Itoa(sqlite.Code())
	case errors.As(err, &mongodb) && mongodb.Code != 0:
		return strconv.Itoa(int(mongodb.Code))
	case errors.As(err, &kafka):
		return kafka.Message // The client's own name for the code.
	case errors.As(err, &rabbitmq):
		return strconv.Itoa(rabbitmq.Code)
	case errors.As(err, &stream):
		return strconv.Itoa(int(stream.ErrorCode))
	}
	return ""
}
