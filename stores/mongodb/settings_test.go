//go:build unix

package mongodb_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func strictAPI() *options.ClientOptions {
	return options.Client().SetServerAPIOptions(options.ServerAPI(options.ServerAPIVersion1).SetStrict(true).SetDeprecationErrors(true))
}

// weakenedServer has every default of its own turned the wrong way.
func weakenedServer(t *testing.T) (url string) {
	url = mongotest.Members(t, 1, "--notablescan").URL()
	db := connect(t, url)
	runAsAdmin(t, db, bson.D{
		{Key: "setDefaultRWConcern", Value: 1},
		{Key: "defaultWriteConcern", Value: bson.M{"w": 1, "j": false, "wtimeout": 1}}, {Key: "defaultReadConcern", Value: bson.M{"level": "available"}},
	})
	// The kits keep transactions open for longer than such a server allows.
	runAsAdmin(t, db, bson.D{{Key: "setParameter", Value: 1}, {Key: "transactionLifetimeLimitSeconds", Value: 60}})
	var current struct{ Config bson.M }
	require.NoError(t, db.Client().Database("admin").RunCommand(t.Context(), bson.M{"replSetGetConfig": 1}).Decode(&current))
	current.Config["version"], current.Config["writeConcernMajorityJournalDefault"] = 1000, false
	runAsAdmin(t, db, bson.D{{Key: "replSetReconfig", Value: current.Config}})
	return url
}

// oddCodecs would store times and bytes as something else.
func oddCodecs() *options.ClientOptions {
	registry := bson.NewRegistry()
	registry.RegisterTypeEncoder(reflect.TypeFor[time.Time](), bson.ValueEncoderFunc(func(_ bson.EncodeContext, w bson.ValueWriter, _ reflect.Value) error {
		return w.WriteString("some time")
	}))
	registry.RegisterTypeEncoder(reflect.TypeFor[[]byte](), bson.ValueEncoderFunc(func(bson.EncodeContext, bson.ValueWriter, reflect.Value) error {
		return errors.New("no bytes")
	}))
	return options.Client().SetRegistry(registry).SetBSONOptions(&options.BSONOptions{
		UseJSONStructTags: true, IntMinSize: true, NilMapAsEmpty: true, NilSliceAsEmpty: true, NilByteSliceAsEmpty: true, OmitZeroStruct: true,
		OmitEmpty: true, StringifyMapKeysWithFmt: true, AllowTruncatingDoubles: true, BinaryAsSlice: true, DefaultDocumentM: true,
		ObjectIDAsHexString: true, UseLocalTimeZone: true, ZeroMaps: true, ZeroStructs: true,
	})
}

func TestWithEveryDefaultTheWrongWay(t *testing.T) {
	t.Parallel()
	const query = "&w=1&journal=false&readPreference=secondary&readConcernLevel=majority&retryWrites=false&retryReads=false" +
		"&timeoutMS=120000&maxPoolSize=8"
	url := weakenedServer(t)
	var opened atomic.Int64
	lend := func(t *testing.T) databases {
		d := newDatabases(t)
		d.open = func() *mongo.Database {
			return connect(t, strings.Replace(url, "/test?", fmt.Sprintf("/test%d?", opened.Add(1)), 1)+query, strictAPI(), oddCodecs())
		}
		return d
	}
	t.Run("store", func(t *testing.T) {
		if testing.Short() {
			t.Skip("make test-full runs this")
		}
		t.Parallel()
		conformance.RunStoreConformance(t, conformance.StoreHarness{New: lend(t).newFixture, RequireHints: true, Retryable: isTransient})
	})
	t.Run("inbox", func(t *testing.T) {
		t.Parallel()
		conformance.RunInboxConformance(t, conformance.InboxHarness[*mongo.Session]{New: lend(t).newInboxFixture, RequireHints: true, Retryable: isTransient})
	})
	t.Run("the owner is warned", func(t *testing.T) {
		assert.Empty(t, newOutbox(t, mongodb.Config{}).Warnings(t.Context()))
		warnings := migrated(t, connect(t, url), mongodb.Config{}).Warnings(t.Context())
		require.Len(t, warnings, 2)
		assert.Contains(t, warnings[0], "setDefaultRWConcern")
		assert.Contains(t, warnings[1], "writeConcernMajorityJournalDefault")
	})
	t.Run("a claim waits for the journal", func(t *testing.T) {
		var concern atomic.Value
		o := migrated(t, connect(t, url+"&journal=false", options.Client().SetMonitor(&event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
			if name, _ := e.Command.Lookup("update").StringValueOK(); name == "journal.claims" {
				concern.Store(e.Command.Lookup("writeConcern").String())
			}
		}})), mongodb.Config{Collection: "journal"})
		o.insert(plain("a", nil))
		require.Len(t, o.claim(evtoutbox.ClaimRequest{}).Messages(), 1)
		assert.JSONEq(t, `{"w": "majority", "j": true}`, concern.Load().(string))
	})
}

