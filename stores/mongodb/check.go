package mongodb

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Check reports whether a relay can use the store: that the login works, the
// server has transactions, the collections are on one shard, in a format that this
// release knows and with nothing that would lose a message, and that a claim can be
// written to them and reach a majority. It implements [evtoutbox.Checker].
func (s *table) Check(ctx context.Context) error {
	return s.run(ctx, func(ctx context.Context) error {
		found, err := s.inspect(ctx)
		if err := cmp.Or(err, found.format.CheckUsable(s.qualified(), s.kind, s.LatestFormat())); err != nil {
			return err
		}
		if found.lacks != "" {
			return fmt.Errorf("%w: %s lacks %s; %s", evtoutbox.ErrSetup, s.qualified(), found.lacks, storekit.MigrateRemedy(s.kind))
		}
		if s.kind == storekit.KindOutbox && !found.guarded {
			if err := s.checkGuard(ctx); err != nil {
				return err
			}
		}
		if _, err := s.newSearch(ctx, evtoutbox.ClaimRequest{}, budget{}); err != nil {
			return err
		}
		return s.tryWrites(ctx)
	})
}

// tryWrites has the server authorise each kind of write that a relay makes,
// without changing anything.
func (s *table) tryWrites(ctx context.Context) error {
	if _, err := s.messages.update(ctx, doc("_id", noID), nextEpoch); err != nil {
		return err
	}
	if _, err := s.messages.remove(ctx, doc("_id", noID)); err != nil {
		return err
	}
	// This claim is of no message and has run out, so recovery removes it if this
	// process does not.
	probe := s.newClaim(0)
	if err := probe.open(ctx, []ticket{{id: probe.token}}, nil); err != nil {
		return err
	}
	return probe.end(ctx)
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

// installation is what the database holds under the outbox's names.
type installation struct {
	format    storekit.Format
	exists    bool
	guarded   bool // Its claims are only for copiers.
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
	if found.format, err = s.Format(ctx); err != nil {
		return found, err
	}
	if err := s.inspectCollections(ctx, &found); err != nil || !found.exists {
		return found, err
	}
	if err := s.inspectIndexes(ctx, &found); err != nil || !routed {
		return found, err
	}
	return found, s.inspectShards(ctx)
}

func (s *table) inspectCollections(ctx context.Context, found *installation) error {
	specs, err := s.db.ListCollectionSpecifications(ctx, in("name", []string{s.collection, s.claims.Name(), s.paused.Name(), s.format.Name()}))
	if err != nil {
		return err
	}
	found.lacks = "its collection"
	for _, spec := range specs {
		// A collation would merge distinct IDs, keys and topics, and the rest hide or lose documents.
		for _, option := range []string{"viewOn", "timeseries", "capped", "collation", "expireAfterSeconds", "clusteredIndex"} {
			if !spec.Options.Lookup(option).IsZero() {
				return fmt.Errorf("%w: %q was created with the option %s, which an %s cannot have; choose another collection name",
					evtoutbox.ErrSetup, s.database+"."+spec.Name, option, s.kind)
			}
		}
		found.guarded = found.guarded || spec.Name == s.claims.Name() && isGuard(spec.Options)
		if spec.Name != s.collection {
			continue
		}
		found.exists, found.lacks = true, ""
		found.validator, _ = spec.Options.Lookup("validator").DocumentOK()
		if found.validator == nil {
			found.lacks = "its validator"
		} else if !isEnforced(spec.Options) {
			found.lacks = "its validator, which validationLevel or validationAction has turned off"
		}
	}
	return nil
}

func isEnforced(options bson.Raw) bool {
	return text(options.Lookup("validationLevel")) != "off" && text(options.Lookup("validationAction")) != "warn"
}

func (s *table) inspectIndexes(ctx context.Context, found *installation) error {
	ours := column(indexes, func(i index) string { return i.Name })
	if s.kind == storekit.KindOutbox && found.format.Version > 1 {
		ours = append(ours, shortIndex.Name)
	}
	for c, wanted := range map[collection][]string{
		s.messages: ours,
		s.claims:   {ticketsIndex},
	} {
		var present []bson.Raw
		cursor, err := c.Indexes().List(ctx)
		if err == nil {
			err = cursor.All(ctx, &present)
		}
		if err != nil {
			return err
		}
		missing := slices.Clone(wanted)
		for _, spec := range present {
			name := text(spec.Lookup("name"))
			if fault := indexFault(spec, slices.Contains(wanted, name)); fault != "" {
				return fmt.Errorf("%w: %q has the %s", evtoutbox.ErrSetup, s.database+"."+c.Name(), fault)
			}
			if name == suspectsIndex.Name {
				name = interruptedIndex.Name
			}
			missing = slices.DeleteFunc(missing, func(wanted string) bool { return wanted == name })
		}
		if len(missing) > 0 && found.lacks == "" {
			found.lacks = fmt.Sprintf("the index %q", missing[0])
		}
	}
	return nil
}

// indexFault describes an index that would lose messages or break claims, with the remedy.
func indexFault(spec bson.Raw, ours bool) string {
	name := text(spec.Lookup("name"))
	has := func(path ...string) bool { return !spec.Lookup(path...).IsZero() }
	is := func(option string) bool { on, _ := spec.Lookup(option).BooleanOK(); return on }
	switch {
	case has("expireAfterSeconds") && !has("key", "expires_at") && !has("key", "published_at"):
		return fmt.Sprintf("TTL index %q, which can delete what has not been delivered; drop it", name)
	case ours && is("hidden"):
		return fmt.Sprintf("index %q hidden; unhide it with collMod", name)
	case ours && has("collation"):
		return fmt.Sprintf("index %q with a collation; drop it and migrate", name)
	case ours && name == ticketsIndex && !is("unique"):
		return fmt.Sprintf("index %q, which is not unique; drop it and migrate", name)
	}
	return ""
}

// inspectShards asks for a query's plan, which unlike collStats needs no privilege of
// its own and is in the Stable API.
func (s *table) inspectShards(ctx context.Context) error {
	var homes []string
	for _, c := range []collection{s.messages, s.claims} {
		find := join(doc("find", c.Name()), doc("hint", idIndex))
		reply, err := s.db.RunCommand(ctx, join(doc("explain", find), doc("verbosity", "queryPlanner"))).Raw()
		if err != nil {
			return err
		}
		plan, _ := reply.Lookup("queryPlanner", "winningPlan", "shards", "0").DocumentOK()
		if strings.Contains(plan.Lookup("winningPlan").String(), `"SHARDING_FILTER"`) {
			return fmt.Errorf("%w: %q is sharded, and shards do not agree on the order of messages; use an unsharded collection, which can be in the same cluster",
				evtoutbox.ErrSetup, s.database+"."+c.Name())
		}
		homes = append(homes, text(plan.Lookup("shardName")))
	}
	if homes[0] != homes[1] {
		return fmt.Errorf("%w: %s is on the shard %q and its claims are on %q, so a failover could undo one without the other; "+
			"run {moveCollection: %q, toShard: %q} on admin", evtoutbox.ErrSetup, s.qualified(), homes[0], homes[1], s.database+"."+s.claims.Name(), homes[0])
	}
	return nil
}
