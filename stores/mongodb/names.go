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
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	claimsSuffix = ".claims"
	pausedSuffix = ".paused"
	formatSuffix = ".format"
	relaysSuffix = ".relays"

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
func (n *names) through(session *mongo.Session) collection { return n.beside(session, "") }

// beside is through for the collection that has a suffix.
func (n *names) beside(session *mongo.Session, suffix string) collection {
	return collection{session.Client().Database(n.database).Collection(n.collection+suffix,
		options.Collection().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local()).SetRegistry(n.registry).SetBSONOptions(&options.BSONOptions{}))}
}

func collectionName(kind string, cfg Config) (string, error) {
	name := cmp.Or(cfg.Collection, kind)
	if err := checkName("Collection", name, maxCollectionBytes, "$"); err != nil {
		return "", err
	}
	switch {
	case strings.HasPrefix(name, ".") || strings.HasPrefix(name+".", "system."):
		return "", evtoutbox.BadSetting("Collection", "%q is a name that MongoDB reserves; choose another", name)
	case strings.HasSuffix(name, claimsSuffix) || strings.HasSuffix(name, pausedSuffix) || strings.HasSuffix(name, formatSuffix):
		return "", evtoutbox.BadSetting("Collection", "%q could belong to another outbox; choose a name that does not end in %q, %q or %q",
			name, claimsSuffix, pausedSuffix, formatSuffix)
	}
	return name, nil
}

func checkDatabaseName(name string) error {
	switch name {
	case "":
		return evtoutbox.BadSetting("database", "has no name; give one, as in mongodb://HOST/DATABASE")
	case "admin", "config", "local":
		return evtoutbox.BadSetting("database", "%q is MongoDB's own; use your application's", name)
	}
	return checkName("database", name, maxDatabaseBytes, `/\. "$`)
}

func checkName(field, name string, maxBytes int, forbidden string) error {
	switch {
	case len(name) > maxBytes:
		return evtoutbox.BadSetting(field, "is %d bytes long; the limit is %d", len(name), maxBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return evtoutbox.BadSetting(field, "%q must be UTF-8 with no control characters", name)
	case strings.ContainsAny(name, forbidden):
		return evtoutbox.BadSetting(field, "%q must contain none of %#q", name, forbidden)
	}
	return nil
}

// qualified names the outbox in errors.
func (n *names) qualified() string {
	return fmt.Sprintf("%q", n.database+"."+n.collection)
}
