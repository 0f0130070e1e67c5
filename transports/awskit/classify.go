package awskit

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// A kind is what an error means.
type kind int

const (
	other kind = iota
	tooLarge
	badContents
	badParameter
	throttled
	expired
	rejected
	untrusted
	forbidden
	missing
)

var remedies = map[kind]string{
	throttled: "AWS is throttling requests; lower the rate, or raise the quota",
	expired:   "the credentials have expired; renew them",
	rejected:  "AWS rejected the credentials; correct them, and check this machine's clock",
	untrusted: "the endpoint's certificate is not trusted; supply its CA, as in AWS_CA_BUNDLE",
	forbidden: "grant the action in IAM",
	missing:   "create it, or correct its name, account and region",
}

var codePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9.]{0,63}$`)

// Code returns AWS's name for the error, or nothing if it is not a reply of AWS's.
func Code(err error) string {
	if reply, ok := errors.AsType[smithy.APIError](err); ok && codePattern.MatchString(reply.ErrorCode()) {
		return strings.TrimPrefix(reply.ErrorCode(), "AWS.SimpleQueueService.")
	}
	return ""
}

// saysTooLarge tells a message's size from the other faults that share its code.
var saysTooLarge = regexp.MustCompile(`(?i)message (must be shorter than|too long)`)

func kindOf(err error) kind {
	switch Code(err) {
	case "BatchRequestTooLong":
		return tooLarge
	case "InvalidMessageContents":
		return badContents
	case "InvalidParameter", "InvalidParameterValue", "ParameterValueInvalid":
		if reply, _ := errors.AsType[smithy.APIError](err); saysTooLarge.MatchString(reply.ErrorMessage()) {
			return tooLarge
		}
		return badParameter
	case "RequestThrottled", "Throttled", "Throttling", "ThrottlingException":
		return throttled
	case "ExpiredToken", "ExpiredTokenException":
		return expired
	case "InvalidClientTokenId", "UnrecognizedClientException", "SignatureDoesNotMatch", "InvalidSignatureException", "IncompleteSignature", "MissingAuthenticationToken":
		return rejected
	case "AccessDenied", "AccessDeniedException", "AuthorizationError":
		if !isFromCredentials(err) {
			return forbidden
		}
	case "NonExistentQueue", "QueueDoesNotExist", "NotFound":
		return missing
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return untrusted
	}
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.HTTPStatusCode() == http.StatusRequestEntityTooLarge {
		return tooLarge
	}
	return other
}

// isFromCredentials reports whether another service failed on the way, as STS does when a
// role cannot be assumed.
func isFromCredentials(err error) bool {
	outer, ok := errors.AsType[*smithy.OperationError](err)
	return ok && errors.As(outer.Err, new(*smithy.OperationError))
}

// mayBeCausedByOneEntry reports whether one entry could have failed the whole request.
func mayBeCausedByOneEntry(err error) bool {
	kind := kindOf(err)
	return kind == tooLarge || kind == badContents || kind == badParameter
}

// classify gives an error its class. A bad parameter counts against the message only if AWS
// blames that entry, since a request's bad parameter may be the destination's name.
func (p *publish) classify(err error, entryAtFault bool) error {
	switch kind := kindOf(err); {
	case kind == tooLarge:
		return p.tooLarge(err)
	case kind == badContents:
		return evtoutbox.Permanent(err)
	case kind == badParameter && entryAtFault:
		return err
	}
	return evtoutbox.Unavailable(err)
}

func (p *publish) tooLarge(cause error) error {
	return evtoutbox.Permanent(fmt.Errorf("the message is too large, at %d bytes with its attributes and any base64; shrink it: %w", p.size, cause))
}

// An explained error has a remedy.
type explained struct {
	remedy string
	cause  error
}

func (e *explained) Error() string { return e.remedy + ": " + e.cause.Error() }
func (e *explained) Unwrap() error { return e.cause }

// Explain adds a remedy to an error from a client that uses the link. If the credentials have
// expired, it also makes the next request fetch new ones.
func (l *Link) Explain(err error) error {
	kind := kindOf(err)
	if cache, ok := l.config.Credentials.(*aws.CredentialsCache); ok && kind == expired {
		cache.Invalidate()
	}
	if kind == rejected { // The reply can quote the request, with its session token.
		err = &smithy.GenericAPIError{Code: Code(err), Message: "the reply is not shown"}
	}
	if remedy := remedies[kind]; remedy != "" {
		return &explained{remedy, err}
	}
	return err
}

// AtStart turns an error from [Link.Explain] into an [evtoutbox.ErrSetup] if waiting will not
// fix it. Call it only at start: later the same error is an outage, since someone may be
// changing the account.
func AtStart(err error) error {
	e, ok := errors.AsType[*explained](err)
	if kind := kindOf(err); ok && kind != throttled && kind != expired {
		return evtoutbox.BadSetup(e.cause, "%s", e.remedy)
	}
	return err
}
