package mongodb

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Migrations returns what [Store.Migrate] does as mongosh scripts, for use with
// another migration tool. They work on the shell's current database. The first
// makes format version 1, and each later one the next version. A release only
// ever adds scripts.
func Migrations(cfg Config) ([]string, error) {
	return migrationScripts(storekit.KindOutbox, cfg)
}

// InboxMigrations is [Migrations] for an inbox.
func InboxMigrations(cfg InboxConfig) ([]string, error) {
	return migrationScripts(storekit.KindInbox, cfg.tableConfig())
}

func migrationScripts(kind string, cfg Config) ([]string, error) {
	name, err := collectionName(kind, cfg)
	if err != nil {
		return nil, err
	}
	var scripts []string
	for _, m := range migrations(kind, name, 1) {
		script, err := m.script()
		if err != nil {
			return nil, err
		}
		scripts = append(scripts, script)
	}
	return scripts, nil
}

func (m migration) script() (string, error) {
	var failure error
	statement := func(body bson.D, indent string) string {
		encoded, err := bson.MarshalExtJSONIndent(body, false, false, indent, "  ")
		failure = errors.Join(failure, err)
		return fmt.Sprintf("%sdb.runCommand(EJSON.deserialize(%s));\n", indent, encoded)
	}
	statements := column(m, func(c command) string {
		if c.ifExists == nil {
			return statement(c.body, "")
		}
		return fmt.Sprintf("try {\n%s} catch (error) {\n  if (error.code !== %d) throw error; // NamespaceExists\n%s}\n",
			statement(c.body, "  "), codeNamespaceExists, statement(c.ifExists, "  "))
	})
	return strings.Join(statements, "\n"), failure
}

// Format implements [storekit.Formatted].
func (s *table) Format(ctx context.Context) (storekit.Format, error) {
	var stored struct {
		Kind             string `bson:"kind"`
		Version          int    `bson:"version"`
		OldestCompatible int    `bson:"oldest_compatible"`
	}
	err := s.run(ctx, func(ctx context.Context) error { return s.format.FindOne(ctx, doc("_id", formatID)).Decode(&stored) })
	if errors.Is(err, mongo.ErrNoDocuments) {
		err = nil
	}
	return storekit.Format(stored), err
}

// LatestFormat implements [storekit.Formatted].
func (s *table) LatestFormat() int { return latestFormat(s.kind) }

// Migrate creates the collections, or brings them up to this release's format. It keeps
// messages that were enqueued before it first ran, and puts back an index or
// validator that has been dropped. After a move, it puts the messages in order. It does the same
// for the queues of an outbox's subscriptions.
//
// Any number of processes may call it at once. When there is nothing to do, it needs
// no more privileges than a relay. Without collMod it still takes an outbox to format 2, but
// messages with no status are refused until a user who has collMod migrates.
func (s *table) Migrate(ctx context.Context) error {
	err := s.run(ctx, s.migrate)
	if err == nil && s.kind == storekit.KindOutbox {
		err = s.run(ctx, s.migrateSubscriptions)
	}
	if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}

func (s *table) migrate(ctx context.Context) error {
	found, err := s.inspect(ctx)
	if err != nil {
		return err
	}
	if err := found.format.CheckMigratable(s.qualified(), s.kind, s.LatestFormat()); err != nil {
		return err
	}
	from := found.format.Version
	switch {
	case found.lacks == "" && from >= s.LatestFormat():
		return s.migrateOptional(ctx)
	case from > s.LatestFormat():
		return fmt.Errorf("%w: %s lacks %s; migrate with the release that made its format, %d", evtoutbox.ErrSetup, s.qualified(), found.lacks, from)
	case found.lacks != "":
		from = 0
	}
	if found.exists && from == 0 {
		if err := s.checkAdoptable(ctx, found); err != nil {
			return err
		}
	}
	for _, m := range migrations(s.kind, s.collection, s.LatestFormat())[from:] {
		for _, c := range m {
			if c.scriptOnly {
				continue
			}
			err := s.db.RunCommand(ctx, c.body).Err()
			if hasCode(err, codeNamespaceExists) && c.ifExists != nil {
				err = s.db.RunCommand(ctx, c.ifExists).Err()
			}
			if hasCode(err, codeAPIStrict) && c.ifStrict != nil {
				err = s.db.RunCommand(ctx, c.ifStrict).Err()
			}
			if err != nil {
				return err
			}
		}
	}
	return s.migrateOptional(ctx)
}

// migrateOptional runs the optional steps of a migration, and skips those that the user has no privilege for.
func (s *table) migrateOptional(ctx context.Context) error {
	for _, step := range []func(context.Context) error{s.indexSuspects, s.admitShort} {
		if err := step(ctx); err != nil && !hasCode(err, codeUnauthorized) {
			return err
		}
	}
	if _, err := s.renumberIfMoved(ctx); !hasCode(err, codeUnauthorized) && !errors.Is(err, errBeingRenumbered) {
		return err
	}
	return nil
}

// indexSuspects is for a client that may not use the sparse index which another made.
func (s *table) indexSuspects(ctx context.Context) error {
	for _, hint := range []index{interruptedIndex, suspectsIndex} {
		if _, err := s.messages.ids(ctx, hint.Name, match(suspectsIndex.Filter), limit(1)); !isMissingIndex(err) {
			return err
		}
	}
	return s.db.RunCommand(ctx, createIndexes(s.collection, suspectsIndex)).Err()
}

// admitShort replaces an outbox's validator of format 1.
func (s *table) admitShort(ctx context.Context) error {
	if s.kind != storekit.KindOutbox {
		return nil
	}
	var found installation
	if err := s.inspectCollections(ctx, &found); err != nil || !isValidatorOf(1, found.validator) {
		return err
	}
	return s.alter(ctx, join(doc("collMod", s.collection), validation(s.kind, 2)))
}

// isValidatorOf goes by the fields that the format requires.
func isValidatorOf(format int, found bson.Raw) bool {
	ours, _ := bson.Marshal(wellFormed(format)) // It always encodes.
	return found.Lookup("$jsonSchema", "required").Equal(bson.Raw(ours).Lookup("$jsonSchema", "required"))
}

// checkAdoptable tells a collection that MongoDB made for an early insert from
// one that has another use.
func (s *table) checkAdoptable(ctx context.Context, found installation) error {
	if found.validator != nil {
		// A migration that has not finished has recorded no version.
		if found.format.Version > 0 || isValidatorOf(1, found.validator) || isValidatorOf(s.LatestFormat(), found.validator) {
			return nil
		}
		return fmt.Errorf("%w: the collection %s exists with a validator that is not evtoutbox's; choose another collection name", evtoutbox.ErrSetup, s.qualified())
	}
	// A message that is merely past a limit is kept, and the relay abandons it.
	fits := doc("$expr", op("$lte", doc("$bsonSize", "$$ROOT"), maxDocumentBytes))
	malformed, err := s.messages.FindOne(ctx, op("$nor", join(shapeOf(s.kind), fits))).Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%w: the collection %s holds a document that is not an outbox message, with the _id %.64q; correct or remove it, or choose another collection name",
		evtoutbox.ErrSetup, s.qualified(), idIn(malformed))
}
