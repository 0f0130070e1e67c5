package connect

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"slices"
	"syscall"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/schedule"
)

// Summary says what went wrong without quoting a server, for pages that anyone may
// read. A server can repeat a secret or a payload in a form that no filter knows.
func (d Drivers) Summary(err error) string {
	if misuse, ok := errors.AsType[*misuseError](err); ok {
		return misuse.text // It was found before any server was asked.
	}
	if setup, ok := errors.AsType[*evtoutbox.SetupError](err); ok {
		return evtoutbox.BadSetup(errors.New(d.Summary(setup.Cause)), "%s", setup.Remedy).Error()
	}
	if mistake := ownMistake(err); mistake != nil {
		return mistake.Error()
	}
	return d.kindOf(err)
}

// ownMistake finds an [evtoutbox.ErrSetup] that wraps no client's error, so that all of
// its words are ours.
func ownMistake(err error) error {
	var causes []error
	switch wrapper := err.(type) { //nolint:errorlint // This walks the chain itself.
	case interface{ Unwrap() error }:
		causes = []error{wrapper.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = wrapper.Unwrap()
	}
	isForeign := func(cause error) bool {
		return !slices.Contains([]error{evtoutbox.ErrSetup, fs.ErrNotExist, ErrNotMigrated}, cause)
	}
	if slices.Contains(causes, evtoutbox.ErrSetup) && !slices.ContainsFunc(causes, isForeign) {
		return err
	}
	for _, cause := range causes {
		if mistake := ownMistake(cause); mistake != nil {
			return mistake
		}
	}
	return nil
}

// Classify returns what the first driver that knows the error says of it.
func (d Drivers) Classify(err error) driverkit.Cause {
	for _, driver := range slices.Concat(d.Stores, d.Transports) {
		if driver.Classify == nil {
			continue
		}
		if cause := driver.Classify(err); cause.Code != "" || cause.Text != "" || cause.ReadOnly || cause.Unauthorized {
			return cause
		}
	}
	return driverkit.Cause{}
}

// kindOf takes only numbers and codes from a server's reply.
func (d Drivers) kindOf(err error) string {
	cause := d.Classify(err)
	errno, isErrno := errors.AsType[syscall.Errno](err)
	alert, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, schedule.ErrNoAnswer):
		return "it does not answer"
	case cause.Code != "" && cause.ReadOnly:
		return fmt.Sprintf("it answers with the error %s (it is read-only, or a standby)", cause.Code)
	case cause.Code != "":
		return "it answers with the error " + cause.Code
	case isErrno:
		return errno.Error()
	case errors.As(err, new(*net.DNSError)):
		return "its name cannot be looked up"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "its certificate is not trusted"
	case isNetwork && alert.Op == "remote error":
		return "it refused the TLS handshake"
	case cause.Text != "":
		return cause.Text
	case errors.Is(err, context.DeadlineExceeded):
		return "it did not answer in time"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "it closed the connection"
	case errors.Is(err, evtoutbox.ErrClientUnusable):
		return "its client has failed, and is being replaced"
	}
	return "an error whose text is in the log"
}