func TestIsolatedUnderTheStrictStableAPI(t *testing.T) {
	t.Parallel()
	url := mongotest.Database(t)
	o, strict := migrated(t, connect(t, url), mongodb.Config{}), unmigrated(t, connect(t, url, strictAPI()), mongodb.Config{})
	o.fill("m", 500, func(int) bson.M { return nil })
	suspect := bson.M{"epoch": 2, "started": 2, "interrupted": 2}
	o.insert(plain("first", suspect), plain("second", suspect))
	require.NoError(t, strict.Check(t.Context()))
	assert.Equal(t, []string{"first"}, idsIn(strict.claim(evtoutbox.ClaimRequest{Suspect: true})))

	require.NoError(t, strict.Migrate(t.Context()))
	require.NoError(t, o.Check(t.Context()))
	indexed := o.profile(func() {
		assert.Equal(t, []string{"second"}, idsIn(strict.claim(evtoutbox.ClaimRequest{Suspect: true})))
	})
	assert.Less(t, indexed.Docs, 50)
}

func TestResilientNamesARequiredAPIVersion(t *testing.T) {
	t.Parallel()
	url := mongotest.Members(t, 1).URL()
	runAsAdmin(t, connect(t, url), bson.D{{Key: "setParameter", Value: 1}, {Key: "requireApiVersion", Value: true}})
	o := unmigrated(t, connect(t, url+"&serverSelectionTimeoutMS=500"), mongodb.Config{})
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		err := o.Check(t.Context())
		require.ErrorIs(c, err, evtoutbox.ErrSetup)
		require.ErrorContains(c, err, "SetServerAPIOptions")
	}, patience, tick)
}

func TestIdempotentWhenTheClientPrefersSecondaries(t *testing.T) {
	t.Parallel()
	o := migrated(t, connect(t, mongotest.Database(t)+"&readPreference=secondaryPreferred"), mongodb.Config{})
	require.NoError(t, o.transact(t.Context(), func(ctx context.Context, session *mongo.Session) error {
		for _, want := range []bool{false, true} {
			receipts, err := o.Enqueue(ctx, session, evtoutbox.Message{ID: "a", Topic: "orders"})
			if err != nil {
				return err
			}
			assert.Equal(t, want, receipts[0].Duplicate)
		}
		return nil
	}))
}

