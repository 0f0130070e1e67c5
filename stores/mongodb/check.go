package mongodb

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Check reports whether a relay can use the store: that the login works, the
// server has transactions, the collections are on one shard, in a format that this
// release knows and with nothing that would lose a message, and that a claim can be
// written to them and reach a majority. It implements [evtoutbox.Checker].
func (s *table) Check(ctx context.Context) (err error) {
	ctx, done := s.reviver.watch(withoutSession(ctx))
	defer done(&err)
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
	if _, err := s.survey(ctx, evtoutbox.ClaimRequest{}); err != nil {
		return s.explain(err)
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
	_, err := remove(ctx, s.claims.durable, isLive(probe.token))
	return explainNoMajority(err)
}

// Warnings names the server's defaults under which a commit can be undone. The store's
// own writes do not depend on them. It implements [evtoutbox.Warner].
func (s *table) Warnings(ctx context.Context) (warnings []string) {
	ask := func(command string) bson.Raw {
		reply, _ := s.db.Client().Database("admin").RunCommand(withoutSession(ctx), doc(command, 1)).Raw() // The user may not be allowed to.
		return reply
	}
	if count(ask("getDefaultRWConcern").Lookup("defaultWriteConcern", "w")) > 0 {
		warnings = append(warnings, `MongoDB's default write concern is not "majority", so a failover can undo a transaction that names none, `+
			`and its messages with it; commit with w: "majority", or change the default with setDefaultRWConcern`)
	}
	if journaled, known := ask("replSetGetConfig").Lookup("config", "writeConcernMajorityJournalDefault").BooleanOK(); known && !journaled {
		warnings = append(warnings, "the replica set has writeConcernMajorityJournalDefault off, so a power cut can undo a majority commit, "+
			"and its messages with it; commit with j: true, or turn it on")
	}
	return warnings
}
