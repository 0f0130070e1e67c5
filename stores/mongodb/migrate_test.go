package mongodb_test

import (
	"encoding/json"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func wantSetupError(t *testing.T, err error, text string) {
	t.Helper()
	require.ErrorIs(t, err, evtoutbox.ErrSetup)
	require.ErrorContains(t, err, text)
}

func wantBadSetting(t *testing.T, err error, field string) {
	t.Helper()
	var bad *evtoutbox.SettingError
	require.ErrorAs(t, err, &bad)
	assert.Equal(t, field, bad.Field)
}

func TestFormatIsWhatTheCollectionRecords(t *testing.T) {
	t.Parallel()
	o := unmigrated(t, connect(t, mongotest.Database(t)), mongodb.Config{})
	format, err := o.Format(t.Context())
	require.NoError(t, err)
	assert.Zero(t, format)

	in, err := mongodb.NewInbox(o.db, mongodb.InboxConfig{Collection: "outbox"})
	require.NoError(t, err)
	require.NoError(t, in.Migrate(t.Context()))
	format, err = o.Format(t.Context())
	require.NoError(t, err)
	assert.Equal(t, storekit.Format{Kind: storekit.KindInbox, Version: in.LatestFormat(), OldestCompatible: 1}, format)
}

func TestMigrateFromManyClientsAtOnce(t *testing.T) {
	t.Parallel()
	url := mongotest.Database(t)
	var running sync.WaitGroup
	for range 8 {
		o := unmigrated(t, connect(t, url), mongodb.Config{})
		running.Go(func() {
			assert.NoError(t, o.Migrate(t.Context()))
			assert.NoError(t, o.Check(t.Context()))
		})
	}
	running.Wait()
}

func TestMigrateKeepsEarlyMessagesAndRefusesOtherCollections(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), connect(t, mongotest.Database(t))
	early := unmigrated(t, db, mongodb.Config{})
	_, err := early.enqueue(evtoutbox.Message{ID: "early", Topic: "orders"})
	require.NoError(t, err)
	_, err = early.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1})
	wantSetupError(t, err, "Migrate")
	early.insert(plain("past a limit", bson.M{"headers": "none"}), short("short", nil))
	require.NoError(t, early.Migrate(ctx))
	assert.Equal(t, []string{"early", "past a limit", "short"}, early.drain())

	_, err = db.Collection("orders").InsertOne(ctx, bson.M{"total": 1})
	require.NoError(t, err)
	require.NoError(t, db.CreateCollection(ctx, "validated", options.CreateCollection().SetValidator(bson.M{"total": 1})))
	require.NoError(t, db.CreateCollection(ctx, "capped", options.CreateCollection().SetCapped(true).SetSizeInBytes(4096)))
	require.NoError(t, db.CreateCollection(ctx, "collated", options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 1})))
	for _, name := range []string{"orders", "validated", "capped", "collated"} {
		wantSetupError(t, unmigrated(t, db, mongodb.Config{Collection: name}).Migrate(ctx), "another collection name")
	}
}

// The commands of the script are run here without the shell.
// runScript runs each command of a script for mongosh.
func (o *outbox) runScript(script string) {
	for _, call := range strings.Split(script, "db.runCommand(EJSON.deserialize(")[1:] {
		var encoded json.RawMessage
		require.NoError(o.tb, json.NewDecoder(strings.NewReader(call)).Decode(&encoded))
		o.run(string(encoded))
	}
}

func TestMigrationsMakeAUsableOutbox(t *testing.T) {
	cfg := mongodb.Config{Collection: `Billing-EU "out"\box`}
	o := unmigrated(t, connect(t, mongotest.Database(t)), cfg)
	scripts, err := mongodb.Migrations(cfg)
	require.NoError(t, err)
	require.Len(t, scripts, 2)
	o.runScript(scripts[0])
	wantSetupError(t, o.Check(t.Context()), "has format 1")
	o.runScript(scripts[1])
	require.NoError(t, o.Check(t.Context()))
	o.insert(plain("a", onKey("k")), short("b", onKey("k")))
	assert.Equal(t, []string{"a", "b"}, o.drain())
}

