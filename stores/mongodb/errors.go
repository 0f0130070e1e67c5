package mongodb

import (
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/storekit"
)

const (
	codeBadValue             = 2
	codeUnauthorized         = 13
	codeAuthenticationFailed = 18
	codeIllegalOperation     = 20
	codeNamespaceExists      = 48
	codeNoPlan               = 291
	codeAPIStrict            = 323
	codeNeedsReplicaSet      = 40573 // From $changeStream.

	standaloneRemedy = "the server is not in a replica set, so it has no transactions; " +
		"start mongod with --replSet rs0 and run rs.initiate() once in mongosh (one member is enough)"
)

// explain adds the remedy to an error that comes from a mistake in set-up. The
// driver's error, with its labels, stays in the chain.
func (n *names) explain(err error) error {
	var remedy string
	switch {
	case err == nil || errors.Is(err, evtoutbox.ErrSetup):
		return err
	case errors.Is(err, mongo.ErrClientDisconnected):
		return evtoutbox.ClientUnusable(fmt.Errorf("%w; stop the relay before Disconnect, or give it a store on a new client", err))
	case strings.Contains(err.Error(), "apiVersion parameter is required"): // It comes as text, in a failure to select a server.
		remedy = "the server has requireApiVersion on; turn it off, or give the client SetServerAPIOptions"
	case isLoginRefusal(err):
		remedy = "check the user, password and authSource in the URL"
	case hasCode(err, codeUnauthorized):
		remedy = "log in as a user that has this privilege, or grant it"
	case hasCode(err, codeNeedsReplicaSet), hasCode(err, codeIllegalOperation) && strings.Contains(err.Error(), "Transaction numbers"):
		remedy = standaloneRemedy
	case isMissingIndex(err):
		// The server's text would repeat the whole query.
		return fmt.Errorf("%w: %s lacks an index; %s", evtoutbox.ErrSetup, n.qualified(), storekit.MigrateRemedy(n.kind))
	default:
		return err
	}
	return fmt.Errorf("%w: %w; %s", evtoutbox.ErrSetup, err, remedy)
}

func isMissingIndex(err error) bool {
	return hasCode(err, codeBadValue) && strings.Contains(err.Error(), "hint")
}

func hasCode(err error, code int) bool {
	var serverErr mongo.ServerError
	return errors.As(err, &serverErr) && serverErr.HasErrorCode(code)
}

// A refusal during the handshake comes in a type that the driver keeps out of its
// stable API, so only its text tells.
func isLoginRefusal(err error) bool {
	return hasCode(err, codeAuthenticationFailed) ||
		strings.Contains(err.Error(), "auth error") && strings.Contains(strings.ToLower(err.Error()), "authentication failed")
}
