package mongodb

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Tenant is an outbox or inbox whose names match the patterns of [TenantFinder].
type Tenant struct {
	Database, Collection string

	// Kind is "outbox" or "inbox". It is empty if neither has been set up there yet.
	Kind string
}

// TenantFinder returns a function that lists the outboxes and inboxes whose database and
// collection match the patterns, in which a * is any text. They come in order of name. It leaves
// out queues, collections that have another use, and databases that the user may not read.
//
// The function is cheap enough to call every few seconds, since it remembers what it has found
// for up to a minute. So if only the database has a *, a collection that is dropped while its
// database stays is listed for that long.
func TenantFinder(client *mongo.Client, database, collection string) (func(context.Context) ([]Tenant, error), error) {
	if client == nil {
		return nil, evtoutbox.BadSetting("client", "is nil")
	}
	f := &finder{client: client, database: database, collection: collection}
	if _, err := f.open(database, collection); err != nil {
		return nil, err
	}
	return f.find, nil
}

type finder struct {
	client               *mongo.Client
	database, collection string

	mu          sync.Mutex
	known, next map[listedCollection]finding // As of the last call, and of this one.
}

// listedCollection is a collection as a listing shows it.
type listedCollection struct {
	scope

	hasFormat bool
}

type finding struct {
	kind  string
	until time.Time
}

// kindForeign is a collection that has another use.
const kindForeign = "foreign"

func (f *finder) open(database, collection string) (*table, error) {
	return newTable(f.client.Database(database), storekit.KindOutbox, Config{Collection: collection})
}

func (f *finder) find(ctx context.Context) (tenants []Tenant, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	ctx, f.next = withoutSession(ctx), map[listedCollection]finding{}
	databases := []string{f.database}
	if strings.Contains(f.database, "*") {
		if databases, err = f.client.ListDatabaseNames(ctx, in("name", []any{topicMatcher(f.database)}), options.ListDatabases().SetAuthorizedDatabases(true)); err != nil {
			return nil, new(names).explain(err)
		}
	}
	for _, database := range slices.Sorted(slices.Values(databases)) {
		found, err := f.findIn(ctx, database)
		if err != nil && (database == f.database || !hasCode(err, codeUnauthorized)) {
			return nil, new(names).explain(err)
		}
		tenants = append(tenants, found...)
	}
	f.known = f.next
	return tenants, nil
}

func (f *finder) findIn(ctx context.Context, database string) (tenants []Tenant, err error) {
	if checkDatabaseName(database) != nil || strings.Contains(database, "*") {
		return nil, nil
	}
	candidates, listed := []string{f.collection}, []string{f.collection + formatSuffix}
	if _, remembered := f.recall(listedCollection{scope{database, f.collection}, true}); !remembered {
		if listed, err = f.list(ctx, database); err != nil {
			return nil, err
		}
	}
	if strings.Contains(f.collection, "*") {
		candidates = slices.DeleteFunc(slices.Clone(listed), func(name string) bool { return !evtoutbox.Subscription{Topic: f.collection}.Matches(name) })
	}
	for _, name := range candidates {
		if _, err := collectionName(storekit.KindOutbox, Config{Collection: name}); err != nil || strings.Contains(name, "*") {
			continue
		}
		_, exists := slices.BinarySearch(listed, name)
		_, hasFormat := slices.BinarySearch(listed, name+formatSuffix)
		if !hasFormat && name != f.collection && strings.HasSuffix(name, relaysSuffix) {
			continue
		}
		var kind string
		if exists || hasFormat {
			if kind, err = f.kindOf(ctx, listedCollection{scope{database, name}, hasFormat}); err != nil && !hasCode(err, codeUnauthorized) {
				return nil, err
			} else if err != nil {
				continue
			}
		}
		if kind == "" || kind == storekit.KindOutbox || kind == storekit.KindInbox {
			tenants = append(tenants, Tenant{Database: database, Collection: name, Kind: kind})
		}
	}
	return tenants, nil
}

// list returns the matching collections and their format collections, sorted.
func (f *finder) list(ctx context.Context, database string) ([]string, error) {
	listed, err := f.client.Database(database).ListCollectionNames(ctx,
		in("name", []any{topicMatcher(f.collection), topicMatcher(f.collection + formatSuffix)}), options.ListCollections().SetAuthorizedCollections(true))
	slices.Sort(listed)
	return listed, err
}

func (f *finder) recall(seen listedCollection) (kind string, ok bool) {
	known := f.known[seen]
	if ok = time.Now().Before(known.until); ok {
		f.next[seen] = known
	}
	return known.kind, ok
}

func (f *finder) kindOf(ctx context.Context, seen listedCollection) (string, error) {
	if kind, remembered := f.recall(seen); remembered {
		return kind, nil
	}
	s, err := f.open(seen.database, seen.collection)
	if err != nil {
		return "", err
	}
	kind, err := s.readKind(ctx, seen.hasFormat, strings.Contains(f.collection, "*"))
	if err == nil && kind != "" {
		const memory = time.Minute // At most, so that they do not all run out at once.
		f.next[seen] = finding{kind, time.Now().Add(memory/2 + rand.N(memory/2))}
	}
	return kind, err
}

// readKind judges a collection that has no format by its first document, since a producer
// can make it before the migration does.
func (s *table) readKind(ctx context.Context, hasFormat, needsMessage bool) (string, error) {
	if hasFormat {
		if format, err := s.Format(ctx); err != nil || format.Version > 0 {
			return format.Kind, err
		}
	}
	isMessage := match(shapeOf(storekit.KindOutbox), doc("created_at", nil))
	first, err := s.messages.find(ctx, nil, sortBy(ascending("_id")), limit(1), doc("$facet", join(
		op("any", project("_id")), doc("message", []bson.D{isMessage, project("_id")}),
	)))
	if err != nil || len(first) == 0 || len(documents(first[0].Lookup("message"))) > 0 {
		return "", err
	}
	if needsMessage || len(documents(first[0].Lookup("any"))) > 0 {
		return kindForeign, nil
	}
	return "", nil
}
