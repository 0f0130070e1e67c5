package mongodb

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// registry has the records of an outbox's or an inbox's relays. A queue uses its outbox's.
// The first record makes the collection, so a migration needs no privilege on it.
type registry struct{ of *table }

var _ = []evtoutbox.RelayRegistry{(*Store)(nil), (*Inbox)(nil)}

func (r registry) records() collection {
	return collection{r.of.db.Collection(r.of.collection + relaysSuffix)}
}

var isRelayRecord = join(doc("saved_at", doc("$type", "date")), doc("record", doc("$type", "string")))

// SaveRelay implements [evtoutbox.RelayRegistry]. It waits only for the primary.
func (r registry) SaveRelay(ctx context.Context, id string, record []byte, keep time.Duration) error {
	_, err := call(ctx, r.of, "save the relay's record", func(ctx context.Context) (any, error) {
		return nil, r.save(ctx, id, record, keep)
	})
	return err
}

func (r registry) save(ctx context.Context, id string, record []byte, keep time.Duration) error {
	records, change := r.records(), []bson.D{set(doc("saved_at", "$$NOW"), doc("record", literal(string(record))))}
	replaced, err := records.update(ctx, doc("_id", id), change)
	if err == nil && replaced == 0 {
		// An upsert alone would bring back a database that has been dropped.
		if err := r.checkFormat(ctx); err != nil {
			return err
		}
		_, err = records.upsert(ctx, doc("_id", id), change)
	}
	if err == nil {
		_, err = records.remove(ctx, join(doc("_id", doc("$ne", id)), isRelayRecord, doc("$expr", op("$lt", "$saved_at", fromNow(-keep)))))
	}
	return r.nameGrant(ctx, err, "find", "insert", "update", "remove")
}

func (r registry) checkFormat(ctx context.Context) error {
	format, err := r.of.Format(ctx)
	if err != nil {
		return err
	}
	return format.CheckUsable(r.of.qualified(), r.of.kind, r.of.LatestFormat())
}

// Relays implements [evtoutbox.RelayRegistry].
func (r registry) Relays(ctx context.Context) (evtoutbox.StoredRelays, error) {
	return call(ctx, r.of, "list the relays", func(ctx context.Context) (stored evtoutbox.StoredRelays, _ error) {
		found, err := r.records().find(ctx, idIndex, match(isRelayRecord), sortBy(doc("saved_at", -1)), limit(evtoutbox.MaxPerRequest),
			set(doc("age", op("$subtract", "$$NOW", "$saved_at"))))
		if err != nil {
			return stored, r.nameGrant(ctx, err, "find")
		}
		if len(found) == 0 {
			if err := r.checkFormat(ctx); err != nil {
				return stored, err
			}
		}
		stored.Relays = column(found, func(saved bson.Raw) evtoutbox.StoredRelay {
			age, _ := saved.Lookup("age").AsInt64OK()
			return evtoutbox.StoredRelay{Record: []byte(text(saved.Lookup("record"))), Age: time.Duration(age) * time.Millisecond}
		})
		// A recent record shows that writes are not blocked, which is costly to ask.
		stored.ReadOnly = r.whyReadOnly(ctx, len(found) == 0 || stored.Relays[0].Age > 20*time.Second)
		return stored, nil
	})
}

// whyReadOnly sees a block on writes only if the user may run serverStatus.
func (r registry) whyReadOnly(ctx context.Context, mayBeBlocked bool) string {
	const blockIsOn = 2
	hello, _ := r.of.db.RunCommand(ctx, doc("hello", 1)).Raw()
	if secondary, _ := hello.Lookup("secondary").BooleanOK(); secondary {
		return "the server is a secondary, which is read-only; give the relays a URL that names the replica set's members, without directConnection"
	}
	if mayBeBlocked {
		status, _ := r.of.db.RunCommand(ctx, join(doc("serverStatus", 1), doc("metrics", 0), doc("wiredTiger", 0))).Raw()
		if count(status.Lookup("repl", "userWriteBlockMode")) == blockIsOn {
			return "the cluster has been made read-only; unless it is being migrated, run `db.adminCommand({setUserWriteBlockMode: 1, global: false})`"
		}
	}
	return ""
}

// nameGrant adds the mongosh commands that grant a missing privilege. They make a role, since the user's
// own may be built in, or belong to another database.
func (r registry) nameGrant(ctx context.Context, err error, actions ...string) error {
	if !hasCode(err, codeUnauthorized) {
		return err
	}
	database, name := r.of.database, r.records().Name()
	status, _ := r.of.db.RunCommand(ctx, doc("connectionStatus", 1)).Raw()
	login, known := status.Lookup("authInfo", "authenticatedUsers", "0").DocumentOK()
	if !known {
		return evtoutbox.BadSetup(err, "log in as a user that has %s on %q", strings.Join(actions, ", "), database+"."+name)
	}
	user := text(login.Lookup("user"))
	role := strings.Join([]string{user, strings.Join(actions, "-"), name}, "-")
	privilege := join(doc("resource", join(doc("db", database), doc("collection", name))), doc("actions", actions))
	run := func(database string, command ...bson.D) string {
		body, _ := bson.MarshalExtJSON(join(command...), false, false) // Text always encodes.
		return fmt.Sprintf("db.getSiblingDB(%q).runCommand(%s)", database, body)
	}
	return evtoutbox.BadSetup(err, "run `%s; %s`",
		run(database, doc("createRole", role), doc("privileges", bson.A{privilege}), doc("roles", bson.A{})),
		run(text(login.Lookup("db")), doc("grantRolesToUser", user), doc("roles", bson.A{join(doc("role", role), doc("db", database))})))
}