func TestResilientNamesEachMistake(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	t.Run("standalone server", func(t *testing.T) {
		o := unmigrated(t, connect(t, mongotest.Standalone(t)), mongodb.Config{})
		_, err := o.enqueue(evtoutbox.Message{Topic: "orders"})
		for _, err := range []error{err, o.Migrate(ctx), o.Check(ctx), o.Listen(ctx, func() {})} {
			wantSetupError(t, err, "--replSet")
		}
		assert.Zero(t, o.number(o.messages, bson.M{}))
	})
	t.Run("wrong password", func(t *testing.T) {
		login := options.Client().SetAuth(options.Credential{Username: "nobody", Password: "hunter2"})
		err := unmigrated(t, connect(t, mongotest.Database(t), login), mongodb.Config{}).Check(ctx)
		wantSetupError(t, err, "password")
		assert.NotContains(t, err.Error(), "hunter2")
	})
	t.Run("missing parts", func(t *testing.T) {
		o := unmigrated(t, connect(t, mongotest.Database(t)), mongodb.Config{})
		wantSetupError(t, o.Check(ctx), "has not been set up")
		require.NoError(t, o.Migrate(ctx))
		require.NoError(t, o.messages.Drop(ctx))
		wantSetupError(t, o.Check(ctx), "lacks its collection")
		require.NoError(t, o.Migrate(ctx))

		o.insert(plain("a", nil))
		require.NoError(t, o.claims.Indexes().DropAll(ctx))
		wantSetupError(t, o.Check(ctx), `lacks the index "tickets"`)
		_, err := o.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1})
		wantSetupError(t, err, "lacks an index")
		require.NoError(t, o.Migrate(ctx))
		require.NoError(t, o.Check(ctx))
		assert.Equal(t, []string{"a"}, o.drain())
	})
	t.Run("kind and format", func(t *testing.T) {
		o := newOutbox(t, mongodb.Config{})
		record := func(fields bson.M) {
			_, err := o.db.Collection("outbox.format").UpdateOne(ctx, bson.M{}, bson.M{"$set": fields})
			require.NoError(t, err)
		}
		record(bson.M{"version": 3})
		require.NoError(t, o.Check(ctx))
		require.NoError(t, o.Migrate(ctx))
		record(bson.M{"oldest_compatible": 3})
		wantSetupError(t, o.Check(ctx), "upgrade")
		wantSetupError(t, o.Migrate(ctx), "upgrade")
		record(bson.M{"kind": "inbox"})
		wantSetupError(t, o.Check(ctx), `kind "inbox"`)
		wantSetupError(t, o.Migrate(ctx), `kind "inbox"`)
	})
	t.Run("names", func(t *testing.T) {
		for _, name := range []string{"a$b", "system.x", ".a", "outbox.claims", "outbox.format", "a\x00", strings.Repeat("x", 200)} {
			_, err := mongodb.NewProducer("shop", mongodb.Config{Collection: name})
			wantBadSetting(t, err, "Collection")
		}
		for _, name := range []string{"", "a.b", "admin"} {
			_, err := mongodb.NewProducer(name, mongodb.Config{})
			wantBadSetting(t, err, "database")
		}
		db := connect(t, mongotest.Database(t))
		_, err := mongodb.New(db, mongodb.Config{Retention: -1})
		wantBadSetting(t, err, "Retention")
		_, err = mongodb.NewInbox(db, mongodb.InboxConfig{MaxHandlers: -1})
		wantBadSetting(t, err, "MaxHandlers")
	})
}

func TestExclusiveToOneOutboxOfADatabase(t *testing.T) {
	first := newOutbox(t, mongodb.Config{})
	second := migrated(t, first.db, mongodb.Config{Collection: "outbox.eu"})
	first.insert(plain("same", onKey("k")), plain("first", nil))
	second.insert(plain("same", onKey("k")), plain("second", nil))
	assert.Equal(t, []string{"same", "first"}, idsIn(first.claim(evtoutbox.ClaimRequest{})))
	assert.Equal(t, []string{"same", "second"}, second.drain())
	assert.Equal(t, evtoutbox.StatusProcessing, first.record("same").Status)
}

func TestOutboxesWithAwkwardNamesNeverMeet(t *testing.T) {
	db := connect(t, mongotest.Database(t))
	outboxes := map[string]*outbox{}
	for _, name := range []string{"Billing-EU", "order"} {
		outboxes[name] = migrated(t, db, mongodb.Config{Collection: name})
		_, err := outboxes[name].enqueue(evtoutbox.Message{ID: "same", Topic: name, Key: "k"}, evtoutbox.Message{ID: name, Topic: name, Key: "k"})
		require.NoError(t, err)
	}
	for name, o := range outboxes {
		assert.Equal(t, []string{"same", name}, o.drain())
	}
}
