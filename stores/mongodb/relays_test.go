package mongodb_test

import (
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/registrytest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// runAsShell runs the commands of a remedy as mongosh would.
func runAsShell(t *testing.T, client *mongo.Client, remedy string) {
	t.Helper()
	commands := regexp.MustCompile(`db\.getSiblingDB\("(\w+)"\)\.runCommand\((.*?)\)(?:; |$)`).FindAllStringSubmatch(remedy, -1)
	require.NotEmpty(t, commands, remedy)
	for _, command := range commands {
		var body bson.D
		require.NoError(t, bson.UnmarshalExtJSON([]byte(command[2]), false, &body))
		require.NoError(t, client.Database(command[1]).RunCommand(t.Context(), body).Err())
	}
}

func TestRecordedOnceTheUserHasTheGrant(t *testing.T) {
	t.Parallel()
	url := mongotest.WithAuth(t)
	root := migrated(t, connect(t, url), mongodb.Config{})
	root.insert(plain("a", nil))
	privileges := slices.DeleteFunc(documentedPrivileges(t, "Relay", root.db.Name(), "outbox"), func(privilege any) bool {
		return privilege.(bson.M)["resource"].(bson.M)["collection"] == "outbox.relays"
	})
	relay := migrated(t, newUser(t, url, root.db, "Relay", privileges), mongodb.Config{})

	refusal := registrytest.DeliversUnrecorded(t, relay)
	runAsShell(t, root.db.Client(), registrytest.Remedy(t, registrytest.ReadError(t, relay)))
	assert.Empty(t, registrytest.Read(t, relay).Relays)
	runAsShell(t, root.db.Client(), registrytest.Remedy(t, refusal))
	require.NoError(t, registrytest.Save(t, relay, "a"))
	assert.Len(t, registrytest.Read(t, relay).Relays, 1)
}

func TestRecordedOnlyWhereThereIsAnOutbox(t *testing.T) {
	t.Parallel()
	ctx, o := t.Context(), newOutbox(t, mongodb.Config{Collection: "x_a"})
	require.NoError(t, registrytest.Save(t, o, "a"))
	find, err := mongodb.TenantFinder(o.db.Client(), o.db.Name(), "x_*")
	require.NoError(t, err)
	tenants, err := find(ctx)
	require.NoError(t, err)
	assert.Equal(t, []mongodb.Tenant{{Database: o.db.Name(), Collection: "x_a", Kind: "outbox"}}, tenants)

	wantRefusal := func() {
		t.Helper()
		assert.Equal(t, "evtoutbox migrate", registrytest.Remedy(t, registrytest.Save(t, o, "a")))
		assert.Equal(t, "evtoutbox migrate", registrytest.Remedy(t, registrytest.ReadError(t, o)))
	}
	require.NoError(t, o.db.Drop(ctx))
	wantRefusal()
	left, err := o.db.ListCollectionNames(ctx, bson.M{})
	require.NoError(t, err)
	assert.Empty(t, left)

	_, err = o.db.Collection("x_a.format").InsertOne(ctx, bson.M{"_id": "format", "kind": "outbox", "version": 1, "oldest_compatible": 1})
	require.NoError(t, err)
	wantRefusal()
}
