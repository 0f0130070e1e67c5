package mongodb

import (
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const (
	codeBadValue             = 2
	codeUnauthorized         = 13
	codeAuthenticationFailed = 18
	codeIllegalOperation     = 20
	codeNamespaceExists      = 48
	codeWriteConflict        = 112
	codeFailedValidation     = 121
	codeNoPlan               = 291
	codeAPIStrict            = 323
	codeWritesBlocked        = 371
	codeNotPrimary           = 10107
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
		remedy = "the server has requireApiVersion on; turn it off, or declare a version with SetServerAPIOptions (--mongodb-api-version 1)"
	case isLoginRefusal(err):
		remedy = "check the user, password and authSource in the URL"
	case hasCode(err, codeUnauthorized):
		remedy = "log in as a user that has this privilege, or grant it"
	case hasCode(err, codeNeedsReplicaSet), hasCode(err, codeIllegalOperation) && strings.Contains(err.Error(), "Transaction numbers"):
		remedy = standaloneRemedy
	case isMissingIndex(err):
		// The server's text would repeat the whole query.
		return fmt.Errorf("%w: %s lacks an index; %s", evtoutbox.ErrSetup, n.qualified(), storekit.MigrateRemedy(n.kind))
	// A failover or a migration ends these two, so they stop no relay.
	case hasCode(err, codeNotPrimary):
		return fmt.Errorf("%w; the server is a secondary, which is read-only; unless a failover is under way, "+
			"name the replica set's members in the URL, without directConnection", err)
	case hasCode(err, codeWritesBlocked):
		return fmt.Errorf("%w; the cluster has been made read-only; lift that with setUserWriteBlockMode", err)
	default:
		return err
	}
	return evtoutbox.BadSetup(err, "%s", remedy)
}

// explainNoMajority is for a write that waited for a majority just after the primary had answered.
func explainNoMajority(err error) error {
	if mongo.IsTimeout(err) {
		return fmt.Errorf("no majority of the replica set confirmed a write in time; see in rs.status() that its members are up and keeping up: %w", err)
	}
	return err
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