func TestCheckRefusesWhatWouldLoseOrMergeDocuments(t *testing.T) {
	t.Parallel()
	db := connect(t, mongotest.Database(t))
	o := migrated(t, db, mongodb.Config{})
	run := func(commands ...string) {
		for _, text := range commands {
			var command bson.D
			require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &command))
			require.NoError(t, db.RunCommand(t.Context(), command).Err(), text)
		}
	}
	ttl := func(collection, field string) string {
		return fmt.Sprintf(`{"createIndexes": %q, "indexes": [{"name": "ttl", "key": {%q: 1}, "expireAfterSeconds": 60}]}`, collection, field)
	}
	for _, c := range []struct{ spoil, want, mend string }{
		{ttl("outbox", "deliver_after"), `TTL index "ttl"`, `{"dropIndexes": "outbox", "index": "ttl"}`},
		{ttl("outbox", "createdAt"), `TTL index "ttl"`, `{"dropIndexes": "outbox", "index": "ttl"}`},
		{ttl("outbox.claims", "claimed_at"), `TTL index "ttl"`, `{"dropIndexes": "outbox.claims", "index": "ttl"}`},
		{`{"create": "outbox.paused", "viewOn": "nothing"}`, "viewOn", `{"drop": "outbox.paused"}`},
		{`{"create": "outbox.paused", "collation": {"locale": "en", "strength": 1}}`, "collation", `{"drop": "outbox.paused"}`},
		{`{"create": "outbox.paused", "capped": true, "size": 4096, "max": 1}`, "capped", `{"drop": "outbox.paused"}`},
		{`{"collMod": "outbox", "index": {"name": "line", "hidden": true}}`, "hidden", `{"collMod": "outbox", "index": {"name": "line", "hidden": false}}`},
		{`{"collMod": "outbox", "validationAction": "warn"}`, "validator", ""},
		{`{"collMod": "outbox", "validationLevel": "off"}`, "validator", ""},
	} {
		run(c.spoil)
		err := o.Check(t.Context())
		if assert.ErrorIs(t, err, evtoutbox.ErrSetup, c.spoil) {
			assert.ErrorContains(t, err, c.want)
		}
		if c.mend != "" {
			run(c.mend)
		}
		require.NoError(t, o.Migrate(t.Context()))
		require.NoError(t, o.Check(t.Context()), c.spoil)
	}
	run(ttl("outbox", "expires_at"))
	require.NoError(t, o.Check(t.Context()), "only a published message has this field")
	run(`{"dropIndexes": "outbox.claims", "index": "tickets"}`, `{"createIndexes": "outbox.claims", "indexes": [{"name": "tickets", "key": {"tickets": 1}}]}`)
	wantSetupError(t, o.Check(t.Context()), "unique")
}

func TestAtomicOnlyWithAllOnOneShard(t *testing.T) {
	t.Parallel()
	cluster := mongotest.Sharded(t)
	db := connect(t, cluster.URL())
	o := migrated(t, db, mongodb.Config{})
	o.insert(plain("a", nil))
	require.NoError(t, o.Check(t.Context()))
	receipts, err := o.enqueue(evtoutbox.Message{ID: "a", Topic: "orders"})
	require.NoError(t, err)
	assert.True(t, receipts[0].Duplicate)
	strict := unmigrated(t, connect(t, cluster.URL(), strictAPI()), mongodb.Config{})
	assert.NoError(t, strict.Check(t.Context()))

	routed := migrated(t, db, mongodb.Config{Collection: "routed"})
	routed.subscribe("partner")
	routed.insert(plain("a", nil), plain("later", dueIn(time.Hour)))
	require.NoError(t, routed.copyAll())
	assert.Equal(t, []string{"a"}, routed.drainQueue("partner"))
	tx, id := routed.openCancelOfOneNowDue(cancelInGo)
	require.Empty(t, routed.claimToCopy(time.Hour).Messages())
	require.NoError(t, tx.AbortTransaction(t.Context()))
	require.NoError(t, routed.copyAll())
	assert.Equal(t, []string{id}, routed.drainQueue("partner"))
	require.NoError(t, routed.Unsubscribe(t.Context(), "partner", false))

	for _, suffix := range []string{"", ".claims"} {
		spread := migrated(t, db, mongodb.Config{Collection: fmt.Sprint("spread", len(suffix))})
		key := bson.M{"_id": 1}
		if suffix != "" {
			key = bson.M{"tickets": 1}
		}
		runAsAdmin(t, db, bson.D{{Key: "shardCollection", Value: "test." + spread.messages.Name() + suffix}, {Key: "key", Value: key}})
		assert.ErrorContains(t, spread.Check(t.Context()), "is sharded", suffix)
	}
	if o.isMongoDB7() { // It keeps every unsharded collection on its database's shard.
		return
	}
	t.Run("on two shards", func(t *testing.T) {
		if testing.Short() {
			t.Skip("make test-full runs this")
		}
		runAsAdmin(t, db, bson.D{{Key: "moveCollection", Value: "test.outbox.claims"}, {Key: "toShard", Value: cluster.AddShard(t)}})
		for _, o := range []*outbox{o, strict} {
			wantSetupError(t, o.Check(t.Context()), `{moveCollection: "test.outbox.claims", toShard: "testkit"}`)
		}
	})
}
