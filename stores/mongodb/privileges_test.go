package mongodb_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/registrytest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// documentedPrivileges reads a user's row of the table in the manual.
func documentedPrivileges(t *testing.T, user, database, collection string) (privileges bson.A) {
	manual, err := os.ReadFile("../../docs/mongodb.md")
	require.NoError(t, err)
	row := regexp.MustCompile(`(?m)^\| ` + user + ` \|(.*)\|\r?$`).FindSubmatch(manual)
	require.NotNil(t, row, user)
	resources := []string{collection, collection + ".claims", collection + ".paused", collection + ".format", collection + ".relays", ""}
	for i, cell := range strings.Split(string(row[1]), "|") {
		if actions := regexp.MustCompile(`\w+`).FindAllString(cell, -1); actions != nil {
			privileges = append(privileges, grant(database, resources[i], actions...))
		}
	}
	return privileges
}

// newUser returns the URL's database, as a user who has just these privileges.
func newUser(t *testing.T, url string, home *mongo.Database, user string, privileges bson.A, extra ...*options.ClientOptions) *mongo.Database {
	for _, command := range []bson.D{
		{{Key: "createRole", Value: user}, {Key: "privileges", Value: privileges}, {Key: "roles", Value: bson.A{}}},
		{{Key: "createUser", Value: user}, {Key: "pwd", Value: user}, {Key: "roles", Value: bson.A{user}}},
	} {
		require.NoError(t, home.RunCommand(t.Context(), command).Err())
	}
	return connect(t, url, append(extra, options.Client().SetAuth(options.Credential{Username: user, Password: user, AuthSource: home.Name()}))...)
}

func grant(database, collection string, actions ...string) bson.M {
	return bson.M{"resource": bson.M{"db": database, "collection": collection}, "actions": actions}
}

func TestLeastPrivilegesToCancelAndSubscribe(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), mongotest.WithAuth(t)
	root := migrated(t, connect(t, url), mongodb.Config{})
	const queue = "outbox_to_partner"
	as := func(user string, more bson.A, onQueue ...string) *outbox {
		more = append(more, documentedPrivileges(t, user, root.db.Name(), "outbox")...)
		for _, row := range onQueue {
			more = append(more, documentedPrivileges(t, row, root.db.Name(), queue)...)
		}
		return unmigrated(t, newUser(t, url, root.db, user, more), mongodb.Config{})
	}
	var mayDrop bson.A
	for _, suffix := range []string{"", ".claims", ".paused", ".format"} {
		mayDrop = append(mayDrop, grant(root.db.Name(), queue+suffix, "dropCollection"))
	}
	subscriber, relay, operator := as("Subscriber", mayDrop, "Migrator"), as("Relay", nil, "Relay", "Producer"), as("Operator", nil, "Operator")

	partner := evtoutbox.Subscription{Name: "partner", Topic: "*"}
	wantSetupError(t, relay.Subscribe(ctx, partner), "privilege")
	require.NoError(t, subscriber.Subscribe(ctx, partner))
	require.NoError(t, relay.Subscribe(ctx, partner), "there is nothing to do")
	require.NoError(t, relay.Migrate(ctx), "there is nothing to do")

	root.insert(plain("later", dueIn(time.Hour)), plain("a", nil), plain("b", nil))
	_, err := as("Producer", nil).cancel("later")
	wantSetupError(t, err, "privilege")
	outcome, err := as("Canceller", nil).cancel("later")
	require.NoError(t, err)
	assert.Equal(t, evtoutbox.Cancelled, outcome)

	require.NoError(t, relay.copyAll())
	erased, err := operator.queue("partner").(evtoutbox.Eraser).Erase(ctx, evtoutbox.Record{Message: evtoutbox.Message{ID: "b"}})
	require.NoError(t, err)
	assert.Len(t, erased, 1)
	require.NoError(t, relay.queue("partner").(evtoutbox.Checker).Check(ctx))
	assert.Equal(t, []string{"a"}, relay.drainQueue("partner"))
	require.NoError(t, subscriber.Unsubscribe(ctx, "partner", false))
}

