package mongodb

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	claimsSuffix = ".claims"
	pausedSuffix = ".paused"
	formatSuffix = ".format"

	maxDatabaseBytes = 63
	// With a database's name and a suffix, this fits a sharded cluster's 235.
	maxCollectionBytes = 160
)

// names says where an outbox or inbox is.
type names struct {
	kind, database, collection string

	// registry keeps a client's own codecs from changing the stored format.
	registry *bson.Registry
}

func newNames(database, kind string, cfg Config) (names, error) {
	if err := checkDatabaseName(database); err != nil {
		return names{}, err
	}
	name, err := collectionName(kind, cfg)
	return names{kind: kind, database: database, collection: name, registry: bson.NewRegistry()}, err
}

// through returns the messages as the session's own client reaches them.
func (n *names) through(session *mongo.Session) collection {
	return collection{Collection: session.Client().Database(n.database).Collection(n.collection,
		options.Collection().SetReadPreference(readpref.Primary()).SetRegistry(n.registry).SetBSONOptions(&options.BSONOptions{}))}
}

func collectionName(kind string, cfg Config) (string, error) {
	name := cmp.Or(cfg.Collection, kind)
	if err := checkName("Collection", name, maxCollectionBytes, "$"); err != nil {
		return "", err
	}
	switch {
	case strings.HasPrefix(name, ".") || strings.HasPrefix(name+".", "system."):
		return "", fmt.Errorf("%w: Collection %q is a name that MongoDB reserves; choose another", evtoutbox.ErrSetup, name)
	case strings.HasSuffix(name, claimsSuffix) || strings.HasSuffix(name, pausedSuffix) || strings.HasSuffix(name, formatSuffix):
		return "", fmt.Errorf("%w: Collection %q could belong to another outbox; choose a name that does not end in %q, %q or %q",
			evtoutbox.ErrSetup, name, claimsSuffix, pausedSuffix, formatSuffix)
	}
	return name, nil
}

func checkDatabaseName(name string) error {
	switch name {
	case "":
		return fmt.Errorf("%w: the database has no name; give one, as in mongodb://HOST/DATABASE", evtoutbox.ErrSetup)
	case "admin", "config", "local":
		return fmt.Errorf("%w: the database %q is MongoDB's own; use your application's", evtoutbox.ErrSetup, name)
	}
	return checkName("the database name", name, maxDatabaseBytes, `/\. "$`)
}

func checkName(field, name string, maxBytes int, forbidden string) error {
	switch {
	case len(name) > maxBytes:
		return fmt.Errorf("%w: %s is %d bytes long; the limit is %d", evtoutbox.ErrSetup, field, len(name), maxBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("%w: %s %q must be UTF-8 with no control characters", evtoutbox.ErrSetup, field, name)
	case strings.ContainsAny(name, forbidden):
		return fmt.Errorf("%w: %s %q must contain none of %#q", evtoutbox.ErrSetup, field, name, forbidden)
	}
	return nil
}

// qualified names the outbox in errors.
func (n *names) qualified() string {
	return fmt.Sprintf("%q", n.database+"."+n.collection)
}
