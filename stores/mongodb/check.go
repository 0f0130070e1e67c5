package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/storekit"
)

// Check reports whether a relay can use the store: that the login works, the
// server has transactions, the collection is unsharded and in a format that this
// release knows, and the user may change it. It implements [evtoutbox.Checker].
func (s *table) Check(ctx context.Context) error {
	ctx = withoutSession(ctx)
	found, err := s.inspect(ctx)
	if err != nil {
		return s.explain(err)
	}
	if err := found.format.CheckUsable(s.qualified(), s.kind, formatVersion); err != nil {
		return err
	}
	if found.lacks != "" {
		return fmt.Errorf("%w: %s lacks %s; %s", evtoutbox.ErrSetup, s.qualified(), found.lacks, storekit.MigrateRemedy(s.kind))
	}
	if _, err := s.PausedTopics(ctx); err != nil {
		return err
	}
	return s.explain(s.tryWrites(ctx))
}

// tryWrites has the server authorise each kind of write that a relay makes,
// without changing anything.
func (s *table) tryWrites(ctx context.Context) error {
	nothing := among([]documentID{noID}, nil)
	if _, err := update(ctx, s.messages.Collection, nothing, nextEpoch); err != nil {
		return err
	}
	if _, err := remove(ctx, s.messages.Collection, nothing); err != nil {
		return err
	}
	// This claim is of no message and has run out, so recovery removes it if this
	// process does not.
	probe := s.newBatch(0)
	if err := probe.open(ctx, s.claims.Collection, []ticket{{id: probe.token}}); err != nil {
		return err
	}
	return probe.end(ctx)
}

// installation is what the database holds under the outbox's names.
type installation struct {
	format    storekit.Format
	exists    bool
	validator bson.Raw
	lacks     string // The first part that is missing, if any.
}

// minWireVersion is that of MongoDB 7.0.
const minWireVersion = 21

func (s *table) inspect(ctx context.Context) (found installation, err error) {
	hello, err := s.db.RunCommand(ctx, doc("hello", 1)).Raw()
	if err != nil {
		return found, err
	}
	routed := text(hello.Lookup("msg")) == "isdbgrid"
	switch {
	case !routed && hello.Lookup("setName").IsZero():
		return found, fmt.Errorf("%w: %s", evtoutbox.ErrSetup, standaloneRemedy)
	case count(hello.Lookup("maxWireVersion")) < minWireVersion:
		return found, fmt.Errorf("%w: the server is older than MongoDB 7.0; upgrade it", evtoutbox.ErrSetup)
	}
	// The format is read first and written last, so what it records is there.
	format, err := s.format.FindOne(ctx, doc("_id", formatID)).Raw()
	if err == nil {
		found.format = storekit.Format{
			Kind:             text(format.Lookup("kind")),
			Version:          count(format.Lookup("version")),
			OldestCompatible: count(format.Lookup("oldest_compatible")),
		}
	} else if !errors.Is(err, mongo.ErrNoDocuments) {
		return found, err
	}
	if err := s.inspectCollection(ctx, &found); err != nil || !found.exists || !routed {
		return found, err
	}
	stats, err := s.db.RunCommand(ctx, doc("collStats", s.collection)).Raw()
	if sharded, _ := stats.Lookup("sharded").BooleanOK(); sharded {
		return found, fmt.Errorf("%w: %s is sharded, and shards do not agree on the order of messages; use an unsharded collection, which can be in the same cluster",
			evtoutbox.ErrSetup, s.qualified())
	}
	return found, err
}

func (s *table) inspectCollection(ctx context.Context, found *installation) error {
	specs, err := s.db.ListCollectionSpecifications(ctx, doc("name", s.collection))
	if err != nil || len(specs) == 0 {
		found.lacks = "its collection"
		return err
	}
	found.exists = true
	// A collation would merge distinct IDs and keys, and the rest lose messages.
	for _, option := range []string{"viewOn", "timeseries", "capped", "collation", "expireAfterSeconds", "clusteredIndex"} {
		if !specs[0].Options.Lookup(option).IsZero() {
			return fmt.Errorf("%w: %s was created with the option %s, which an outbox cannot have; choose another collection name", evtoutbox.ErrSetup, s.qualified(), option)
		}
	}
	found.validator, _ = specs[0].Options.Lookup("validator").DocumentOK()
	for c, wanted := range map[*mongo.Collection][]string{
		s.messages.Collection: column(indexes, func(i index) string { return i.name }),
		s.claims.Collection:   {ticketsIndex},
	} {
		present, err := c.Indexes().ListSpecifications(ctx)
		if err != nil {
			return err
		}
		for _, name := range wanted {
			if !slices.ContainsFunc(present, func(spec mongo.IndexSpecification) bool { return spec.Name == name }) {
				found.lacks = fmt.Sprintf("the index %q", name)
			}
		}
	}
	if found.validator == nil {
		found.lacks = "its validator"
	}
	return nil
}

const (
	codeBadValue             = 2
	codeUnauthorized         = 13
	codeAuthenticationFailed = 18
	codeIllegalOperation     = 20
	codeNamespaceExists      = 48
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
	case isLoginRefusal(err):
		remedy = "check the user, password and authSource in the URL"
	case hasCode(err, codeUnauthorized):
		remedy = "log in as a user that has this privilege, or grant it"
	case hasCode(err, codeNeedsReplicaSet), hasCode(err, codeIllegalOperation) && strings.Contains(err.Error(), "Transaction numbers"):
		remedy = standaloneRemedy
	case hasCode(err, codeBadValue) && strings.Contains(err.Error(), "hint"):
		// The server's text would repeat the whole query.
		return fmt.Errorf("%w: %s lacks an index; %s", evtoutbox.ErrSetup, n.qualified(), storekit.MigrateRemedy(n.kind))
	default:
		return err
	}
	return fmt.Errorf("%w: %w; %s", evtoutbox.ErrSetup, err, remedy)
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