func TestLeastPrivileges(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), mongotest.WithAuth(t)
	root := connect(t, url)
	logIn := func(user, collection string, rows ...string) *mongo.Database {
		var privileges bson.A
		for _, row := range rows {
			privileges = append(privileges, documentedPrivileges(t, row, root.Name(), collection)...)
		}
		return newUser(t, url, root, user, privileges)
	}
	as := func(user string) *outbox {
		return unmigrated(t, logIn(user, "outbox", user), mongodb.Config{Retention: time.Millisecond})
	}
	producer, relay, operator, migrator := as("Producer"), as("Relay"), as("Operator"), as("Migrator")
	wantRefused := func(err error) { t.Helper(); wantSetupError(t, err, "privilege") }

	_, err := producer.enqueue(evtoutbox.Message{ID: "a", Topic: "orders", Key: "k"}, evtoutbox.Message{ID: "b", Topic: "orders", Key: "k"})
	require.NoError(t, err)
	receipts, err := producer.enqueue(evtoutbox.Message{ID: "a", Topic: "orders", Key: "k"})
	require.NoError(t, err)
	assert.True(t, receipts[0].Duplicate)
	wantRefused(relay.Migrate(ctx))
	require.NoError(t, migrator.Migrate(ctx), "it adopts the producer's collection")
	require.NoError(t, root.Collection("outbox").Drop(ctx))
	require.NoError(t, migrator.Migrate(ctx), "it makes a new one")
	require.NoError(t, relay.Migrate(ctx), "there is nothing to do")

	require.NoError(t, relay.Check(ctx))
	assert.Empty(t, relay.Warnings(ctx), "it may not ask")
	wakes, _ := relay.listen()
	_, err = producer.enqueue(evtoutbox.Message{ID: "a", Topic: "orders", Key: "k"}, evtoutbox.Message{ID: "b", Topic: "orders", Key: "k"})
	require.NoError(t, err)
	require.Eventually(t, func() bool { return wakes.Load() > 1 }, patience, tick)
	relay.claim(evtoutbox.ClaimRequest{Lease: time.Millisecond})
	relay.awaitRecovery(2)
	batch := relay.claim(evtoutbox.ClaimRequest{})
	require.NoError(t, batch.Extend(ctx))
	require.NoError(t, batch.Fail(ctx, evtoutbox.Failure{Message: batch.Messages()[0], Abandon: evtoutbox.ReasonPermanent}))
	require.NoError(t, batch.Close(ctx))

	require.NoError(t, registrytest.Save(t, relay, "a"))
	assert.Len(t, registrytest.Read(t, operator).Relays, 1)

	require.NoError(t, operator.Check(ctx))
	require.NoError(t, operator.SetPaused(ctx, "orders", true))
	require.NoError(t, operator.SetPaused(ctx, "orders", false))
	assert.Equal(t, []string{"a", "b"}, operator.listAll(evtoutbox.Filter{}, 10))
	for _, o := range []*outbox{operator, relay} {
		groups, err := o.Summarize(ctx, overviews["topics"])
		require.NoError(t, err)
		assert.Len(t, groups, 1)
	}
	for action, id := range map[evtoutbox.Action]string{evtoutbox.ActionRetry: "a", evtoutbox.ActionDiscard: "b"} {
		changed, err := operator.repair(action, id)
		require.NoError(t, err)
		assert.Equal(t, []string{id}, changed)
	}
	assert.Equal(t, []string{"a"}, relay.drain())
	require.Eventually(t, func() bool {
		purged, err := relay.Purge(ctx, 1)
		return err == nil && purged == 1
	}, patience, tick)

	wantRefused(producer.Check(ctx))
	wantRefused(migrator.Check(ctx))
	wantRefused(relay.SetPaused(ctx, "orders", true))
	for _, o := range []*outbox{relay, operator, migrator} {
		_, err := o.enqueue(evtoutbox.Message{Topic: "orders"})
		wantRefused(err)
	}

	newInbox(t, root, mongodb.InboxConfig{})
	store, err := mongodb.NewInbox(logIn("consumer", "inbox", "Producer", "Relay"), mongodb.InboxConfig{})
	require.NoError(t, err)
	consumer := &inbox{Inbox: store, tb: t}
	require.NoError(t, consumer.Check(ctx))
	require.NoError(t, consumer.Handler(func(ctx context.Context, session *mongo.Session, _ evtoutbox.ClaimedMessage) error {
		_, err := consumer.MarkSeen(ctx, session, "other")
		return err
	}).Publish(ctx, consumer.claimNew("a")))
}

// Not parallel, since the block is for the whole server.
func TestCheckNamesABlockOnWrites(t *testing.T) {
	url := mongotest.WithAuth(t)
	root := migrated(t, connect(t, url), mongodb.Config{}).db
	relay := unmigrated(t, newUser(t, url, root, "Relay", documentedPrivileges(t, "Relay", root.Name(), "outbox")), mongodb.Config{})
	blockWrites := func(on bool) {
		runAsAdmin(t, root, bson.D{{Key: "setUserWriteBlockMode", Value: 1}, {Key: "global", Value: on}})
	}
	blockWrites(true)
	defer blockWrites(false)
	err := relay.Check(t.Context())
	require.ErrorContains(t, err, "setUserWriteBlockMode")
	require.NotErrorIs(t, err, evtoutbox.ErrSetup)

	asRoot := unmigrated(t, root, mongodb.Config{})
	assert.Contains(t, registrytest.Read(t, asRoot).ReadOnly, "`db.adminCommand({setUserWriteBlockMode: 1, global: false})`")
	blockWrites(false)
	assert.Empty(t, registrytest.Read(t, asRoot).ReadOnly)
}
